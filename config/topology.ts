import * as z from "zod";
import { alerts } from "./alerts.ts";
import { buildNamedMapSchema, count, name, shortText, silence, table } from "./fields.ts";
import { linkSections } from "./links.ts";
import { bindings, queue, queueDefaults, queueType } from "./queue.ts";
import { buildEnumSchema, duration } from "./units.ts";
import { user } from "./user.ts";

const exchange = z.strictObject({
  /** Changing it replaces the exchange under traffic, keeping its bindings. */
  type: z
    .union(
      [buildEnumSchema(["direct", "topic", "fanout", "headers"]), z.templateLiteral(["x-", z.string()])],
      {
        error: ({ input }) =>
          `expected direct, topic, fanout, headers or a plugin's x- type, got ${JSON.stringify(input)}`,
      },
    )
    .default("direct")
    .describe("Changing it replaces the exchange under traffic, keeping its bindings."),
  durable: z.boolean().default(true).describe("Whether the exchange survives a restart."),
  autoDelete: z.boolean().default(false).describe("Delete the exchange when its last binding goes."),
  internal: z.boolean().default(false).describe("Only other exchanges may publish to it."),
  alternate: name.optional().describe("The exchange that takes what this one cannot route."),
  arguments: table.default({}).describe("Further arguments, in RabbitMQ's words."),
  delays: z
    .union([z.array(duration).min(1), z.strictObject({ upTo: duration.describe("The longest delay.") })])
    .optional()
    .describe(
      "Delay messages before routing them: the allowed `x-delay` values, or any delay `upTo` a limit.",
    ),
  bindings,
  silence,
});

const policy = z.strictObject({
  pattern: z.string().describe("A regular expression on names; not anchored."),
  applyTo: buildEnumSchema(["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"])
    .optional()
    .describe("Default: all, or queues for an operator policy."),
  priority: z.int().default(0).describe("Of the policies that match, only the highest applies."),
  definition: table.describe("The settings, in RabbitMQ's words. They change in place."),
  silence,
});

const expectation = z.strictObject({
  exchange: shortText.describe("Where the message is published."),
  key: shortText.default("").describe("Its routing key."),
  headers: table.default({}).describe("Its headers."),
  reaches: z.array(name).describe("Exactly the queues that the message must reach."),
});

const vhost = z.strictObject({
  description: z.string().optional().describe("Shown in the management UI."),
  tags: z.array(name).optional().describe("Labels for your own use."),
  defaultQueueType: queueType
    .optional()
    .describe("For queues here, and for clients, that name no type. Default quorum."),
  limits: z
    .strictObject({
      maxConnections: count.describe("Open connections."),
      maxQueues: count.describe("Queues, generated and temporary ones included."),
    })
    .partial()
    .optional()
    .describe("The most connections and queues that the vhost may have."),
  unroutable: buildEnumSchema(["keep", "drop"])
    .default("keep")
    .describe("`keep` collects what declared exchanges cannot route in the bounded queue `unroutable`."),
  defaults: queueDefaults.default({}),
  exchanges: buildNamedMapSchema(exchange).describe("Exchanges by name."),
  queues: buildNamedMapSchema(queue).describe("Queues by name."),
  policies: buildNamedMapSchema(policy).describe(
    "Policies by name. Warren merges its own settings with the one that applies.",
  ),
  operatorPolicies: buildNamedMapSchema(policy).describe(
    "Limits that apply on top of policies and arguments.",
  ),
  ...linkSections,
  external: z
    .strictObject({
      exchanges: z
        .array(name)
        .default([])
        .describe("Bindings may come from them, and dead letters go to them."),
      queues: z.array(name).default([]).describe("Users may consume from them, and dead letters go to them."),
    })
    .prefault({})
    .describe(
      "What another stack or an application declares or binds to. `warren check` trusts it. `*` in a name matches any text.",
    ),
  retired: buildNamedMapSchema(
    z.union([
      z.literal("discard"),
      z.strictObject({ moveTo: name.describe("The queue that takes over the messages and bindings.") }),
    ]),
  ).describe(
    "Queues to remove although they hold messages or have consumers: `discard`, or `moveTo` another queue.",
  ),
  expect: z.array(expectation).default([]).describe("Routing that `warren check` enforces."),
  silence,
});

export const topologySchema = z.strictObject({
  $schema: z.string().optional(),
  vhosts: buildNamedMapSchema(vhost).describe("Vhosts by name."),
  users: buildNamedMapSchema(user).describe(
    "Users by name. Their passwords are generated, or set in the stack.",
  ),
  retired: buildNamedMapSchema(z.literal("discard")).describe("Vhosts to remove with every message in them."),
  alerts: alerts.default({}).describe("Thresholds for `warren status` and the Prometheus rules."),
});

export type TopologyInput = z.input<typeof topologySchema>;
export type TopologyConfig = z.output<typeof topologySchema>;
export type VhostConfig = z.output<typeof vhost>;
export type ExchangeConfig = z.output<typeof exchange>;
export type Retirement = VhostConfig["retired"][string];
