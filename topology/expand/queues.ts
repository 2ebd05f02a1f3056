import type { BindingConfig, QueueConfig } from "../../config/queue.ts";
import { omitUndefined } from "../../util/collections.ts";
import type { Binding, Json, QueueType, Table } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { toArguments, type VhostBuilder } from "./builder.ts";
import { addDeadLetterPath } from "./dead-letters.ts";
import { expandDelayedRetry } from "./delayed-retry.ts";
import { addRetryLoop } from "./retry.ts";
import { AT_LEAST_ONCE } from "./waits.ts";

/** A vhost's default for one of these fields applies only to the listed queue types. */
const TYPES_WITH_FIELD: Partial<Record<keyof QueueConfig, QueueType[]>> = {
  maxLength: ["classic", "quorum"],
  overflow: ["classic", "quorum"],
  ttl: ["classic", "quorum"],
  expires: ["classic", "quorum"],
  deadLetter: ["classic", "quorum"],
  singleActiveConsumer: ["classic", "quorum"],
  deliveryLimit: ["quorum"],
  delayedRetry: ["quorum"],
  maxPriority: ["classic"],
  replicas: ["quorum", "stream"],
  maxAge: ["stream"],
};

function withDefaults(builder: VhostBuilder, config: QueueConfig): QueueConfig & { type: QueueType } {
  const defaults = config.fileDefaults ?? builder.config.defaults;
  const type = config.type ?? defaults.type ?? builder.defaultQueueType;
  const typesByField: typeof TYPES_WITH_FIELD = getCapabilities(builder.target.version).quorumConsumerTimeout
    ? { ...TYPES_WITH_FIELD, consumerTimeout: ["quorum"] }
    : TYPES_WITH_FIELD;
  const inherited = Object.entries(defaults).filter(
    ([field]) => typesByField[field as keyof QueueConfig]?.includes(type) ?? true,
  );
  return {
    ...Object.fromEntries(inherited),
    ...(omitUndefined(config) as QueueConfig),
    type,
    arguments: { ...defaults.arguments, ...config.arguments },
    alerts: { ...defaults.alerts, ...config.alerts },
    silence: { ...defaults.silence, ...config.silence },
  };
}

/**
 * Uses the largest exact unit, because the broker compares `x-max-age` as a string when a client declares the
 * stream.
 */
function formatMaxAge(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000);
  const units = [
    ["D", 86_400],
    ["h", 3600],
    ["m", 60],
  ] as const;
  const [unit, length] = units.find(([, length]) => seconds % length === 0) ?? ["s", 1];
  return `${seconds / length}${unit}`;
}

/** Returns the settings that can be arguments or policy keys, by policy key. */
function expandMutableSettings(builder: VhostBuilder, name: string, queue: QueueConfig): Table {
  if (
    queue.delay !== undefined &&
    (queue.ttl !== undefined || queue.retry || typeof queue.deadLetter !== "object")
  ) {
    const fix =
      "Write `deadLetter: { queue: NAME }` or `{ exchange, routingKey }`, and neither `ttl` nor `retry`.";
    builder.reportError(
      "delay-destination",
      builder.getPath("queues", name, "delay"),
      "a wait queue needs one delay and one destination",
      fix,
    );
  }
  return omitUndefined<Json>({
    "max-length": queue.maxLength,
    "max-length-bytes": queue.maxBytes,
    overflow: queue.overflow,
    "message-ttl": queue.delay ?? queue.ttl,
    expires: queue.expires,
    "delivery-limit": queue.deliveryLimit,
    "consumer-timeout": queue.consumerTimeout,
    "max-age": queue.maxAge === undefined ? undefined : formatMaxAge(queue.maxAge),
    ...expandDelayedRetry(builder, name, queue),
    ...(queue.retry
      ? addRetryLoop(builder, name, queue.retry, queue.deadLetter)
      : addDeadLetterPath(builder, name, queue.deadLetter)),
  });
}

export function addBindings(
  builder: VhostBuilder,
  type: Binding["destinationType"],
  name: string,
  bindings: BindingConfig[],
): void {
  bindings.forEach(({ exchange, key, arguments: bindingArguments, silence }, index) => {
    const origin = { path: builder.getPath(`${type}s`, name, "bindings", index), silence };
    builder.addBinding(exchange, type, name, origin, { key, arguments: bindingArguments });
  });
}

/** Whether `delay` or `retry` can use at-least-once dead-lettering without changing the queue's overflow behaviour. */
function canDeadLetterAtLeastOnce({
  delay,
  retry,
  deadLetter,
  overflow,
  maxLength,
  maxBytes,
}: QueueConfig): boolean {
  if (typeof deadLetter === "object" && deadLetter.strategy) return false;
  if (overflow !== undefined)
    return overflow === "reject-publish" && (delay !== undefined || retry !== undefined);
  return delay !== undefined || (retry !== undefined && maxLength === undefined && maxBytes === undefined);
}

export function addQueue(builder: VhostBuilder, name: string, config: QueueConfig): void {
  const queue = withDefaults(builder, config);
  const path = builder.getPath("queues", name);
  const mutableSettings = expandMutableSettings(builder, name, queue);
  const byPolicy = queue.settings === "policy";
  const fromFields = toArguments(
    omitUndefined<Json>({
      ...(!byPolicy && mutableSettings),
      "max-priority": queue.maxPriority,
      "single-active-consumer": queue.singleActiveConsumer,
      [queue.type === "stream" ? "initial-cluster-size" : "quorum-initial-group-size"]: queue.replicas,
    }),
  );
  const { "x-queue-type": statedType = queue.type, ...raw } = queue.arguments ?? {};
  if (statedType !== queue.type) {
    builder.reportError(
      "set-twice",
      [...path, "arguments", "x-queue-type"],
      `the queue's type is ${queue.type}`,
      "Write the type as `type`.",
    );
  }
  for (const key of Object.keys(raw).filter(
    (key) => Object.hasOwn(fromFields, key) && raw[key] !== fromFields[key],
  )) {
    builder.reportError(
      "set-twice",
      [...path, "arguments", key],
      `a field of the queue sets this to ${fromFields[key]}`,
      "Keep one of the two.",
    );
  }
  const usesAtLeastOnce = queue.type === "quorum" && canDeadLetterAtLeastOnce(queue);
  builder.addQueue(
    name,
    queue.type,
    { path, silence: queue.silence, queue },
    {
      durable: queue.durable ?? true,
      autoDelete: queue.autoDelete ?? false,
      arguments: { ...raw, ...fromFields },
    },
    { ...(usesAtLeastOnce && AT_LEAST_ONCE), ...(byPolicy && mutableSettings) },
  );
  addBindings(builder, "queue", name, queue.bindings);
}
