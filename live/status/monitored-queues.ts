import pMap from "p-map";
import { classifyQueues } from "../../topology/analysis/queue-purposes.ts";
import {
  listQueueThresholds,
  resolveThresholds,
  type Thresholds,
} from "../../topology/analysis/thresholds.ts";
import { getObjectId } from "../../topology/model/identity.ts";
import { filterByKind, type Model, type Table } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import { hasDeadLetterExchange } from "../../topology/rabbitmq/queue-limits.ts";
import { CONCURRENCY } from "../../util/concurrency.ts";
import type { ManagementClient } from "../client/management.ts";
import {
  type QueueHistory,
  type QueueMetrics,
  readQueueHistory,
  toQueueHistory,
  toQueueId,
} from "./metrics.ts";

/** A queue's metrics, with its thresholds and settings. */
export interface KnownQueue extends QueueMetrics {
  thresholds: Thresholds;
  sheddable: boolean;
  /** The effective settings, by policy key. */
  settings: Table;
}

export interface MonitoredQueue extends KnownQueue {
  history: QueueHistory;
}

/** A queue that the topology lacks gets the shared thresholds, for the purpose that it has on the broker. */
export function withExpectations(queues: QueueMetrics[], snapshot: Snapshot, model?: Model): KnownQueue[] {
  const { objects, version } = snapshot;
  const policies = new PolicyIndex(objects, version);
  const settings = new Map(
    filterByKind(objects, "queue").map((queue) => [getObjectId(queue), policies.getSettings(queue)]),
  );
  const purposes = classifyQueues(objects, version);
  const declared = new Map(
    (model ? listQueueThresholds(model, version) : []).map((thresholds) => [
      toQueueId(thresholds),
      thresholds,
    ]),
  );
  return queues.map((queue) => {
    const id = toQueueId(queue);
    return {
      ...queue,
      thresholds: declared.get(id) ?? resolveThresholds(purposes.get(id) ?? "work", model?.alerts.queues),
      sheddable: declared.get(id)?.sheddable ?? false,
      settings: settings.get(id) ?? {},
    };
  });
}

/** A shorter backlog is ordinary jitter. */
export const MIN_BACKLOG_MESSAGES = 100;

/** History costs a request for each queue, so it is read only where the current metrics are inconclusive. */
function needsHistory(queue: KnownQueue): boolean {
  const { messages = 0, messages_ready: ready = 0, consumers, message_stats: stats = {} } = queue;
  const finished = (stats.ack ?? 0) + (stats.deliver_no_ack ?? 0) + (stats.get_no_ack ?? 0);
  const inFlight = 10 * (stats.ack_details?.rate ?? 0);
  const unaccounted = (stats.publish ?? 0) - finished - messages;
  if (queue.type === "stream") return false;
  return Boolean(
    (messages > ready && !stats.ack_details?.rate) ||
      stats.redeliver_details?.rate ||
      (ready >= MIN_BACKLOG_MESSAGES && (consumers || queue.messages_details?.rate)) ||
      (unaccounted > inFlight && !hasDeadLetterExchange(queue.settings)),
  );
}

export function withHistories(api: ManagementClient, queues: KnownQueue[]): Promise<MonitoredQueue[]> {
  const emptyHistory = toQueueHistory();
  return pMap(
    queues,
    async (queue) => ({
      ...queue,
      history: needsHistory(queue) ? await readQueueHistory(api, queue) : emptyHistory,
    }),
    { concurrency: CONCURRENCY },
  );
}

export const sortByBacklog = <Queue extends QueueMetrics>(queues: Queue[]): Queue[] =>
  queues
    .filter(({ messages }) => messages)
    .sort((a, b) => (b.message_bytes ?? 0) - (a.message_bytes ?? 0) || (b.messages ?? 0) - (a.messages ?? 0));
