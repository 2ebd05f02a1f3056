import * as z from "zod";
import { buildNamedMapSchema, count, name, shortText, silence } from "./fields.ts";
import { buildEnumSchema } from "./units.ts";

const names = z.array(name).default([]);

const access = z.strictObject({
  publish: z
    .array(shortText)
    .default([])
    .describe(
      "Exchanges that the user publishes to. A queue's name means the default exchange, which reaches every queue in the vhost. A stream's name means both that and the stream.",
    ),
  publishStreams: z
    .array(name)
    .optional()
    .describe("Streams that the user publishes to with the stream protocol, and nothing else."),
  consume: names.describe("Queues that the user consumes from."),
  declare: names.describe(
    "Queues and exchanges that the user's client declares and binds. RabbitMQ then lets it delete them too.",
  ),
  presets: z
    .array(buildEnumSchema(["celery", "rpc-client", "rpc-server", "mqtt-publisher", "mqtt-subscriber"]))
    .optional()
    .describe("What a framework or protocol needs for the queues and exchanges that it names itself."),
  prefixes: z
    .array(name)
    .optional()
    .describe("Full access to every queue and exchange whose name starts with one of these."),
  configure: z.string().optional().describe("A raw pattern, in addition to what `declare` gives."),
  write: z.string().optional().describe("A raw pattern, in addition to what `publish` gives."),
  read: z.string().optional().describe("A raw pattern, in addition to what `consume` gives."),
  topics: z
    .record(
      z.string(),
      z.strictObject({
        write: z.string().default("^$").describe("Keys that it may publish with."),
        read: z.string().default("^$").describe("Keys that it may bind with."),
      }),
    )
    .default({})
    .describe("By topic exchange, patterns for the routing keys that the user may publish and bind with."),
});

export const user = z.strictObject({
  tags: z.array(name).default([]).describe("Such as management, monitoring or administrator."),
  limits: z
    .strictObject({
      maxConnections: count.describe("Open connections."),
      maxChannels: count.describe("Open channels, on all connections."),
    })
    .partial()
    .default({})
    .describe("The most connections and channels that the user may have open."),
  access: buildNamedMapSchema(access).describe("What the user may do, by vhost."),
  silence,
});

export type UserConfig = z.output<typeof user>;
export type AccessConfig = z.output<typeof access>;
