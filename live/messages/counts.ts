// Message counts that need no statistics.
import type { Queue } from "../../topology/model/objects.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { type QueueTotals, TOTALS_QUERY } from "../status/metrics.ts";

/** Delayed messages and undelivered dead letters: they are neither ready nor unacknowledged. */
export function countUnavailableMessages(totals?: QueueTotals): number {
  if (totals?.type !== "quorum") return 0;
  const { messages = 0, messages_ready: ready = 0, messages_unacknowledged: unacknowledged = 0 } = totals;
  return Math.max(0, messages - ready - unacknowledged);
}

/** The result is up to 5 s old. */
export async function readUnavailableCount(
  api: ManagementClient,
  { vhost, name, type }: Queue,
): Promise<number> {
  if (type !== "quorum") return 0;
  return countUnavailableMessages(
    await api.find<QueueTotals>(`${encodePath`queues/${vhost}/${name}`}?${TOTALS_QUERY}`),
  );
}

/** The current ready and consumer counts of `queues`, by passive declares. */
export async function readLiveCounts<Subject extends Queue>(session: Session, queues: Subject[]) {
  const counts: { queue: Subject; readyCount: number; consumerCount: number }[] = [];
  for (const [vhost, vhostQueues] of Map.groupBy(queues, ({ vhost }) => vhost)) {
    const connection = await session.connect(vhost);
    const channel = await openChannel(connection);
    for (const queue of vhostQueues) {
      const { messageCount: readyCount, consumerCount } = await channel.checkQueue(queue.name);
      counts.push({ queue, readyCount, consumerCount });
    }
    await connection.close();
  }
  return counts;
}

export async function readMessageCounts(session: Session, queue: Queue) {
  const [counts] = await readLiveCounts(session, [queue]);
  return {
    readyCount: counts?.readyCount ?? 0,
    unavailableCount: await readUnavailableCount(session.api, queue),
  };
}
