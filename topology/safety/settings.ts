// How a queue's settings, and a change of them, can remove messages from it.
import { getLimit, getMaxAgeSeconds, rejectsPublishes, usesAtLeastOnce } from "../rabbitmq/queue-limits.ts";
import type { QueueState } from "./vhost-state.ts";

export const LENGTH_KEYS = ["max-length", "max-length-bytes"] as const;
export type LengthKey = (typeof LENGTH_KEYS)[number];

export const hasSetting = ({ settings }: QueueState, key: string): boolean =>
  getLimit(settings, key) < Infinity;

export const isLowered = (before: QueueState, after: QueueState, key: string): boolean =>
  getLimit(after.settings, key) < getLimit(before.settings, key);

/** The length above which the queue removes its oldest messages. Infinity if it never does. */
export const getDropHeadLimit = ({ queue, settings }: QueueState, key: LengthKey): number =>
  rejectsPublishes(queue.type, settings) ? Infinity : getLimit(settings, key);

export const isDropHeadLimitLowered = (before: QueueState, after: QueueState, key: LengthKey): boolean =>
  getDropHeadLimit(after, key) < getDropHeadLimit(before, key);

/** Whether the queue can drop, reject or forward a message that no consumer has received. */
export const canRemoveMessages = (state: QueueState): boolean =>
  state.queue.type !== "stream" &&
  [...LENGTH_KEYS, "message-ttl", "expires"].some((key) => hasSetting(state, key));

export const isLeavingAtLeastOnce = (before: QueueState, after: QueueState): boolean =>
  usesAtLeastOnce(before.settings) && !usesAtLeastOnce(after.settings);

/** Whether a stream of `bytes` would delete segments that it retained before. */
export const isRetentionShortened = (before: QueueState, after: QueueState, bytes = Infinity): boolean =>
  after.queue.type === "stream" &&
  ((isLowered(before, after, "max-length-bytes") && bytes > getLimit(after.settings, "max-length-bytes")) ||
    getMaxAgeSeconds(after.settings) < getMaxAgeSeconds(before.settings));
