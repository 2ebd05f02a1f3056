import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { loadAll } from "js-yaml";
import { InvalidConfig } from "../config/findings.ts";
import { locateInStackFile } from "../config/load.ts";
import { type Secrets, secretsSchema } from "../config/secrets.ts";
import { extractWarrenKeys, getOwnerName, parseStackConfig, type StackConfig } from "../config/stack.ts";
import type { ConnectionConfig } from "../live/client/connection-config.ts";
import { UserError } from "../util/errors.ts";
import { runPulumi } from "./pulumi.ts";

export interface Stack {
  name: string;
  /** The directory of Pulumi.yaml. */
  root: string;
  file: string;
  owner: string;
  /** From the stack's file, with each secret as a placeholder and topology paths relative to the working directory. */
  config: StackConfig;
}

/** The secret output `warren`: its value after the last `pulumi up`. */
export interface StackSecrets extends Secrets {
  access: ConnectionConfig;
  generatedPasswords: Record<string, string>;
}

function findProjectRoot(directory = process.cwd()): string {
  if (existsSync(join(directory, "Pulumi.yaml"))) return directory;
  if (dirname(directory) !== directory) return findProjectRoot(dirname(directory));
  throw new UserError(
    "There is no Pulumi project here. Name topology files, and set WARREN_URL to reach a broker.",
  );
}

/** Has the shape of a password hash, the strictest of the secret fields. */
const SECRET_PLACEHOLDER = "sha256:c2VjcmV0";

const SECRET_SECTIONS = Object.keys(secretsSchema.shape).map((key) => `warren:${key}`);

function redactSecrets(key: unknown, value: unknown): unknown {
  if (!(value as { secure?: string } | null)?.secure) return value;
  return SECRET_SECTIONS.includes(key as string) ? {} : SECRET_PLACEHOLDER;
}

function readYaml(file: string): { name: string; config?: Record<string, unknown> } {
  try {
    const [document, secondDocument] = loadAll(readFileSync(file, "utf8"), { maxAliases: 100 });
    if (secondDocument) throw new Error("it contains more than one YAML document");
    return JSON.parse(JSON.stringify(document ?? {}, redactSecrets));
  } catch (error) {
    throw new UserError(`Cannot read ${file}: ${(error as Error).message}`);
  }
}

/** With `requestedName`, this needs neither Pulumi nor the stack's passphrase. */
export async function openStack(requestedName?: string): Promise<Stack> {
  const root = findProjectRoot();
  const name = requestedName ?? (await runPulumi(["stack", "--show-name"]));
  const shortName = name.slice(name.lastIndexOf("/") + 1);
  const toRelativePath = (file: string) => relative(".", resolve(root, file)) || ".";
  const file = toRelativePath(`Pulumi.${shortName}.yaml`);
  try {
    const projectName = readYaml(toRelativePath("Pulumi.yaml")).name;
    const config = parseStackConfig(extractWarrenKeys(readYaml(file).config ?? {}, projectName));
    const owner = getOwnerName(projectName, shortName);
    return { name, root, file, owner, config: { ...config, topology: config.topology.map(toRelativePath) } };
  } catch (error) {
    throw error instanceof InvalidConfig ? new InvalidConfig(locateInStackFile(file, error.findings)) : error;
  }
}

export async function readStackSecrets({ name }: Stack): Promise<StackSecrets> {
  const outputs = JSON.parse(
    await runPulumi(["stack", "output", "--json", "--show-secrets", "--stack", name]),
  );
  if (!outputs.warren) throw new UserError(`Stack ${name} has no broker yet. Run \`pulumi up\` first.`);
  return outputs.warren;
}

interface StateResource {
  type: string;
  delete?: boolean;
  inputs?: { labels?: { label: string; value: string }[] };
}

/** The RabbitMQ version of the stack's containers, or undefined if it has none. Needs no passphrase. */
export async function readDeployedVersion({ name }: Stack): Promise<string | undefined> {
  const state = JSON.parse(await runPulumi(["stack", "export", "--stack", name]));
  const resources: StateResource[] = state.deployment?.resources ?? [];
  return resources
    .filter((resource) => resource.type === "docker:index/container:Container" && !resource.delete)
    .flatMap(({ inputs }) => inputs?.labels ?? [])
    .find(({ label }) => label === "warren.version")?.value;
}
