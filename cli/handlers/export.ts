import { formatFindings } from "../../config/findings.ts";
import { secretsSchema } from "../../config/secrets.ts";
import { DEFAULT_OWNER } from "../../topology/expand/index.ts";
import { formatNotes, Notes } from "../../topology/import/notes.ts";
import { formatObjectLabel } from "../../topology/model/identity.ts";
import { type Declared, filterByKind } from "../../topology/model/objects.ts";
import { type DesiredState, resolveDesiredObject } from "../../topology/plan/desired-state.ts";
import { toDefinitions } from "../../topology/rabbitmq/export.ts";
import type { RuleName } from "../../topology/validate/catalogue.ts";
import { validateTopology } from "../../topology/validate/index.ts";
import { getOwnProperty } from "../../util/collections.ts";
import { UserError } from "../../util/errors.ts";
import { openOfflineTopology } from "../context.ts";
import type { TopologyOptions } from "../options.ts";
import { EXIT } from "../output.ts";
import { readSecrets } from "../secrets.ts";
import { openStack, readStackSecrets } from "../stack.ts";

interface ExportOptions extends TopologyOptions {
  secrets?: string;
  showSecrets?: boolean;
}

/** Errors that the broker's import accepts. They leave the exit code at 0, so that such a source round-trips. */
const RULES_ACCEPTED_BY_BROKER = new Set<string>([
  "argument-misspelt",
  "delivery-limit-negative",
  "overflow-unsupported",
  "at-least-once-fallback",
  "dead-letter-nowhere",
  "dead-letter-cycle",
  "policy-skipped",
  "alternate-nowhere",
  "expect",
  "retired",
] satisfies RuleName[]);

const SECRET_FLAGS = "--secrets or --show-secrets";

/** Returns `object` as it would be created on an empty broker, or nothing if a secret that it needs is missing. */
function resolveForEmptyBroker(object: Declared, desiredState: DesiredState, notes: Notes): Declared[] {
  const emptyOwnership = {
    own: { created: new Set<string>(), adopted: new Set<string>() },
    others: new Map(),
  };
  try {
    return [resolveDesiredObject(object, new Map(), emptyOwnership, desiredState)];
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    notes.addOmission(formatObjectLabel(object), `it needs a secret from ${SECRET_FLAGS}`);
    return [];
  }
}

export async function runExport(files: string[], options: ExportOptions): Promise<void> {
  const { topology, target, stack } = await openOfflineTopology(files, options, { ignoreFileVersion: true });
  const owner = stack?.owner ?? DEFAULT_OWNER;
  const { config } = topology;
  const { model, findings } = validateTopology(topology, target, owner);
  const stackSecrets = options.showSecrets ? await readStackSecrets(stack ?? (await openStack())) : undefined;
  const secrets = options.secrets
    ? readSecrets(options.secrets, Object.keys(config.users))
    : (stackSecrets ?? secretsSchema.parse({}));
  const generatedPasswords = stackSecrets?.generatedPasswords ?? {};

  const notes = new Notes();
  const desiredState = { config, owner, secrets, generatedPasswords, takeOver: [] };
  const objects = model.objects.flatMap((object) => resolveForEmptyBroker(object, desiredState, notes));
  for (const user of filterByKind(objects, "user")) {
    if (
      [secrets.passwords, secrets.passwordHashes, generatedPasswords].some((section) =>
        getOwnProperty(section, user.name),
      )
    )
      continue;
    notes.add(
      formatObjectLabel(user),
      `without ${SECRET_FLAGS} these have no password, and importing them erases any that they have`,
    );
  }
  console.log(JSON.stringify(toDefinitions(objects, target.version), null, 2));

  const errors = findings.filter(({ severity }) => severity === "error");
  for (const text of formatFindings(errors)) console.error(text);
  if (notes.all.length > 0) console.error(formatNotes(notes.all));
  if (errors.some(({ rule }) => !RULES_ACCEPTED_BY_BROKER.has(rule))) process.exitCode = EXIT.findings;
}
