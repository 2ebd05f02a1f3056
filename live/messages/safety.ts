// Decides whether reading, publishing or purging could lose messages. No I/O.
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { getLimit, hasDeadLetterExchange, rejectsPublishes } from "../../topology/rabbitmq/queue-limits.ts";
import type { QueueContents } from "../../topology/safety/types.ts";
import { Refusal } from "../../util/errors.ts";
import { formatQueueName } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import type { LiveQueue } from "./queues.ts";

const DEFAULT_CONSUMER_TIMEOUT_MS = 1_800_000;

/** Refuses a stream, which neither a purge nor an acknowledgement removes messages from. */
export function assertPurgeable(queue: LiveQueue): void {
  if (queue.type !== "stream") return;
  throw new Refusal(
    `${formatQueueName(queue)} is a stream, whose messages are removed only by \`maxAge\` or \`maxBytes\`.`,
  );
}

/** Refuses a stream, and a queue that the broker deletes when its last consumer is cancelled. */
export function assertConsumable(queue: LiveQueue): void {
  assertPurgeable(queue);
  if (!queue.autoDelete) return;
  throw new Refusal(
    `${formatQueueName(queue)} is auto-delete, so reading it would delete it with its messages.`,
  );
}

/** Infinity if the queue has no effective `delivery-limit`. */
function getDeliveryLimit({ type, settings }: LiveQueue, version: string): number {
  const limit = type === "quorum" ? getLimit(settings, "delivery-limit") : Infinity;
  return limit < 0 && getCapabilities(version).defaultDeliveryLimit ? Infinity : limit;
}

function getDelayedRetryType({ type, settings }: LiveQueue, version: string): string {
  const isSupported = type === "quorum" && getCapabilities(version).delayedRetry;
  return String((isSupported && settings["delayed-retry-type"]) || "disabled");
}

export interface ReadStrategy {
  /** How unacknowledged messages are returned to the queue. */
  requeueMethod: "nack" | "close";
  /** After this long, the queue requeues unacknowledged messages without notice, and ignores their acknowledgement. */
  consumerTimeoutMs: number;
}

/**
 * Closing a channel counts as a failed delivery on every version. Where `basic.nack` does not, it is used instead,
 * unless `delayed-retry-type: returned` would delay the messages and no delivery limit applies.
 */
export function selectReadStrategy(queue: LiveQueue, version: string): ReadStrategy {
  const { nackCountsAsDelivery, quorumConsumerTimeout } = getCapabilities(version);
  const isQuorum = queue.type === "quorum";
  const prefersClose =
    getDelayedRetryType(queue, version) === "returned" && getDeliveryLimit(queue, version) === Infinity;
  const timeoutMs = Number(queue.settings["consumer-timeout"] ?? DEFAULT_CONSUMER_TIMEOUT_MS);
  return {
    requeueMethod: isQuorum && !nackCountsAsDelivery && !prefersClose ? "nack" : "close",
    consumerTimeoutMs: isQuorum && quorumConsumerTimeout ? timeoutMs : Infinity,
  };
}

/** Refuses a queue in which reading and requeueing a message would count towards `delivery-limit`, or delay it. */
export function assertSafeToRequeue(queue: LiveQueue, version: string): void {
  const usesNack = selectReadStrategy(queue, version).requeueMethod === "nack";
  const limit = getDeliveryLimit(queue, version);
  // With a limit of 0, one lost connection would discard every message that is being read.
  if (limit !== Infinity && (!usesNack || limit === 0)) {
    const cause = usesNack
      ? "A lost connection uses one delivery of each message being read"
      : "Reading uses one delivery of each message that remains";
    const remedy = getCapabilities(version).defaultDeliveryLimit
      ? "Set `deliveryLimit: -1` on it, or `delivery-limit: -1` in its policy"
      : "Remove the limit";
    throw new Refusal(
      `${formatQueueName(queue)} has a delivery limit of ${limit}. ${cause}, and the queue drops or dead-letters a message that exceeds the limit. ${remedy}; or accept that with --spend-delivery.`,
    );
  }
  const retryType = getDelayedRetryType(queue, version);
  if (retryType === "all" || (retryType === "returned" && usesNack)) {
    throw new Refusal(
      `${formatQueueName(queue)} has \`delayed-retry-type: ${retryType}\`, so reading delays each message that remains. Accept that with --spend-delivery.`,
    );
  }
}

/** Delayed messages count towards `max-length`, and their count is up to 5 s old. */
export const hasUnknownLength = (queue: LiveQueue, version: string): boolean =>
  "max-length" in queue.settings && getDelayedRetryType(queue, version) !== "disabled";

/**
 * Replaces each value of `contents` that is missing with the queue's limit. So too each that is up to 5 s old, if the
 * queue would drop whatever exceeds the limit.
 */
export function getWorstCaseContents(
  queue: LiveQueue,
  version: string,
  { messages, bytes, consumers }: QueueContents = { messages: 0, consumers: 0 },
): QueueContents {
  const { type, settings } = queue;
  const dropsExcess = !rejectsPublishes(type, settings) && !hasDeadLetterExchange(settings);
  const isCountUnknown = messages === undefined || (dropsExcess && hasUnknownLength(queue, version));
  const isSizeUnknown = dropsExcess || (bytes === undefined && messages !== 0);
  return {
    messages: isCountUnknown ? Number(settings["max-length"] ?? 1) : messages,
    bytes: isSizeUnknown ? Number(settings["max-length-bytes"] ?? bytes ?? 0) : bytes,
    consumers,
  };
}

/** Whether `queue` has a length limit at which it nacks publishes. */
export const canRejectPublishes = ({ type, settings }: LiveQueue): boolean =>
  rejectsPublishes(type, settings) && ("max-length" in settings || "max-length-bytes" in settings);

/** The text that the user confirms. `queue.purge` also deletes unavailable messages; saving to `file` leaves them. */
export function describePurge(
  queue: LiveQueue,
  counts: { readyCount: number; unavailableCount: number },
  file?: string,
): string {
  const ready = `${formatQueueName(queue)} has ${formatCount(counts.readyCount, "message")} ready`;
  const unavailable =
    counts.unavailableCount > 0
      ? `, and ${counts.unavailableCount.toLocaleString("en")} delayed or waiting to be dead-lettered`
      : "";
  const consequence =
    file === undefined
      ? "deletes them permanently (--save FILE keeps a copy of the ready ones)"
      : `moves the ready ones to ${file}`;
  return `${ready}${unavailable}. Purging ${consequence}.`;
}
