import { chmodSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { type Finding, InvalidConfig } from "../config/findings.ts";
import { validateInput } from "../config/issues.ts";
import { readStrictJson } from "../config/json.ts";
import { type Secrets, secretsSchema } from "../config/secrets.ts";
import { readTree } from "../config/yaml/read.ts";
import { locateFinding } from "../config/yaml/tree.ts";
import { ADMINISTRATOR } from "../topology/model/objects.ts";
import { UserError } from "../util/errors.ts";
import { formatSuggestion } from "../util/suggest.ts";

const OWNER_ONLY_MODE = 0o600;

function findUnknownUsers(secrets: Secrets, userNames: string[]): Finding[] {
  const knownNames = new Set([ADMINISTRATOR, ...userNames]);
  return (["passwords", "passwordHashes"] as const).flatMap((section) =>
    Object.keys(secrets[section])
      .filter((name) => !knownNames.has(name))
      .map((name) => ({
        severity: "error",
        rule: "schema",
        path: [section, name],
        message: "is not a user in the topology, so this entry would have no effect",
        fix: formatSuggestion(name, knownNames) ?? "Declare the user, or remove the entry.",
      })),
  );
}

/** Reads a secrets file. With `userNames`, a password or hash for any other user is an error. */
export function readSecrets(file: string, userNames?: string[]): Secrets {
  const { data, findings } = validateInput(secretsSchema, readStrictJson(file));
  const errors = data && userNames ? findUnknownUsers(data, userNames) : findings;
  if (data && errors.length === 0) return data;
  const { root } = readTree(file);
  throw new InvalidConfig(errors.map((finding) => locateFinding(root, finding)));
}

/** Never overwrites different content, which may be the only copy of other secrets. */
export function writeSecrets(file: string, secrets: Secrets): void {
  const text = `${JSON.stringify(secrets, null, 2)}\n`;
  try {
    if (existsSync(file)) {
      if (!["", text].includes(readFileSync(file, "utf8")))
        throw new Error("it exists with different content. Remove it, or name another file.");
      chmodSync(file, OWNER_ONLY_MODE);
    }
    writeFileSync(file, text, { mode: OWNER_ONLY_MODE });
  } catch (error) {
    throw new UserError(`Cannot write ${file}: ${(error as Error).message}`);
  }
}
