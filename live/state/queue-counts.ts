import { setTimeout as sleep } from "node:timers/promises";
import { getObjectId, getQueueId } from "../../topology/model/identity.ts";
import type { Queue } from "../../topology/model/objects.ts";
import type { QueueCounts } from "../../topology/plan/changes.ts";
import type { RebuildBacklog } from "../../topology/plan/rebuild/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { ACCESS_REFUSED, NOT_FOUND, openChannel, RESOURCE_LOCKED } from "../amqp/connection-pair.ts";
import { ApiError, encodePath, type ManagementClient } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { COUNT_LAG_MS, readQueueTotals } from "./queue-totals.ts";
import { ConnectionLimitError, connectToVhost } from "./vhost-limits.ts";

const MAX_CHANNELS = 8;
const MIN_QUEUES_PER_CHANNEL = 100;
/** The status of a request for statistics on a broker that has them switched off. */
const BAD_REQUEST = 400;

/**
 * Counts ready messages and consumers by passive declares, by queue id. The counts are live, but omit delayed
 * messages, held dead letters and unacknowledged messages. The owner of an exclusive queue counts as its consumer.
 * A queue is absent if the login user has no permission for it, or if the vhost admits no connection.
 */
export async function readReadyCounts(
  session: Session,
  vhost: string,
  queueNames: string[],
): Promise<Map<string, Required<QueueCounts>>> {
  const counts = new Map<string, Required<QueueCounts>>();
  if (queueNames.length === 0) return counts;
  const connection = await connectToVhost(session, vhost).catch((error) => {
    if (!(error instanceof ConnectionLimitError)) throw error;
  });
  if (!connection) return counts;
  // A channel has one request in flight, so several channels take names from one iterator.
  const pendingNames = queueNames.values();
  const channelCount = Math.min(MAX_CHANNELS, Math.ceil(queueNames.length / MIN_QUEUES_PER_CHANNEL));
  await Promise.all(
    Array.from({ length: channelCount }, async () => {
      let channel = await openChannel(connection);
      for (const name of pendingNames) {
        try {
          const { messageCount, consumerCount } = await channel.checkQueue(name);
          counts.set(getQueueId(vhost, name), { messages: messageCount, consumers: consumerCount });
        } catch (error) {
          const { code } = error as { code?: unknown };
          if (code === RESOURCE_LOCKED) counts.set(getQueueId(vhost, name), { messages: 0, consumers: 1 });
          else if (code !== NOT_FOUND && code !== ACCESS_REFUSED) throw error;
          channel = await openChannel(connection);
        }
      }
    }),
  );
  await connection.close();
  return counts;
}

export interface ListedConsumer {
  queue: { name: string };
  consumer_tag: string;
  exclusive: boolean;
  /** Empty until the statistics have the channel. */
  channel_details: { name?: string; connection_name?: string; user?: string };
}

/** The consumers in `vhost`, by queue name. Undefined if statistics are off. */
export async function listConsumers(
  api: ManagementClient,
  vhost: string,
): Promise<Map<string, ListedConsumer[]> | undefined> {
  try {
    const consumers = await api.find<ListedConsumer[]>(encodePath`consumers/${vhost}`);
    return Map.groupBy(consumers ?? [], ({ queue }) => queue.name);
  } catch (error) {
    if (error instanceof ApiError && error.status === BAD_REQUEST) return undefined;
    throw error;
  }
}

async function readVhostCounts(
  session: Session,
  vhost: string,
  queues: Queue[],
  { needsEveryQueue, isSettled }: { needsEveryQueue: boolean; isSettled: boolean },
): Promise<Map<string, QueueCounts>> {
  const [totals, consumers, readyCounts] = await Promise.all([
    readQueueTotals(session.api, vhost),
    listConsumers(session.api, vhost),
    readReadyCounts(
      session,
      vhost,
      queues.map(({ name }) => name),
    ),
  ]);
  const otherNames = [...totals].flatMap(([id, { name }]) => (readyCounts.has(id) ? [] : [name]));
  const otherCounts = await readReadyCounts(session, vhost, needsEveryQueue && !consumers ? otherNames : []);
  const counts = new Map<string, QueueCounts>();
  for (const [id, { name, messages }] of totals)
    counts.set(id, {
      messages,
      consumers: consumers?.get(name)?.length ?? otherCounts.get(id)?.consumers ?? 0,
    });
  let mayBeStale = false;
  for (const queue of queues) {
    const id = getObjectId(queue);
    const [total, ready] = [totals.get(id), readyCounts.get(id)];
    if (!ready) continue;
    // The listing silently omits a queue that fails to respond. Its count is unknown, which is not the same as empty.
    if (!total) {
      counts.set(id, { messages: ready.messages || undefined, consumers: ready.consumers });
      continue;
    }
    const totalLags = queue.type !== "classic";
    // HTTP reports no total for a stream, and none yet for a new quorum queue.
    const totalCount =
      total.messages ?? (totalLags && (!isSettled || queue.type === "stream") ? 0 : undefined);
    mayBeStale ||= totalLags && ready.messages + ready.consumers === 0 && Boolean(totalCount);
    counts.set(id, {
      messages: ready.messages > (totalCount ?? 0) ? ready.messages : totalCount,
      consumers: ready.consumers,
    });
  }
  if (!mayBeStale || isSettled) return counts;
  // Either the queue was drained a moment ago, or it holds delayed messages or dead letters. A later total shows which.
  await sleep(COUNT_LAG_MS);
  return readVhostCounts(session, vhost, queues, { needsEveryQueue, isSettled: true });
}

/**
 * Returns the counts of `queues` and of every queue in `vhosts`, by queue id. Other queues in the same vhosts are
 * included with their HTTP counts. `isSettled` means that the caller has waited `COUNT_LAG_MS`, so a missing total stays unknown.
 */
export async function readQueueCounts(
  session: Session,
  queues: Queue[],
  vhosts: string[] = [],
  isSettled = false,
): Promise<Map<string, QueueCounts>> {
  const queuesByVhost = Map.groupBy(queues, ({ vhost }) => vhost);
  const countsByVhost = await mapConcurrently(new Set([...queuesByVhost.keys(), ...vhosts]), (vhost) =>
    readVhostCounts(session, vhost, queuesByVhost.get(vhost) ?? [], {
      needsEveryQueue: vhosts.includes(vhost),
      isSettled,
    }),
  );
  return new Map(countsByVhost.flatMap((counts) => [...counts]));
}

interface QueueStatistics {
  messages?: number;
  message_bytes?: number;
  messages_dlx?: number;
  message_stats?: { publish_details?: { rate?: number } };
  messages_delayed?: number;
  last_delayed_at?: number;
}

const readQueueStatistics = async ({ api }: Session, { vhost, name }: Queue): Promise<QueueStatistics> =>
  (await api.find<QueueStatistics>(encodePath`queues/${vhost}/${name}`)) ?? {};

/**
 * One sample cannot tell stalled dead letters from those in flight. They are in flight if the next sample has fewer
 * than `heldCount`, or no more than one second of publishes.
 */
export async function checkDeadLettersInFlight(
  session: Session,
  queue: Queue,
  heldCount: number,
): Promise<boolean> {
  await sleep(COUNT_LAG_MS);
  const { messages_dlx: laterCount = heldCount, message_stats: stats } = await readQueueStatistics(
    session,
    queue,
  );
  return laterCount < heldCount || laterCount <= (stats?.publish_details?.rate ?? 0);
}

/** Adds to `counts` the values that only the lagging statistics have. They are undefined if statistics are off. */
export async function readBacklog(
  session: Session,
  queue: Queue,
  counts: QueueCounts,
): Promise<RebuildBacklog> {
  const statistics = await readQueueStatistics(session, queue);
  const { messages: sampledCount, message_bytes: sampledBytes } = statistics;
  // The backlog may have grown since the sample, so its size is scaled by the message count.
  const growthFactor =
    sampledCount && counts.messages ? Math.max(1, counts.messages / sampledCount) : undefined;
  return {
    ...counts,
    bytes: growthFactor && sampledBytes !== undefined ? sampledBytes * growthFactor : undefined,
    heldDeadLetters: statistics.messages_dlx,
    delayedCount: statistics.messages_delayed,
    lastDueTime: statistics.last_delayed_at,
  };
}
