// Drains queues in Disconnect mode, with only AMQP and HTTP.
import { setTimeout as sleep } from "node:timers/promises";
import { isTemporary, type Queue } from "../../topology/model/objects.ts";
import { DELAYED_MESSAGE_TIMEOUT_MS } from "../../topology/plan/rebuild/delayed-messages.ts";
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import { usesAtLeastOnce } from "../../topology/rabbitmq/queue-limits.ts";
import { waitUntil } from "../../util/polling.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { COUNT_LAG_MS } from "../state/queue-totals.ts";
import { assertVhostClosable } from "./connection-queues.ts";
import type { RebuildContext } from "./context.ts";
import type { Copy } from "./copy.ts";
import { readDefaultExchangeSources, withSourcesHeld } from "./dead-letter-sources.ts";
import type { CloseConnections } from "./disconnect.ts";
import { areDrained, areTotalsZero, findDelayingQueues, waitUntilEmpty } from "./emptiness.ts";
import { createQueueNotEmptyError } from "./swap.ts";

export const MAX_DRAIN_ATTEMPTS = 20;
const REQUEUE_TIMEOUT_MS = 10_000;

/**
 * Starts to drain `queues` while clients are connected, unless one has a consumer, which would share its messages
 * with the copy. Returns a function to call once clients are disconnected and routing is diverted. That function
 * finishes the copy, throws unless the queues are then empty, and calls `swapQueues` while nothing can dead-letter to
 * them through the default exchange.
 */
export async function startDraining(
  context: RebuildContext,
  queues: Queue[],
  routing: RoutingIndex,
  startCopy: () => Promise<Copy>,
): Promise<(closeConnections: CloseConnections, swapQueues: (copy: Copy) => Promise<void>) => Promise<Copy>> {
  const { signal } = context.execution;
  const channel = await openChannel(context.connections.reading);
  const hasAtMostConsumers = async (maxCount: number) =>
    (await Promise.all(queues.map(({ name }) => channel.checkQueue(name)))).every(
      ({ consumerCount }) => consumerCount <= maxCount,
    );
  const deadLetteringQueues = queues.filter(
    (queue) => queue.type === "quorum" && usesAtLeastOnce(routing.getSettings(queue)),
  );
  // Before the copy, so that a refusal leaves every message where it was.
  await assertVhostClosable(context);
  const earlyCopy = (await hasAtMostConsumers(0)) ? await startCopy() : undefined;
  await earlyCopy?.waitUntilNearlyDone();
  const checkpoint = { time: Date.now(), copiedCount: earlyCopy?.copiedCount };
  const delayingQueues = await findDelayingQueues(context, queues, routing);
  if (earlyCopy) {
    // These waits shorten the outage. They prove nothing, so their results are ignored.
    const lastDueTime = Math.max(
      0,
      ...delayingQueues.map(({ delayedCount, lastDueTime }) => (delayedCount && lastDueTime) || 0),
    );
    const delayMs = lastDueTime - Date.now();
    if (delayMs > 0 && delayMs <= DELAYED_MESSAGE_TIMEOUT_MS)
      await sleep(delayMs, undefined, { signal }).catch(() => signal.throwIfAborted());
    await waitUntil(() => areTotalsZero(context, deadLetteringQueues, checkpoint.time), {
      timeoutMs: 3 * COUNT_LAG_MS,
      signal,
    });
  }
  async function finishCopy(copy: Copy): Promise<void> {
    await copy.waitUntilCaughtUp();
    // A delayed message can arrive without being copied, so an unchanged count does not show that its queue was idle.
    const wasIdle = delayingQueues.length === 0 && copy.copiedCount === checkpoint.copiedCount;
    const idleSince = wasIdle ? checkpoint.time : Date.now();
    const laggingQueues = [...deadLetteringQueues, ...delayingQueues.map(({ queue }) => queue)];
    await waitUntilEmpty(context, laggingQueues, routing, () =>
      areTotalsZero(context, laggingQueues, idleSince),
    );
    await copy.finish();
    for (let attempt = 1; !(await areDrained(context, queues)); attempt++) {
      if (attempt > MAX_DRAIN_ATTEMPTS) throw createQueueNotEmptyError(context.vhost);
      await (await startCopy()).finish();
    }
  }
  return async (closeConnections, swapQueues) => {
    // The broker requeues a consumer's messages a moment after its connection closes.
    await waitUntil(() => hasAtMostConsumers(earlyCopy ? 1 : 0), { timeoutMs: REQUEUE_TIMEOUT_MS, signal });
    const copy = earlyCopy ?? (await startCopy());
    await copy.waitUntilCaughtUp();
    await closeConnections();
    // Nothing that can expire is in a temporary queue: the stash has batches, and the hold has dead letters.
    const sources = (await readDefaultExchangeSources(context, queues, routing)).filter(
      (source) => !isTemporary(source),
    );
    await withSourcesHeld(
      context,
      sources,
      routing,
      () => swapQueues(copy),
      () => finishCopy(copy),
    );
    return copy;
  };
}
