import pMap from "p-map";
import type { MessageGroup, QueueSummary } from "../../topology/model/reports.ts";
import { Refusal } from "../../util/errors.ts";
import { formatQueueName } from "../../util/format.ts";
import { quoteName } from "../../util/text.ts";
import { ACCESS_REFUSED } from "../amqp/connection-pair.ts";
import { UnreachableError } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { type QueueTotals, readAllQueueTotals, toQueueId } from "../status/metrics.ts";
import type { MessageBrowser, MessageSelection } from "./browser.ts";
import { countUnavailableMessages, readLiveCounts, readUnavailableCount } from "./counts.ts";
import type { LiveQueue } from "./queues.ts";

/** For a vhost that the login user cannot read, returns the lagging HTTP counts with a `refusal`. */
async function readVhostCounts(session: Session, queues: LiveQueue[], totals: Map<string, QueueTotals>) {
  try {
    return await readLiveCounts(session, queues);
  } catch (error) {
    if (!(error instanceof UnreachableError || (error as { code?: unknown }).code === ACCESS_REFUSED))
      throw error;
    const user = quoteName(session.connectionConfig.username);
    return queues.map((queue) => ({
      queue,
      readyCount: totals.get(toQueueId(queue))?.messages_ready ?? 0,
      refusal: `${formatQueueName(queue)} was not read. Check that ${user} has permissions in that vhost, and that it accepts connections. ${(error as Error).message}`,
    }));
  }
}

interface NonEmptyQueue {
  queue: LiveQueue;
  readyCount: number;
  unavailableCount: number;
  /** Why the queue cannot be read. */
  refusal?: string;
}

/** The dead-letter and unroutable queues that hold messages, in descending order of their current ready count. */
export async function findNonEmptyDeadLetterQueues(
  { session, queues }: MessageBrowser,
  vhost?: string,
): Promise<NonEmptyQueue[]> {
  const candidates = queues.filter(
    (queue) => ["deadLetter", "unroutable"].includes(queue.purpose) && queue.vhost === (vhost ?? queue.vhost),
  );
  const totals = await readAllQueueTotals(session.api);
  const counts: NonEmptyQueue[] = [];
  for (const vhostQueues of Map.groupBy(candidates, ({ vhost }) => vhost).values()) {
    for (const entry of await readVhostCounts(session, vhostQueues, totals))
      counts.push({
        ...entry,
        unavailableCount: countUnavailableMessages(totals.get(toQueueId(entry.queue))),
      });
  }
  return counts
    .filter(({ readyCount, unavailableCount, refusal }) => readyCount + unavailableCount > 0 || refusal)
    .sort((a, b) => b.readyCount - a.readyCount);
}

export async function summariseQueue(
  browser: MessageBrowser,
  queue: LiveQueue,
  selection: MessageSelection,
): Promise<QueueSummary> {
  const groups = new Map<string, MessageGroup>();
  const unavailableCount = await readUnavailableCount(browser.session.api, queue);
  const readyCount = await browser.selectMessages(queue, selection, (batch) => {
    for (const { source, reason, time } of batch.map(({ metadata }) => metadata)) {
      const group = groups.getOrInsert(JSON.stringify([source, reason]), { source, reason, messages: 0 });
      group.messages++;
      if (time && !(group.oldest && group.oldest < time)) group.oldest = time;
      if (time && !(group.newest && group.newest > time)) group.newest = time;
    }
  });
  return {
    vhost: queue.vhost,
    queue: queue.name,
    readyCount,
    unavailableCount,
    groups: [...groups.values()].sort((a, b) => b.messages - a.messages),
  };
}

/** A queue that cannot be read safely is reported with its `refusal`, and the others are still read. */
export async function summariseDeadLetterQueues(
  browser: MessageBrowser,
  selection: MessageSelection,
  vhost?: string,
): Promise<QueueSummary[]> {
  return pMap(
    await findNonEmptyDeadLetterQueues(browser, vhost),
    ({ queue, readyCount, unavailableCount, refusal }) => {
      const unread = { vhost: queue.vhost, queue: queue.name, readyCount, unavailableCount, groups: [] };
      if (refusal) return { ...unread, refusal };
      return summariseQueue(browser, queue, selection).catch((error) => {
        if (!(error instanceof Refusal)) throw error;
        return { ...unread, refusal: error.message };
      });
    },
    { concurrency: 4 },
  );
}
