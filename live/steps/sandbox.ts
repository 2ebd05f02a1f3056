// `pulumi destroy` does not run the program, so a delete step gets the `sandbox` value of the last update.
// This module reads the current value from the stack's file.
import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { loadAll } from "js-yaml";
import { getOwnerName } from "../../config/stack.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { Refusal, UserError } from "../../util/errors.ts";

interface PulumiFile {
  name?: string;
  stackConfigDir?: string;
  config?: Record<string, unknown>;
}

function readPulumiFile(path: string): PulumiFile {
  try {
    return (loadAll(readFileSync(path, "utf8"))[0] as PulumiFile | null) ?? {};
  } catch (error) {
    throw new UserError(`Cannot read ${path}: ${(error as Error).message}`);
  }
}

function findProjectFile(directory: string): string | undefined {
  const path = join(directory, "Pulumi.yaml");
  if (existsSync(path)) return path;
  return dirname(directory) === directory ? undefined : findProjectFile(dirname(directory));
}

/** Pulumi.yaml may wrap a value as `{ value }` or `{ default }`, and the CLI writes booleans as text. */
function isTrue(value: unknown): boolean {
  const wrapper = value as { value?: unknown; default?: unknown } | null;
  return String(wrapper?.value ?? wrapper?.default ?? value) === "true";
}

/**
 * Returns the file of the stack that `matches` selects, if that file says that the stack is no sandbox. A file with
 * neither `sandbox` nor `warren:topology` says nothing: the program passes `sandbox` itself.
 */
export function findNonSandboxFile(
  matches: (project: string, stack: string) => boolean,
  directory = process.cwd(),
): string | undefined {
  const projectFile = findProjectFile(directory);
  if (!projectFile) return undefined;
  const { name: project = "", stackConfigDir = ".", config: projectConfig } = readPulumiFile(projectFile);
  const configDirectory = resolve(dirname(projectFile), stackConfigDir);
  // Stack names may contain dots, so the longest match is the most specific.
  const [fileName] = globSync("Pulumi.*.yaml", { cwd: configDirectory })
    .filter((name) => matches(project, name.slice("Pulumi.".length, -".yaml".length)))
    .sort((a, b) => b.length - a.length);
  if (!fileName) return undefined;
  const config = { ...projectConfig, ...readPulumiFile(join(configDirectory, fileName)).config };
  const values = ["warren:sandbox", `${project}:sandbox`].flatMap((key) =>
    key in config ? [config[key]] : [],
  );
  const isSandbox = values.length > 0 ? values.every(isTrue) : !("warren:topology" in config);
  return isSandbox ? undefined : fileName;
}

/** A second `Topology` in a stack appends its name to the stack's owner name. */
const matchOwner = (owner: string) => (project: string, stack: string) =>
  `${owner}.`.startsWith(`${getOwnerName(project, stack)}.`);

/** Whether the stack of `owner`, a sandbox at its last update, still is one. */
export const isSandboxInStackFile = (owner: string, directory?: string): boolean =>
  findNonSandboxFile(matchOwner(owner), directory) === undefined;

export function assertStillSandbox(owner: string, directory?: string): void {
  const fileName = findNonSandboxFile(matchOwner(owner), directory);
  if (!fileName) return;
  throw new Refusal(
    `Refused: ${fileName} does not set \`sandbox: true\`, but the stack was last updated as a sandbox, so this would delete the broker's data.\n` +
      "  Way forward: Run `pulumi up` first, after which `destroy` keeps the data; or set WARREN_DISCARD=all to delete it.",
  );
}

/** Runs when a sandbox's `ready` step is deleted, which precedes the deletion of every container and volume. */
export async function runSandboxGuardStep({ owner }: { owner: string }): Promise<void> {
  if (!parseDiscardConsent(process.env.WARREN_DISCARD).all) assertStillSandbox(owner);
}
