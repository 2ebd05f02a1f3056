// What a queue's effective settings, by policy key, mean for its length and for its messages' lifetime.
import type { QueueType, Table } from "../model/objects.ts";

export type OverflowBehavior = "drop-head" | "reject-publish" | "reject-publish-dlx";

/** What a full queue does. A quorum queue accepts `reject-publish-dlx`, and then acts as `drop-head`. */
export function getOverflowBehavior(queueType: QueueType, { overflow }: Table): OverflowBehavior {
  if (overflow === "reject-publish") return overflow;
  return overflow === "reject-publish-dlx" && queueType === "classic" ? overflow : "drop-head";
}

/** Whether a full queue nacks new messages, instead of removing its oldest. */
export const rejectsPublishes = (queueType: QueueType, settings: Table): boolean =>
  getOverflowBehavior(queueType, settings) !== "drop-head";

export const hasDeadLetterExchange = (settings: Table): boolean =>
  settings["dead-letter-exchange"] !== undefined;

/** Whether the queue holds dead letters until they are confirmed. Without all three settings it falls back to at-most-once. */
export const usesAtLeastOnce = (settings: Table): boolean =>
  settings["dead-letter-strategy"] === "at-least-once" &&
  settings.overflow === "reject-publish" &&
  hasDeadLetterExchange(settings);

/** The numeric setting `key`, or Infinity if it is not set. */
export const getLimit = (settings: Table, key: string): number =>
  typeof settings[key] === "number" ? settings[key] : Infinity;

const SECONDS_BY_UNIT: Record<string, number> = {
  s: 1,
  m: 60,
  h: 3600,
  D: 86_400,
  M: 2_592_000,
  Y: 31_536_000,
};

/** A stream's `max-age`, such as 7D, in seconds. Infinity if it is not set. */
export function getMaxAgeSeconds({ "max-age": maxAge }: Table): number {
  if (typeof maxAge !== "string") return Infinity;
  return Number.parseInt(maxAge, 10) * (SECONDS_BY_UNIT[maxAge.slice(-1)] ?? 1);
}
