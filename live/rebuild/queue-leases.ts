// A queue with `expires` is deleted, with its messages, after that time without a consumer.
import { setTimeout as sleep } from "node:timers/promises";
import { mapConcurrently } from "../../util/concurrency.ts";
import type { RebuildContext } from "./context.ts";
import { checkQueueIfExists, readVhostQueues } from "./vhost-queues.ts";

const MAX_RENEWAL_INTERVAL_MS = 1000;

/**
 * Until disposed, keeps the classic queues that now have a consumer from expiring, by declaring them passively.
 * `queueNames` limits it to those queues. A quorum queue's expiry cannot be renewed in this way.
 */
export async function startRenewingLeases(
  context: RebuildContext,
  queueNames?: string[],
): Promise<Disposable> {
  const candidates = (await readVhostQueues(context)).filter(
    ({ name, type, exclusive, expiresMs }) =>
      type === "classic" && !exclusive && expiresMs < Infinity && (queueNames?.includes(name) ?? true),
  );
  const counts = await mapConcurrently(candidates, ({ name }) => checkQueueIfExists(context, name));
  const queues = candidates.filter((_, index) => counts[index]?.consumerCount);
  const intervalMs = queues.reduce(
    (least, { expiresMs }) => Math.min(least, expiresMs / 4),
    MAX_RENEWAL_INTERVAL_MS,
  );
  const stopping = new AbortController();
  async function renewLeases(): Promise<void> {
    while (queues.length > 0) {
      await sleep(intervalMs, undefined, { signal: stopping.signal });
      await mapConcurrently(queues, ({ name }) => checkQueueIfExists(context, name));
    }
  }
  // Any other error is a lost connection, which the operation reports itself.
  renewLeases().catch(() => {});
  return { [Symbol.dispose]: () => stopping.abort() };
}
