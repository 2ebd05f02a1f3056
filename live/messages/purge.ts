import type { Model } from "../../topology/model/objects.ts";
import type { PurgeCandidate } from "../../topology/model/reports.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { hasResourceAlarm, type ManagementClient } from "../client/management.ts";
import { readAllQueueTotals, readQueueMetrics, toQueueId } from "../status/metrics.ts";
import { withExpectations } from "../status/monitored-queues.ts";
import { saveMessages } from "./archive.ts";
import type { MessageBrowser } from "./browser.ts";
import { countUnavailableMessages } from "./counts.ts";
import type { LiveQueue } from "./queues.ts";

/** Sorts by size and then by count, in descending order. During an alarm, sheddable queues come first. */
export const sortPurgeCandidates = (candidates: PurgeCandidate[], alarm: boolean): PurgeCandidate[] =>
  candidates.toSorted(
    (a, b) =>
      (alarm ? Number(b.sheddable) - Number(a.sheddable) : 0) || b.bytes - a.bytes || b.messages - a.messages,
  );

/** The queues from which a purge would delete messages. */
export async function listPurgeCandidates(api: ManagementClient, snapshot: Snapshot, model?: Model) {
  const [metrics, totalsById, alarm] = await Promise.all([
    readQueueMetrics(api),
    readAllQueueTotals(api),
    hasResourceAlarm(api),
  ]);
  const purgeable = metrics.filter(({ type, exclusive }) => type !== "stream" && !exclusive);
  const candidates = withExpectations(purgeable, snapshot, model).flatMap((queue) => {
    const { vhost, name, sheddable, message_bytes_ready: bytes = 0 } = queue;
    const totals = totalsById.get(toQueueId(queue));
    const messages = (totals?.messages_ready ?? 0) + countUnavailableMessages(totals);
    return messages > 0 ? [{ vhost, name, messages, bytes, sheddable }] : [];
  });
  return { alarm, queues: sortPurgeCandidates(candidates, alarm) };
}

/** Returns the number of messages deleted. With `file`, deletes only the ready messages, each after saving it. */
export async function purgeQueue(browser: MessageBrowser, queue: LiveQueue, file?: string): Promise<number> {
  if (file !== undefined) return saveMessages(browser, queue, file, { remove: true, spendDelivery: true });
  const channel = await openChannel(await browser.session.connect(queue.vhost));
  return (await channel.purgeQueue(queue.name)).messageCount;
}
