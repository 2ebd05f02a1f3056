// A quorum queue's delayed messages cannot be consumed until they are due, and a passive declare does not count them.
import { formatCount } from "../../../util/text.ts";
import type { Queue, Table } from "../../model/objects.ts";
import { getCapabilities } from "../../rabbitmq/capabilities.ts";
import type { DelayedMessageStatistics, RebuildRefusal } from "./types.ts";

/** How long a rebuild or a move waits for delayed messages to become due. */
export const DELAYED_MESSAGE_TIMEOUT_MS = 30_000;

/** Whether an AMQP 0-9-1 client can add a delayed message to `queue`, by publishing or by requeueing. */
export function canDelayMessages(queue: Pick<Queue, "type">, settings: Table, version: string): boolean {
  if (queue.type !== "quorum") return false;
  const { delayedRetry, scheduledDelivery } = getCapabilities(version);
  return scheduledDelivery || (delayedRetry && (settings["delayed-retry-type"] ?? "disabled") !== "disabled");
}

export function buildDelayedMessageRefusal({ delayedCount }: DelayedMessageStatistics): RebuildRefusal {
  const messages = delayedCount ? formatCount(delayedCount, "delayed message") : "delayed messages";
  return {
    reason: `it holds ${messages}, not all due within ${DELAYED_MESSAGE_TIMEOUT_MS / 1000} s, and a message cannot be copied before it is due`,
    fix: "Retry when they are due, or use a queue with a new name and let this one drain.",
  };
}

/** Whether the statistics show a delayed message that is due after `deadline`, in milliseconds since the epoch. */
export const isDelayedBeyond = (
  { delayedCount, lastDueTime }: DelayedMessageStatistics,
  deadline: number,
): boolean => Boolean(delayedCount) && (lastDueTime ?? 0) > deadline;
