import * as z from "zod";
import { brokerSchema } from "./broker.ts";
import { existingBrokerSchema } from "./existing-broker.ts";
import { type Finding, InvalidConfig } from "./findings.ts";
import { parseInput } from "./issues.ts";
import { monitoringSwitch } from "./monitoring.ts";
import { secretsSchema } from "./secrets.ts";
import { buildEnumSchema } from "./units.ts";
import { workersSchema } from "./workers.ts";

const NAMESPACE = "warren:";

/** The provider can use neither a tunnel that is open only during a step, nor certificates that are not files. */
export const PER_OBJECT_UNSUPPORTED =
  "cannot be `always`: the RabbitMQ provider cannot connect through SSH, or with `ca` or `cert`. Use `auto` or `never`";

export const stackSchema = z
  .strictObject({
    topology: z
      .union([z.string().transform((file) => [file]), z.array(z.string())], {
        error: "expected a list of topology files",
      })
      .describe(
        "Topology files, directories and globs. Later entries override earlier ones, and `null` removes.",
      ),
    sandbox: z.boolean().default(false).describe("`destroy` takes the data too, and drills need no consent."),
    broker: brokerSchema.optional().describe("The broker that Warren runs."),
    existingBroker: existingBrokerSchema
      .optional()
      .describe("Instead of `broker`: one that Warren does not run."),
    perObjectResources: buildEnumSchema(["auto", "always", "never"])
      .default("auto")
      .describe("Whether each object is also a Pulumi resource. `auto`: only in small topologies."),
    takeOver: z
      .array(z.string())
      .default([])
      .describe('Names of existing objects that this stack may change and own; "*" for all.'),
    rotate: z
      .record(z.string(), z.union([z.string(), z.number()]).transform(String))
      .default({})
      .describe("By user, any label. A new label gives the user a new generated password."),
    workers: workersSchema.optional().describe("Consumer containers to run beside the broker, by name."),
    monitoring: monitoringSwitch
      .optional()
      .describe("Prometheus, Alertmanager and Grafana: `true`, or their settings."),
    ...secretsSchema.shape,
  })
  .refine(({ broker, existingBroker }) => !(broker && existingBroker), {
    path: ["existingBroker"],
    error: "a stack has either `broker` or `existingBroker`",
  })
  .refine(
    ({ perObjectResources, broker, existingBroker }) =>
      perObjectResources !== "always" ||
      !(broker?.hosts?.length || existingBroker?.ca || existingBroker?.cert),
    { path: ["perObjectResources"], error: PER_OBJECT_UNSUPPORTED },
  );

export type StackConfig = z.output<typeof stackSchema>;

/** Pulumi passes every value as text, with structured ones as JSON. */
function decodeValue(value: unknown): unknown {
  try {
    return typeof value === "string" ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

/** In a project with another name, `pulumi config set KEY` stores KEY under that name, where it would be ignored. */
function assertNoMisplacedKeys(config: Record<string, unknown>, projectName: string): void {
  const findings = Object.keys(stackSchema.shape)
    .filter((key) => `${projectName}:${key}` in config)
    .map(
      (key): Finding => ({
        severity: "error",
        rule: "config-namespace",
        path: [key],
        message: `is set as ${projectName}:${key}, which Warren does not read`,
        fix: `Run \`pulumi config rm ${projectName}:${key}\`, and set it as ${NAMESPACE}${key}.`,
      }),
    );
  if (findings.length > 0) throw new InvalidConfig(findings);
}

/** Returns the `warren:` keys of a stack's config, without that prefix. */
export function extractWarrenKeys(
  config: Record<string, unknown>,
  projectName = "warren",
): Record<string, unknown> {
  if (`${projectName}:` !== NAMESPACE) assertNoMisplacedKeys(config, projectName);
  const entries = Object.entries(config).filter(([key]) => key.startsWith(NAMESPACE));
  return Object.fromEntries(entries.map(([key, value]) => [key.slice(NAMESPACE.length), decodeValue(value)]));
}

/** Throws InvalidConfig with every error. */
export const parseStackConfig = (rawConfig: Record<string, unknown>): StackConfig =>
  parseInput(stackSchema, rawConfig);

/** The name under which a stack's objects are recorded on the broker. */
export const getOwnerName = (project: string, stack: string) => `${project}.${stack}`;
