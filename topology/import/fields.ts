import type { Json, QueueType, Table } from "../model/objects.ts";

type Units = [suffix: string, size: number][];

// biome-ignore format: a table
const SIZES: Units = [
  ["TiB", 2 ** 40], ["TB", 1e12], ["GiB", 2 ** 30], ["GB", 1e9],
  ["MiB", 2 ** 20], ["MB", 1e6], ["KiB", 2 ** 10], ["kB", 1e3],
];
// biome-ignore format: a table
const DURATIONS: Units = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000], ["ms", 1]];

/** Formats `amount` in the largest of `units` that divides it exactly. */
function formatWithUnit(amount: number, units: Units): string | undefined {
  const unit = units.find(([, size]) => amount % size === 0);
  return unit && `${amount / unit[1]}${unit[0]}`;
}

/** Converts a setting's value to its field's value. Returns undefined if the field cannot express it exactly. */
type Writer = (value: Json) => Json | undefined;

const buildIntegerWriter =
  (minimum: number, write: (value: number) => Json | undefined = (value) => value): Writer =>
  (value) =>
    Number.isSafeInteger(value) && (value as number) >= minimum ? write(value as number) : undefined;

const buildEnumWriter =
  (...values: Json[]): Writer =>
  (value) =>
    values.includes(value) ? value : undefined;

const writeSize = buildIntegerWriter(0, (bytes) => (bytes > 0 && formatWithUnit(bytes, SIZES)) || bytes);
const writeDuration = buildIntegerWriter(1, (ms) =>
  ms === 86_400_000 ? "24h" : formatWithUnit(ms, DURATIONS),
);

/** `maxAge` sends an age in its largest unit, and the broker compares the text, so `24h` must stay an argument. */
const writeAge: Writer = (value) => {
  const fieldValue = typeof value === "string" ? value.replace("D", "d") : "";
  const [, amount, suffix] = /^([1-9]\d{0,6})([dhms])$/.exec(fieldValue) ?? [];
  const ms = Number(amount) * (new Map(DURATIONS).get(suffix ?? "") ?? Number.NaN);
  return formatWithUnit(ms, DURATIONS)?.replace("d", "D") === value ? fieldValue : undefined;
};

type Fields = [field: string, key: string, write: Writer][];

const MUTABLE_FIELDS: Fields = [
  ["maxLength", "max-length", buildIntegerWriter(0)],
  ["maxBytes", "max-length-bytes", writeSize],
  ["overflow", "overflow", buildEnumWriter("drop-head", "reject-publish", "reject-publish-dlx")],
  ["ttl", "message-ttl", (value) => (value === 0 ? "0s" : writeDuration(value))],
  ["expires", "expires", writeDuration],
  ["maxAge", "max-age", writeAge],
  ["deliveryLimit", "delivery-limit", buildIntegerWriter(-1)],
  ["consumerTimeout", "consumer-timeout", writeDuration],
];

const writeShortText: Writer = (value) =>
  typeof value === "string" && Buffer.byteLength(value) <= 255 ? value : undefined;

const DEAD_LETTER_FIELDS: Fields = [
  ["exchange", "dead-letter-exchange", writeShortText],
  ["routingKey", "dead-letter-routing-key", writeShortText],
  ["strategy", "dead-letter-strategy", buildEnumWriter("at-most-once", "at-least-once")],
];

const DELAYED_RETRY_FIELDS: Fields = [
  ["min", "delayed-retry-min", writeDuration],
  ["max", "delayed-retry-max", writeDuration],
  ["type", "delayed-retry-type", buildEnumWriter("all", "failed", "returned")],
];

export interface ExtractedFields {
  fields: Table;
  /** The settings that no field expresses exactly. */
  rest: Table;
}

function extractFields(settings: Table, prefix: string, table: Fields): ExtractedFields {
  const fields: Table = {};
  const rest = { ...settings };
  for (const [field, key, write] of table) {
    const value = rest[prefix + key];
    const fieldValue = value === undefined ? undefined : write(value);
    if (fieldValue === undefined) continue;
    fields[field] = fieldValue;
    delete rest[prefix + key];
  }
  return { fields, rest };
}

/** Extracts `delayedRetry` only if the settings enable it, since the field cannot express an inactive combination. */
function extractDelayedRetry(settings: Table, prefix: string): ExtractedFields {
  const { fields, rest } = extractFields(settings, prefix, DELAYED_RETRY_FIELDS);
  const { type, ...delays } = fields;
  const minMs = Number(settings[`${prefix}delayed-retry-min`]);
  const maxMs = Number(settings[`${prefix}delayed-retry-max`] ?? minMs);
  if (type === undefined || delays.min === undefined || maxMs < minMs) return { fields: {}, rest: settings };
  return { fields: { delayedRetry: type === "all" ? delays : fields }, rest };
}

/** The fields that can be applied as arguments (`prefix` is `x-`) or by policy (it is empty). */
export function extractMutableFields(
  settings: Table,
  prefix: "x-" | "",
  supportsDelayedRetry: boolean,
): ExtractedFields {
  const retry = supportsDelayedRetry ? extractDelayedRetry(settings, prefix) : { fields: {}, rest: settings };
  const limits = extractFields(retry.rest, prefix, MUTABLE_FIELDS);
  Object.assign(limits.fields, retry.fields);
  const { fields: deadLetter, rest } = extractFields(limits.rest, prefix, DEAD_LETTER_FIELDS);
  // With no exchange, `deadLetter` would create a path that the source does not have.
  return deadLetter.exchange === undefined ? limits : { fields: { ...limits.fields, deadLetter }, rest };
}

/** The fields that are always arguments. */
export const extractImmutableFields = (settings: Table, type: QueueType): ExtractedFields =>
  extractFields(settings, "x-", [
    ["maxPriority", "max-priority", buildIntegerWriter(1, (levels) => (levels <= 255 ? levels : undefined))],
    ["singleActiveConsumer", "single-active-consumer", buildEnumWriter(true, false)],
    [
      "replicas",
      type === "stream" ? "initial-cluster-size" : "quorum-initial-group-size",
      buildIntegerWriter(1),
    ],
  ]);
