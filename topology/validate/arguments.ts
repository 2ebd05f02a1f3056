import type { Path } from "../../config/findings.ts";
import { findNearestWord, formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import type { Declared, Json, Queue } from "../model/objects.ts";

import { getSettingSpecs, type SettingSpec, type ValueRule } from "../rabbitmq/setting-keys.ts";
import { createFinding, type Findings, getSettingPath, type RuleContext } from "./context.ts";

/** Returns the fix for a `value` that `rule` rejects. */
export function suggestValueFix(value: Json, rule: ValueRule): string {
  if (typeof value !== "string")
    return rule.test(String(value)) ? "Put it in quotes." : `Write ${rule.text}.`;
  if (rule.test(Number(value)) || rule.test(value === "true")) {
    if (/^(-?\d+|true|false)$/.test(value)) return "Remove the quotes.";
  }
  return formatSuggestion(value, rule.words ?? []) ?? `Write ${rule.text}.`;
}

function* checkKnownArgument(queue: Declared<Queue>, key: string, value: Json, spec: SettingSpec): Findings {
  const path = getSettingPath(queue, key);
  const rule = spec.argumentValue ?? spec.value;
  if (spec.argument && !spec.argument.includes(queue.type)) {
    const message = `the broker refuses x-${key} on a ${queue.type} queue`;
    const other = spec.argument.length > 0 ? `, or use \`type: ${spec.argument[0]}\`` : "";
    yield createFinding("argument-refused", path, message, `Remove it${other}.`);
  } else if (spec.argument && !rule.test(value)) {
    const outcome = spec.unchecked?.includes(queue.type) ? "accept and ignore it" : "refuse the queue";
    const message = `x-${key} takes ${rule.text}, not ${JSON.stringify(value)}; the broker would ${outcome}`;
    yield createFinding("argument-value", path, message, suggestValueFix(value, rule));
  } else if (spec.obsolete) {
    yield createFinding(
      "obsolete",
      path,
      `x-${key} does nothing: ${spec.obsolete}`,
      "Remove it, here and in clients.",
    );
  } else if (!spec.argument) {
    const message = `x-${key} is not an argument of queues, and is ignored`;
    yield createFinding("argument-ignored", path, message, `Set ${key} in a policy.`);
  }
}

/**
 * Nonexistent arguments that users often write, with the intended field. Other unknown names may belong to a
 * plugin.
 */
const MISTAKEN_ARGUMENTS: [RegExp, string][] = [
  [/^(ttl|message-expiry|expiration)$/i, "ttl"],
  [/^max-?(size|bytes)$/i, "maxBytes"],
  [/^max-?messages$/i, "maxLength"],
  [/^(dlx|dlq|dead-?letter(-?queue)?)$/i, "deadLetter"],
  [/^(max-?(retries|deliveries)|retry-?(limit|count))$/i, "deliveryLimit"],
  [/^priority$/i, "maxPriority"],
  [/^delay$/i, "delay"],
];

function* checkUnknownArgument(name: string, path: Path, candidates: string[]): Findings {
  const unprefixedName = name.replace(/^x[-_]/i, "");
  const message = `the broker accepts ${quoteName(name)} and ignores it`;
  const intendedField = MISTAKEN_ARGUMENTS.find(([pattern]) => pattern.test(unprefixedName))?.[1];
  const nearestKey = findNearestWord(unprefixedName, candidates);
  if (intendedField && !nearestKey)
    yield createFinding("argument-ignored", path, message, `Did you mean the field \`${intendedField}\`?`);
  if (!nearestKey) return;
  const fix =
    nearestKey === "queue-type" ? "Did you mean the field `type`?" : `Did you mean "x-${nearestKey}"?`;
  yield createFinding("argument-misspelt", path, message, fix);
}

/** Reports the queue arguments that the broker refuses or ignores. */
export function* checkQueueArguments({ queues, target: { version } }: RuleContext): Findings {
  const table = getSettingSpecs(version);
  const candidates = ["queue-type", ...[...table.keys()].filter((key) => table.get(key)?.argument)];
  for (const queue of queues) {
    for (const [name, value] of Object.entries(queue.arguments)) {
      const spec = name.startsWith("x-") ? table.get(name.slice(2)) : undefined;
      if (spec) yield* checkKnownArgument(queue, name.slice(2), value, spec);
      else yield* checkUnknownArgument(name, [...queue.origin.path, "arguments", name], candidates);
    }
    if ("x-dead-letter-routing-key" in queue.arguments && !("x-dead-letter-exchange" in queue.arguments)) {
      const message =
        "the broker refuses a dead-letter routing key without the argument x-dead-letter-exchange";
      yield createFinding(
        "argument-refused",
        getSettingPath(queue, "dead-letter-routing-key"),
        message,
        "Use `deadLetter`.",
      );
    }
  }
}
