import { z } from "zod";
import { stackSchema } from "../config/stack.ts";
import { topologySchema } from "../config/topology.ts";
import { duration, size } from "../config/units.ts";
import { RULES } from "../topology/validate/catalogue.ts";

type Schema = z.core.JSONSchema.JSONSchema;

/** Converts the schema's input type, in which sizes and durations are strings. */
const toJsonSchema = (schema: z.ZodType): Schema =>
  z.toJSONSchema(schema, {
    io: "input",
    target: "draft-7",
    // Zod omits the default of a transformed schema, but an enum's input and output are equal.
    override({
      zodSchema: {
        _zod: { def },
      },
      jsonSchema,
    }) {
      if (def.type === "default" && typeof def.defaultValue === "string")
        jsonSchema.default = def.defaultValue;
    },
  });

const isSchema = (value: unknown): value is Schema => typeof value === "object" && value !== null;
const listVariants = (schema: Schema): Schema[] => schema.anyOf?.flatMap(listVariants) ?? [schema];

/** Editors see one file, which may only override another: outside lists, nothing is required and anything may be `null`. */
function withNullableFields(schema: Schema): Schema {
  const toNullable = (value: Schema): Schema => {
    const { description, ...rest } = withNullableFields(value);
    if (typeof rest.type !== "string" || rest.enum || "const" in rest)
      return { description, anyOf: [...(rest.anyOf ?? [rest]), { type: "null" }] };
    return { description, ...rest, type: [rest.type, "null"] as never };
  };
  const { properties, additionalProperties: entry, anyOf, required, ...rest } = schema;
  const fields = Object.entries(properties ?? {}).map(([name, value]) => [name, toNullable(value as Schema)]);
  return {
    ...rest,
    anyOf: anyOf?.map(withNullableFields),
    properties: properties && Object.fromEntries(fields),
    additionalProperties: isSchema(entry) ? toNullable(entry) : entry,
  };
}

/** Any text in a stack's file may be stored as `{ secure: CIPHERTEXT }`. */
function withSecretValues(schema: Schema): Schema {
  const secret = { type: "object", properties: { secure: { type: "string" } }, required: ["secure"] };
  return JSON.parse(JSON.stringify(schema), (key, value) => {
    if (value?.type !== "string" || value.enum || key === "propertyNames") return value;
    const { description, ...text } = value;
    return { description, anyOf: [text, secret] };
  });
}

function buildStackFileSchema(): Schema {
  const { $schema, properties = {}, definitions } = withSecretValues(toJsonSchema(stackSchema));
  const keys = Object.fromEntries(Object.entries(properties).map(([key, value]) => [`warren:${key}`, value]));
  return {
    $schema,
    title: "A Warren stack's file",
    type: "object",
    properties: { config: { type: "object", properties: keys } },
    definitions,
  };
}

const getPattern = (schema: z.ZodType) =>
  listVariants(toJsonSchema(schema)).find(({ pattern }) => pattern)?.pattern;
const UNITS = new Map([
  [getPattern(duration), "duration"],
  [getPattern(size), "size"],
]);
const TYPE_LABELS: Record<string, string> = {
  string: "text",
  integer: "number",
  boolean: "true or false",
  object: "mapping",
};

function formatType(schema: Schema): string {
  const variants = listVariants(schema).flatMap((variant) => {
    const values = variant.enum ?? ("const" in variant ? [variant.const] : undefined);
    if (values) return values.map((value) => `\`${value}\``);
    if (variant.type === "array")
      return isSchema(variant.items) && !variant.items.$ref ? `list of ${formatType(variant.items)}` : "list";
    return (
      (variant.pattern && UNITS.get(variant.pattern)) ||
      (TYPE_LABELS[String(variant.type)] ?? String(variant.type ?? "any"))
    );
  });
  const distinct = new Set(variants);
  if (distinct.has("size") && variants.filter((variant) => variant === "number").length === 1)
    distinct.delete("number");
  return [...distinct].join(", ");
}

/** Returns one row for each field, nested ones included. The fields under `excludedPaths` have their own table. */
function buildRows(schema: Schema, prefix: string, excludedPaths: string[]): string[][] {
  return listVariants(schema).flatMap((variant) => {
    if (isSchema(variant.items)) return buildRows(variant.items, `${prefix}[]`, excludedPaths);
    if (isSchema(variant.additionalProperties))
      return buildRows(variant.additionalProperties, `${prefix}.NAME`, excludedPaths);
    return Object.entries(variant.properties ?? {}).flatMap(([name, value]) => {
      const field = value as Schema;
      const path = prefix ? `${prefix}.${name}` : name;
      const stated = field.default !== undefined && typeof field.default !== "object" && field.default !== "";
      const fallback = variant.required?.includes(name) ? "required" : stated ? `\`${field.default}\`` : "";
      const description = (field.description ?? "").replaceAll("|", "\\|");
      const row = [`\`${path}\``, formatType(field), fallback, description];
      return name === "$schema"
        ? []
        : [row, ...(excludedPaths.includes(path) ? [] : buildRows(field, path, excludedPaths))];
    });
  });
}

/** Formats a Markdown table with aligned columns and without duplicate rows. */
function formatTable(header: string[], body: string[][]): string {
  const widths = header.map((_, column) =>
    Math.max(...[header, ...body].map((row) => row[column]?.length ?? 0)),
  );
  const formatRow = (cells: string[]) =>
    `| ${cells.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join(" | ")} |`;
  return [...new Set([header, widths.map((width) => "-".repeat(width)), ...body].map(formatRow))].join("\n");
}

function formatFieldTables(): string {
  const stack = toJsonSchema(stackSchema);
  const topology = toJsonSchema(topologySchema);
  const field = (schema: Schema, name: string) => schema.properties?.[name] as Schema;
  const entry = (schema: Schema, name: string) => field(schema, name).additionalProperties as Schema;
  const vhost = entry(topology, "vhosts");
  const sections: [string, Schema, string[]][] = [
    ["Stack keys", stack, ["broker", "existingBroker"]],
    ["`warren:broker`", field(stack, "broker"), []],
    ["`warren:existingBroker`", field(stack, "existingBroker"), []],
    ["Topology file", topology, ["vhosts", "users"]],
    ["Vhost", vhost, ["defaults", "queues", "exchanges", "policies", "operatorPolicies"]],
    ["Queue", entry(vhost, "queues"), []],
    ["Exchange", entry(vhost, "exchanges"), []],
    ["Policy and operator policy", entry(vhost, "policies"), []],
    ["User", entry(topology, "users"), []],
  ];
  const header = ["Field", "Takes", "Default", "Meaning"];
  return sections
    .map(
      ([title, schema, excludedPaths]) =>
        `## ${title}\n\n${formatTable(header, buildRows(schema, "", excludedPaths))}`,
    )
    .join("\n\n");
}

const formatRuleTable = () =>
  formatTable(
    ["Rule", "Severity", "Finds"],
    Object.entries(RULES).map(([rule, columns]) => [`\`${rule}\``, ...columns]),
  );

const GENERATED_MARKER = "<!-- From here to the end, `node scripts/generate.js` writes this page. -->";

/** Returns each generated file's path and content. `readFile` reads the pages whose first part is written by hand. */
export function generateFiles(readFile: (file: string) => string): [file: string, text: string][] {
  const buildPage = (file: string, end: string): [string, string] => [
    file,
    `${readFile(file).split(GENERATED_MARKER)[0]}${GENERATED_MARKER}\n\n${end}\n`,
  ];
  const topology = {
    ...withNullableFields(toJsonSchema(topologySchema)),
    title: "A Warren topology",
    patternProperties: { "^x-": {} },
  };
  return [
    ["schema/topology.json", `${JSON.stringify(topology, null, 2)}\n`],
    ["schema/stack.json", `${JSON.stringify(buildStackFileSchema(), null, 2)}\n`],
    buildPage("docs/configuration.md", formatFieldTables()),
    buildPage("docs/check.md", formatRuleTable()),
  ];
}
