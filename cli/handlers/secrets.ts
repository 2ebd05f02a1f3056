import type { Secrets } from "../../config/secrets.ts";
import { extractWarrenKeys, parseStackConfig } from "../../config/stack.ts";
import type { StackOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { runPulumi } from "../pulumi.ts";
import { readSecrets } from "../secrets.ts";
import { openStack } from "../stack.ts";

async function readStoredSecrets(stack: string): Promise<Secrets> {
  const configEntries: Record<string, { value: string }> = JSON.parse(
    await runPulumi(["config", "--json", "--show-secrets", "--stack", stack]),
  );
  return parseStackConfig(
    extractWarrenKeys(
      Object.fromEntries(Object.entries(configEntries).map(([key, { value }]) => [key, value])),
    ),
  );
}

/** Adds a file's secrets to the stack's. They reach Pulumi on standard input, where no process list shows them. */
export async function runSecrets(file: string, options: StackOptions): Promise<void> {
  const secrets = readSecrets(file);
  const { name } = await openStack(options.stack);
  const stored = await readStoredSecrets(name);
  const counts: Record<string, number> = {};
  for (const section of Object.keys(secrets) as (keyof Secrets)[]) {
    const { length } = Object.keys(secrets[section]);
    if (length === 0) continue;
    const value = JSON.stringify({ ...stored[section], ...secrets[section] });
    await runPulumi(["config", "set", "--secret", `warren:${section}`, "--stack", name], value);
    counts[section] = length;
  }
  printResult(options, counts, () =>
    [
      ...Object.entries(counts).map(([section, count]) => `Encrypted ${count} in warren:${section}.`),
      `Stack ${name} no longer needs ${file}. Delete it, and commit the stack's file.`,
    ].join("\n"),
  );
}
