import * as z from "zod";
import { formatPath, type Path } from "../../config/findings.ts";
import { buildEnumSchema } from "../../config/units.ts";
import { UserError } from "../../util/errors.ts";
import type { Json } from "../model/objects.ts";

const text = z.string();

/** Erlang writes an empty map as `[]`, and old versions write any map as a list of pairs. */
const buildMapSchema = <Value extends z.ZodType>(value: Value) =>
  z.preprocess(
    (input) =>
      Array.isArray(input) && input.every((pair) => Array.isArray(pair) && pair.length === 2)
        ? Object.fromEntries(input)
        : (input ?? {}),
    z.record(text, value),
  );

/** The input is JSON already, and checking that again is slow. */
const json = z.custom<Json>((value) => value !== undefined, "expected a value");
const table = buildMapSchema(json);

/** A negative limit means none. */
export const limitsSchema = buildMapSchema(z.int()).transform((limits) =>
  Object.fromEntries(Object.entries(limits).filter(([, limit]) => limit >= 0)),
);

/** Comma-separated text before 3.9. */
const tags = z
  .union([text.transform((list) => list.split(",")), z.array(text)])
  .transform((list) => list.map((tag) => tag.trim()).filter(Boolean));

const buildFlagSchema = (defaultValue: boolean) =>
  z.union([z.boolean(), z.stringbool()]).default(defaultValue);

/** Some versions export the type's Erlang module. */
const queueType = text.transform((type) => type.toLowerCase().replace(/^rabbit_(\w+)_queue$/, "$1"));

const buildSectionSchema = <Shape extends z.ZodRawShape>(shape: Shape) =>
  z.preprocess((entries) => entries ?? [], z.array(z.object(shape)));

const vhost = text.optional();
const declaration = {
  vhost,
  name: text,
  durable: buildFlagSchema(true),
  auto_delete: buildFlagSchema(false),
  arguments: table,
};

const metadata = z
  .object({ description: text, tags, default_queue_type: queueType, protected_from_deletion: z.boolean() })
  .partial();

const vhostSettings = {
  ...metadata.shape,
  metadata: buildMapSchema(z.unknown()).pipe(metadata),
  limits: limitsSchema,
  tracing: z.boolean().optional(),
};

export const policyBodySchema = z.object({
  pattern: text,
  "apply-to": buildEnumSchema([
    "all",
    "queues",
    "exchanges",
    "classic_queues",
    "quorum_queues",
    "streams",
  ]).default("all"),
  priority: z.int().default(0),
  definition: table,
});

const sections = {
  vhosts: buildSectionSchema({ name: text, ...vhostSettings }),
  users: buildSectionSchema({
    name: text,
    password: text.optional(),
    password_hash: text.nullish(),
    hashing_algorithm: text.nullish(),
    tags: tags.optional(),
    administrator: buildFlagSchema(false),
    limits: limitsSchema,
  }),
  permissions: buildSectionSchema({ vhost, user: text, configure: text, write: text, read: text }),
  topic_permissions: buildSectionSchema({ vhost, user: text, exchange: text, write: text, read: text }),
  exchanges: buildSectionSchema({
    ...declaration,
    type: text,
    internal: z.union([z.boolean(), z.stringbool()]).optional(),
  }),
  queues: buildSectionSchema({ ...declaration, type: queueType.optional() }),
  bindings: buildSectionSchema({
    vhost,
    source: text,
    destination: text,
    destination_type: buildEnumSchema(["queue", "exchange"]),
    routing_key: text.default(""),
    arguments: table,
  }),
  policies: buildSectionSchema({ vhost, name: text, ...policyBodySchema.shape }),
  parameters: buildSectionSchema({ vhost, component: text, name: text, value: json }),
  global_parameters: buildSectionSchema({ name: text, value: json.optional() }),
};

const sourceSchema = z.object({
  rabbit_version: z.coerce.string().optional(),
  rabbitmq_version: z.coerce.string().optional(),
  rabbitmq_definition_format: text.optional(),
  // A single vhost's export has that vhost's name and settings at the top.
  original_vhost_name: vhost,
  ...vhostSettings,
  ...sections,
});

/** Definitions as any version exports them, or as people write them. */
export type Source = z.output<typeof sourceSchema>;

export const getSourceVersion = (source: Source) => source.rabbitmq_version ?? source.rabbit_version;

/** Only a broker writes these fields, so the source describes objects that exist rather than objects to create. */
export const isBrokerExport = (source: Source) =>
  source.rabbitmq_definition_format !== undefined ||
  source.global_parameters.some(({ name }) => name === "internal_cluster_id");

const MAX_REPORTED_ERRORS = 20;

export function parsePart<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  base: Path,
): z.output<Schema> {
  const { data, error } = schema.safeParse(input);
  if (!error) return data;
  const errors = error.issues.map(
    ({ path, message }) => `  ${formatPath([...base, ...(path as Path)])}: ${message}`,
  );
  const omittedCount = errors.splice(MAX_REPORTED_ERRORS).length;
  if (omittedCount > 0) errors.push(`  and ${omittedCount} more`);
  throw new UserError(["These definitions are malformed:", ...errors].join("\n"));
}

/** `unknownSections` are lists that the broker's own import ignores. */
export function parseSource(input: unknown): { source: Source; unknownSections: string[] } {
  const entries = Object.entries(input ?? {});
  if (!entries.some(([key, value]) => Object.hasOwn(sections, key) && Array.isArray(value))) {
    throw new UserError(
      "These are not RabbitMQ definitions: expected a JSON object with lists such as `queues` and `exchanges`, as `rabbitmqctl export_definitions` writes.",
    );
  }
  return {
    source: parsePart(sourceSchema, input, []),
    unknownSections: entries
      .filter(([key, value]) => !Object.hasOwn(sourceSchema.shape, key) && Array.isArray(value))
      .map(([key]) => key),
  };
}
