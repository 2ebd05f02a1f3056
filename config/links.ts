import * as z from "zod";
import { buildNamedMapSchema, name, shortText, table } from "./fields.ts";
import { buildEnumSchema, duration } from "./units.ts";

const uri = z.union(
  [z.strictObject({ secret: z.string().min(1) }), z.string().regex(/^amqps?:\/\//, { abort: true })],
  // The value is not repeated, because it may hold a password.
  { error: "expected `{ secret: NAME }`, or an amqp:// or amqps:// URI with no password" },
);

const uris = z
  .union([uri, z.array(uri).min(1)], {
    error: "expected `{ secret: NAME }`, an amqp:// or amqps:// URI with no password, or a list of them",
  })
  .describe(
    'The other broker and vhost: `{ secret: NAME }` for an entry of the secret "uris". A list names a cluster\'s nodes.',
  );

const linkOptions = {
  prefetch: z.int().min(1).max(65_535).default(1000).describe("The most messages in flight."),
  reconnectDelay: duration
    .refine((milliseconds) => milliseconds >= 1000, "must be at least 1s")
    .default(5000)
    .describe("The pause between attempts to reconnect. Default 5s."),
};

const shovel = z
  .strictObject({
    from: z
      .strictObject({ uri: uris.optional(), queue: name })
      .describe("The queue to empty; in this vhost unless `uri` is given."),
    to: z
      .strictObject({
        uri: uris.optional(),
        queue: name.optional(),
        exchange: name.optional(),
        key: shortText.optional().describe("With `exchange`: replaces each message's routing key."),
      })
      .refine(
        ({ queue, exchange, key }) => (queue === undefined ? exchange : (exchange ?? key) === undefined),
        "give either `queue`, or `exchange` with an optional `key`",
      )
      .describe("Where messages go; in this vhost unless `uri` is given."),
    ...linkOptions,
  })
  .describe("Moves messages, acknowledging each at the source once the destination has confirmed it.");

const upstream = z
  .strictObject({
    uri: uris,
    exchanges: z
      .array(name)
      .default([])
      .describe("Exchanges here that also receive what is published to those of the same name upstream."),
    queues: z
      .array(name)
      .default([])
      .describe("Queues here whose idle consumers take messages from those of the same name upstream."),
    maxHops: z.int().min(1).default(1).describe("How many links a message may cross."),
    bufferType: buildEnumSchema(["classic", "quorum"])
      .default("classic")
      .describe("The type of the queue that collects an exchange's messages on the other broker."),
    ...linkOptions,
  })
  .refine(
    ({ exchanges, queues }) => exchanges.length + queues.length > 0,
    "name some `exchanges` or `queues`",
  );

/** The sections of a vhost that become runtime parameters. */
export const linkSections = {
  shovels: buildNamedMapSchema(shovel),
  federation: buildNamedMapSchema(upstream).describe(
    "Other brokers that feed this vhost, by a name of your choice.",
  ),
  parameters: z
    .record(z.string(), buildNamedMapSchema(z.union([table, z.array(z.json())])))
    .default({})
    .describe(
      'Raw runtime parameters, by component and name. `{ secret: NAME }` stands for an entry of the secret "uris".',
    ),
};

export type ShovelConfig = z.output<typeof shovel>;
export type UpstreamConfig = z.output<typeof upstream>;
