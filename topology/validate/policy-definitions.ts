import { formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import type { Declared, Json, Policy, Target } from "../model/objects.ts";
import { compilePattern } from "../rabbitmq/patterns.ts";
import { getSettingSpecs } from "../rabbitmq/setting-keys.ts";
import { suggestValueFix } from "./arguments.ts";
import { createFinding, FIELD_OF_KEY, type Findings } from "./context.ts";

function* checkPolicyKey(
  policy: Declared<Policy>,
  key: string,
  value: Json,
  { version, plugins }: Target,
): Findings {
  const table = getSettingSpecs(version);
  const spec = table.get(key);
  const path = [...policy.origin.path, "definition", key];
  const createRefusal = (cause: string, fix: string) =>
    createFinding("policy-refused", path, `${cause}; the broker refuses the policy`, fix);
  if (!spec?.policy) {
    const unprefixedKey = key.replace(/^x-/, "");
    const field =
      unprefixedKey === "queue-type"
        ? "type"
        : !table.get(unprefixedKey)?.policy && FIELD_OF_KEY.get(unprefixedKey);
    const suggestion = formatSuggestion(
      unprefixedKey,
      [...table.keys()].filter((name) => table.get(name)?.policy),
    );
    const fix = field ? `Set \`${field}\` on each queue.` : ((!spec && suggestion) ?? "");
    yield createRefusal(spec?.obsolete ?? `${quoteName(key)} is not a policy key`, fix || "Remove it.");
  } else if (policy.kind === "operatorPolicy" && !spec.operator) {
    yield createRefusal(`an operator policy cannot set ${key}`, "Move it to `policies`.");
  } else if (!spec.value.test(value)) {
    yield createRefusal(
      `${key} takes ${spec.value.text}, not ${JSON.stringify(value)}`,
      suggestValueFix(value, spec.value),
    );
  } else if (spec.plugin && plugins && !plugins.includes(spec.plugin)) {
    yield createFinding(
      "plugin-missing",
      path,
      `the broker refuses ${key} without its plugin`,
      `Add ${spec.plugin} to the broker's \`plugins\`.`,
    );
  } else if (key === "ha-mode") {
    yield createFinding(
      "obsolete",
      path,
      "mirroring is removed in 4.0, which refuses this policy",
      "Use quorum queues.",
    );
  } else if (spec.obsolete && !key.startsWith("ha-")) {
    yield createFinding("obsolete", path, `${key} does nothing: ${spec.obsolete}`, "Remove it.");
  } else if (
    !spec.plugin &&
    policy.applyTo !== "all" &&
    (key === "alternate-exchange") !== (policy.applyTo === "exchanges")
  ) {
    yield createFinding(
      "policy-key-ignored",
      path,
      `${key} does nothing for ${policy.applyTo}`,
      "Change `applyTo`, or remove the key.",
    );
  }
}

function findMirroringError({
  "ha-mode": mode,
  "ha-params": params,
  ...rest
}: Policy["definition"]): string | undefined {
  if (mode === undefined)
    return params !== undefined || Object.keys(rest).some((key) => key.startsWith("ha-"))
      ? "ha-mode is missing"
      : undefined;
  const isValid =
    mode === "all"
      ? params === undefined
      : mode === "exactly"
        ? Number.isInteger(params) && Number(params) > 0
        : Array.isArray(params);
  return isValid ? undefined : `ha-params does not suit ha-mode ${mode}`;
}

/** Reports what the broker refuses or ignores in `policy`, independently of the objects that it matches. */
export function* checkPolicyDefinition(policy: Declared<Policy>, target: Target): Findings {
  const { pattern, definition, origin } = policy;
  const createRefusal = (field: string, message: string, fix: string) =>
    createFinding("policy-refused", [...origin.path, field], message, fix);
  if (!compilePattern(pattern)) {
    yield createRefusal(
      "pattern",
      "is not a regular expression, so the broker refuses the policy",
      "Write .* for any text, and \\ before a literal ( [ * + ?",
    );
  }
  if (Object.keys(definition).length === 0)
    yield createRefusal("definition", "the broker refuses an empty definition", "Remove the policy.");
  if (policy.kind === "operatorPolicy" && policy.applyTo === "exchanges") {
    yield createFinding(
      "policy-key-ignored",
      [...origin.path, "applyTo"],
      "operator policies set nothing on exchanges",
      "Use queues.",
    );
  }
  const mirroring = getSettingSpecs(target.version).get("ha-mode")?.policy && findMirroringError(definition);
  if (mirroring)
    yield createRefusal(
      "definition",
      `${mirroring}; the broker refuses the policy`,
      "Use quorum queues instead of mirroring.",
    );
  for (const [key, value] of Object.entries(definition)) yield* checkPolicyKey(policy, key, value, target);
}
