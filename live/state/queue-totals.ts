import { getQueueId } from "../../topology/model/identity.ts";
import { COUNT_LAG_MS } from "../../topology/plan/rebuild/estimates.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";

export { COUNT_LAG_MS };

/** A queue or a channel emits its statistics at one interval, and the management plugin collects them at another. */
export const STATISTICS_POLLING = { timeoutMs: 2 * COUNT_LAG_MS, minIntervalMs: 250 };

export interface QueueTotal {
  name: string;
  /** Ready, unacknowledged and delayed messages and held dead letters. Undefined for a stream or a new quorum queue. */
  messages?: number;
}

/** The most recent totals that HTTP has for a vhost's queues, exclusive ones included, by queue id. Needs no statistics. */
export async function readQueueTotals(
  api: ManagementClient,
  vhost: string,
): Promise<Map<string, QueueTotal>> {
  const queues = await api.find<QueueTotal[]>(
    encodePath`queues/${vhost}?disable_stats=true&enable_queue_totals=true`,
  );
  return new Map(queues?.map(({ name, messages }) => [getQueueId(vhost, name), { name, messages }]));
}
