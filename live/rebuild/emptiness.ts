// Proves that queues are empty. No single count does: a passive declare omits unacknowledged messages, delayed
// messages and held dead letters, and a quorum queue's total, which includes them all, lags.
import { formatObjectLabel, getObjectId } from "../../topology/model/identity.ts";
import type { Queue } from "../../topology/model/objects.ts";
import {
  buildDelayedMessageRefusal,
  canDelayMessages,
  DELAYED_MESSAGE_TIMEOUT_MS,
  isDelayedBeyond,
} from "../../topology/plan/rebuild/delayed-messages.ts";
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type { DelayedMessageStatistics } from "../../topology/plan/rebuild/types.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { usesAtLeastOnce } from "../../topology/rabbitmq/queue-limits.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal } from "../../util/errors.ts";
import { waitUntil } from "../../util/polling.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { encodePath } from "../client/management.ts";
import { readBacklog } from "../state/queue-counts.ts";
import { COUNT_LAG_MS, readQueueTotals } from "../state/queue-totals.ts";
import type { RebuildContext } from "./context.ts";
import { createQueueNotEmptyError } from "./swap.ts";

/** How long a queue has to deliver the dead letters that it holds. */
const DEAD_LETTER_TIMEOUT_MS = 12_000;
const STATISTICS_INTERVAL_MS = 1000;

type DelayingQueue = DelayedMessageStatistics & { queue: Queue };

/** Whether `queues`, which must have no consumers, hold no ready or unacknowledged message. */
export async function areDrained(
  { api, vhost, connections }: RebuildContext,
  queues: Queue[],
): Promise<boolean> {
  const totals = queues.some(({ type }) => type === "classic")
    ? await readQueueTotals(api, vhost)
    : undefined;
  const results = await mapConcurrently(queues, async (queue) => {
    if (queue.type === "classic") return totals?.get(getObjectId(queue))?.messages === 0;
    const channel = await openChannel(connections.reading);
    // A quorum queue counts any holder of a message as a consumer, but reports zeros when it is slow to answer.
    const hasZeroCounts = async () => {
      const { messageCount, consumerCount } = await channel.checkQueue(queue.name);
      return messageCount + consumerCount === 0;
    };
    const isGetEmpty = async () =>
      queue.arguments["x-single-active-consumer"] || !(await channel.get(queue.name));
    const isDrained = (await hasZeroCounts()) && (await isGetEmpty()) && (await hasZeroCounts());
    await channel.close();
    return isDrained;
  });
  return results.every(Boolean);
}

/** Whether `queues`, which have received nothing since `idleSince`, have a total of 0 that was computed after that time. */
export async function areTotalsZero(
  { api, vhost }: RebuildContext,
  queues: Queue[],
  idleSince: number,
): Promise<boolean> {
  if (queues.length === 0) return true;
  if (Date.now() < idleSince + COUNT_LAG_MS) return false;
  const totals = await readQueueTotals(api, vhost);
  return queues.every((queue) => totals.get(getObjectId(queue))?.messages === 0);
}

/** Returns those of `queues` that hold delayed messages or may come to, with their statistics. */
export async function findDelayingQueues(
  context: RebuildContext,
  queues: Queue[],
  routing: RoutingIndex,
): Promise<DelayingQueue[]> {
  const { api, session, vhost, features } = context;
  const quorumQueues = queues.filter(({ type }) => type === "quorum");
  if (quorumQueues.length === 0 || !getCapabilities(features.version).delayedRetry) return [];
  // An AMQP 1.0 consumer can delay a message in any quorum queue. Without statistics, neither it nor the message is visible.
  const connections = await api.get<{ protocol?: string }[]>(
    encodePath`vhosts/${vhost}/connections?columns=protocol`,
  );
  const canAnyDelay =
    !features.statisticsEnabled || connections.some(({ protocol }) => /AMQP.1/.test(protocol ?? ""));
  const candidates = await mapConcurrently(quorumQueues, async (queue) => {
    const { delayedCount, lastDueTime } = await readBacklog(session, queue, { consumers: 0 });
    return { queue, delayedCount, lastDueTime };
  });
  return candidates.filter(
    ({ queue, delayedCount }) =>
      canAnyDelay || delayedCount || canDelayMessages(queue, routing.getSettings(queue), features.version),
  );
}

function createDelayedMessageError(delaying: DelayingQueue): Refusal {
  const { reason, fix } = buildDelayedMessageRefusal(delaying);
  return new Refusal(`Cannot delete ${formatObjectLabel(delaying.queue)}: ${reason}. ${fix}`);
}

/**
 * Polls `isEmpty` while `queues` deliver their held dead letters and their delayed messages become due. Throws a
 * Refusal on timeout, or as soon as the statistics show a message that is due after the timeout.
 */
export async function waitUntilEmpty(
  context: RebuildContext,
  queues: Queue[],
  routing: RoutingIndex,
  isEmpty: () => Promise<boolean>,
): Promise<void> {
  const startTime = Date.now();
  const deadline = startTime + DELAYED_MESSAGE_TIMEOUT_MS;
  const { signal } = context.execution;
  while (!(await waitUntil(isEmpty, { timeoutMs: STATISTICS_INTERVAL_MS, signal }))) {
    const delayingQueues = await findDelayingQueues(context, queues, routing);
    const overdue = delayingQueues.find((delaying) => isDelayedBeyond(delaying, deadline));
    if (overdue) throw createDelayedMessageError(overdue);
    const timeoutMs = delayingQueues.length > 0 ? DELAYED_MESSAGE_TIMEOUT_MS : DEAD_LETTER_TIMEOUT_MS;
    if (Date.now() < startTime + timeoutMs + COUNT_LAG_MS) continue;
    const mayHoldDeadLetters = queues.some((queue) => usesAtLeastOnce(routing.getSettings(queue)));
    const delaying =
      delayingQueues.find(({ delayedCount }) => delayedCount) ??
      (mayHoldDeadLetters ? undefined : delayingQueues[0]);
    throw delaying ? createDelayedMessageError(delaying) : createQueueNotEmptyError(context.vhost);
  }
}
