import * as z from "zod";
import { queueAlerts } from "./alerts.ts";
import { count, name, shortText, silence, table } from "./fields.ts";
import { buildEnumSchema, duration, size } from "./units.ts";

export const queueType = buildEnumSchema(["quorum", "classic", "stream"]);

export const bindings = z
  .array(
    z.strictObject({
      exchange: shortText.describe("The exchange that messages come from."),
      key: shortText.default("").describe("The routing key, or a topic exchange's pattern."),
      arguments: table.default({}).describe("Binding arguments, such as the headers to match."),
      silence,
    }),
  )
  .default([])
  .describe("Where messages come from. A changed binding is added before the old one is removed.");

const deadLetterPath = z
  .strictObject({
    exchange: shortText.describe("The dead-letter exchange; made unless it is declared."),
    routingKey: shortText.describe("Replaces each dead letter's routing key."),
    queue: name.describe("The queue that keeps the dead letters; bound, and made unless it is declared."),
    strategy: buildEnumSchema(["at-most-once", "at-least-once"]).describe(
      "Quorum queues only. At least once needs a full queue to refuse publishes.",
    ),
  })
  .partial();

const delayedRetry = z.strictObject({
  min: duration.describe("The first delay. Each failed delivery adds this much."),
  max: duration.optional().describe("The longest delay. Default: `min`."),
  type: buildEnumSchema(["all", "failed", "returned"])
    .optional()
    .describe(
      "Which requeues are delayed: `failed` (basic.reject, a closed channel), `returned` (basic.nack) or `all`, the default.",
    ),
});

const queueSettings = z
  .strictObject({
    /** Changing it rebuilds the queue. */
    type: queueType.describe("Default: the vhost's. Changing it rebuilds the queue."),
    durable: z.boolean().describe("Whether the queue survives a restart. Default true."),
    autoDelete: z.boolean().describe("Delete the queue when its last consumer leaves. Default false."),
    /** With `arguments`, changing a limit, TTL or dead-letter path rebuilds the queue; with `policy`, it is made in place. */
    settings: buildEnumSchema(["arguments", "policy"]).describe(
      "How limits, TTL and dead-lettering reach the broker. Changing `arguments` (the default) rebuilds the queue; `policy` changes in place, and suits clients that declare the queue with no arguments.",
    ),
    maxLength: count.describe("The most ready messages that the queue keeps."),
    maxBytes: size.describe("The most bytes of ready message bodies that the queue keeps."),
    overflow: buildEnumSchema(["drop-head", "reject-publish", "reject-publish-dlx"]).describe(
      "What a full queue does. Default: reject-publish, or drop-head if the queue dead-letters.",
    ),
    ttl: duration.describe("How long a message may wait before it expires."),
    expires: duration.describe("Delete the queue, with its messages, after this long without use."),
    deadLetter: z
      .union([z.boolean(), deadLetterPath])
      .describe("Where rejected, expired and overflowed messages go. `true` keeps them in QUEUE.dead."),
    deliveryLimit: z
      .int()
      .min(-1)
      .describe(
        "Quorum queues: how often a message is redelivered before it is dead-lettered. From RabbitMQ 4.3, basic.reject counts and basic.nack does not.",
      ),
    delayedRetry: delayedRetry.describe(
      "Quorum queues on RabbitMQ 4.3 or later: delays the redelivery of a requeued message.",
    ),
    consumerTimeout: duration.describe(
      "How long a consumer may hold a message unacknowledged. From RabbitMQ 4.3, quorum queues only.",
    ),
    /** Changing it rebuilds the queue. */
    maxPriority: z.int().min(1).max(255).describe("Classic queues: priority levels. Changing it rebuilds."),
    /** Changing it rebuilds the queue. */
    singleActiveConsumer: z.boolean().describe("Deliver to one consumer at a time. Changing it rebuilds."),
    /** Changing it rebuilds the queue. */
    replicas: z.int().min(1).describe("Quorum queues and streams: initial members. Changing it rebuilds."),
    maxAge: duration.describe("Streams: how long messages are retained."),
    /** Changing them rebuilds the queue. */
    arguments: table.describe("Further arguments, in RabbitMQ's words. Changing them rebuilds the queue."),
    safeDefaults: z
      .boolean()
      .describe("`false` keeps the broker's own overflow and delivery limit, which drop messages."),
    sheddable: z.boolean().describe("`warren purge` offers this queue first during an alarm."),
    alerts: queueAlerts.describe("Thresholds for `warren status` and the Prometheus rules."),
    traffic: z
      .strictObject({
        rate: z.number().min(0).describe("Messages a second."),
        messageSize: size.describe("A typical body's size."),
      })
      .partial()
      .describe("Expected load, for `warren capacity`."),
    silence,
  })
  .partial();

export const queueDefaults = queueSettings.describe(
  "Settings for every queue written in this vhost, where its type has them; not for generated queues.",
);

export const queue = queueSettings.extend({
  bindings,
  retry: z
    .array(duration)
    .min(1)
    .optional()
    .describe("Waits before each new attempt at a rejected message; after the last, it is parked."),
  delay: duration
    .optional()
    .describe("Makes a wait queue: each message leaves by `deadLetter` after this long."),
});

export type QueueDefaults = z.output<typeof queueDefaults>;
export type QueueConfig = z.output<typeof queue> & {
  /** Set by `loadTopology` for a file of a directory or glob. Replaces the vhost's `defaults`. */
  fileDefaults?: QueueDefaults;
};
export type BindingConfig = z.output<typeof bindings>[number];
