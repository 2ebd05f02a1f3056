import type { Path } from "../../config/findings.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import {
  BUILT_IN_EXCHANGES,
  type Declared,
  type Exchange,
  filterByKind,
  type Policy,
  type Queue,
} from "../model/objects.ts";
import { compilePattern } from "../rabbitmq/patterns.ts";
import { getSettingSpecs, isPolicyKeySupported } from "../rabbitmq/setting-keys.ts";
import type { RuleName } from "./catalogue.ts";
import {
  createFinding,
  FIELD_OF_KEY,
  type Findings,
  formatNameList,
  getSettingPath,
  type RuleContext,
} from "./context.ts";
import { checkPolicyDefinition } from "./policy-definitions.ts";

type Subject = Declared<Queue> | Declared<Exchange>;
type DeclaredPolicy = Declared<Policy>;

const PROTECTIVE_KEY = /^(max-length|max-age|overflow|dead-letter-exchange)/;

/** Groups the objects that one policy error affects, so that it is reported once. */
class FindingAggregator {
  private readonly entries = new Map<
    string,
    { rule: RuleName; path: Path; text: string; fix: string; names: string[] }
  >();

  /** The finding's message is the list of object names, followed by `text`. */
  addSubject(rule: RuleName, path: Path, { name }: Subject, text: string, fix: string): void {
    const id = JSON.stringify([rule, path, text]);
    const entry = this.entries.get(id) ?? { rule, path, text, fix, names: [] };
    entry.names.push(name);
    this.entries.set(id, entry);
  }

  *listFindings(): Findings {
    for (const { rule, path, text, fix, names } of this.entries.values())
      yield createFinding(rule, path, `${formatNameList(names)} ${text}`, fix);
  }
}

/** Returns the keys of the policy's definition that have an effect on `subject`. */
function listEffectiveKeys({ definition }: Policy, subject: Subject, version: string): string[] {
  return Object.keys(definition).filter((key) => {
    const spec = getSettingSpecs(version).get(key);
    if (spec?.plugin) return true;
    if (subject.kind === "exchange") return key === "alternate-exchange";
    const isIgnored = key === "alternate-exchange" || (spec?.obsolete && !key.startsWith("ha-"));
    return !isIgnored && isPolicyKeySupported(key, subject.type, version);
  });
}

function resolvePolicyPrecedence(
  { view }: RuleContext,
  subject: Subject,
  matching: DeclaredPolicy[],
  aggregator: FindingAggregator,
): DeclaredPolicy | undefined {
  let winner: DeclaredPolicy | undefined;
  for (const policy of matching) {
    const { path } = policy.origin;
    const keys = listEffectiveKeys(policy, subject, view.version);
    const unsupportedKeys =
      subject.kind === "queue" ? view.policies.findUnsupportedKeys(policy, subject) : [];
    if (unsupportedKeys.length > 0 && subject.kind === "queue") {
      if (winner && winner.priority > policy.priority) continue;
      const lost = keys.filter(
        (key) => PROTECTIVE_KEY.test(key) && view.getSettings(subject)[key] === undefined,
      );
      const without = lost.length > 0 ? `, and lose ${lost.join(", ")}` : "";
      const text = `would skip this whole policy${without}, because a ${subject.type} queue does not support ${unsupportedKeys.join(", ")}`;
      const fix = "Remove the key, or write one policy for each queue type with `applyTo`.";
      aggregator.addSubject(
        lost.length > 0 ? "policy-skipped" : "policy-not-applied",
        [...path, "definition", unsupportedKeys[0] as string],
        subject,
        text,
        fix,
      );
    } else if (!winner) {
      winner = policy;
    } else if (winner.priority === policy.priority) {
      const serializeEffectiveSettings = (candidate: Policy) =>
        toCanonicalJson(
          Object.fromEntries(
            listEffectiveKeys(candidate, subject, view.version).map((key) => [
              key,
              candidate.definition[key],
            ]),
          ),
        );
      if (serializeEffectiveSettings(winner) === serializeEffectiveSettings(policy)) continue;
      const text = `would get either this policy or ${quoteName(winner.name)}: both have priority ${policy.priority}, and the broker picks one arbitrarily`;
      aggregator.addSubject("policy-equal-priority", path, subject, text, "Give them different priorities.");
    } else {
      const { definition, name } = winner;
      const missing = keys.filter((key) => !(key in definition));
      if (missing.length === 0) continue;
      const text = `would not get ${missing.join(", ")}: ${quoteName(name)} has a higher priority, and policies are not merged`;
      aggregator.addSubject(
        "policy-shadowed",
        path,
        subject,
        text,
        `Repeat these keys in ${quoteName(name)}, or narrow a pattern.`,
      );
    }
  }
  return winner;
}

/** Reports the settings for which `queue` and `policy` have different values. */
function* checkQueueConflicts(
  { view }: RuleContext,
  queue: Declared<Queue>,
  policy: DeclaredPolicy,
): Findings {
  const settings = view.getSettings(queue);
  const isOperator = policy.kind === "operatorPolicy";
  for (const [key, value] of Object.entries(policy.definition)) {
    const field = FIELD_OF_KEY.get(key);
    const byField =
      field && queue.origin.queue?.[field] !== undefined ? view.getPolicyDefinition(queue)[key] : undefined;
    const ownValue = queue.arguments[`x-${key}`] ?? byField;
    if (ownValue === undefined || ownValue === value || !getSettingSpecs(view.version).get(key)?.argument)
      continue;
    const path = getSettingPath(queue, key);
    const policyValue = `${isOperator ? "operator policy" : "policy"} ${quoteName(policy.name)}, which sets ${key} to ${JSON.stringify(value)}`;
    if (settings[key] === value) {
      yield createFinding(
        "argument-overridden",
        path,
        `${JSON.stringify(ownValue)} is overridden by the ${policyValue}`,
        "Set it in one place.",
      );
    } else if (!isOperator && settings[key] === ownValue) {
      yield createFinding(
        "policy-overridden",
        path,
        `${JSON.stringify(ownValue)} overrides the ${policyValue}`,
        "Set it in one place.",
      );
    }
  }
}

function* checkExchangeConflict(
  exchange: Declared<Exchange>,
  { name, definition }: DeclaredPolicy,
): Findings {
  const [ownValue, policyValue] = [
    exchange.arguments["alternate-exchange"],
    definition["alternate-exchange"],
  ];
  if (ownValue === undefined || policyValue === undefined || ownValue === policyValue) return;
  const message = `${JSON.stringify(ownValue)} overrides the policy ${quoteName(name)}, which sets alternate-exchange to ${JSON.stringify(policyValue)}`;
  yield createFinding(
    "policy-overridden",
    [...exchange.origin.path, "alternate"],
    message,
    "Set it in one place.",
  );
}

function* checkPolicyCoverage(
  context: RuleContext,
  policy: DeclaredPolicy,
  matched: Subject[],
  winsSomewhere: boolean,
  isReported: boolean,
): Findings {
  const { pattern, origin, applyTo } = policy;
  const matches = compilePattern(pattern);
  if (!matches) return;
  const path = [...origin.path, "pattern"];
  if (matched.length === 0) {
    const { queue, exchange } = context.external;
    const forExchanges = applyTo === "all" || applyTo === "exchanges";
    const otherNames = [
      ...(applyTo === "exchanges" ? [] : queue),
      ...(forExchanges ? [...exchange, ...BUILT_IN_EXCHANGES.keys()] : []),
    ];
    const matchesAnything = matches("") && matches("\0");
    if (matchesAnything || otherNames.some(matches)) return;
    yield createFinding(
      "policy-unused",
      path,
      `matches no ${applyTo === "all" ? "queue or exchange" : applyTo.replace("_", " ")} in the topology`,
      "Correct it, or silence this if it is meant for what clients declare.",
    );
    return;
  }
  if (!winsSomewhere && !isReported) {
    const message = `never applies: another policy wins on ${formatNameList(matched.map(({ name }) => name))}`;
    yield createFinding("policy-shadowed", origin.path, message, "Raise its priority, or remove it.");
  }
  if (!/^[\p{L}\p{N}]/u.test(pattern) || /[$|]/.test(pattern)) return;
  const fromStart = compilePattern(`^${pattern}`);
  const unanchoredMatches = matched.filter(({ name }) => !fromStart?.(name)).map(({ name }) => name);
  if (unanchoredMatches.length === 0) return;
  yield createFinding(
    "policy-unanchored",
    path,
    `is not anchored, so it also matches ${formatNameList(unanchoredMatches)}`,
    "Start it with ^, or with .* if this is meant.",
  );
}

export function* checkPolicies(context: RuleContext): Findings {
  const { view, target } = context;
  for (const kind of ["policy", "operatorPolicy"] as const) {
    const policies = filterByKind(view.objects, kind).filter(({ origin }) => !origin.generated);
    if (policies.length === 0) continue;
    const matched = new Map<Policy, Subject[]>(policies.map((policy) => [policy, []]));
    const winners = new Set<Policy>();
    const aggregator = new FindingAggregator();
    for (const subject of [...view.queues.values(), ...view.exchanges.values()]) {
      const matching = view.policies
        .findMatchingPolicies(subject, kind)
        .filter(({ origin }) => !origin.generated);
      for (const policy of matching) matched.get(policy)?.push(subject);
      const winner = subject.origin.generated
        ? view.policies.getAppliedPolicy(subject, kind)
        : resolvePolicyPrecedence(context, subject, matching, aggregator);
      if (winner) winners.add(winner);
      if (!winner || subject.origin.generated) continue;
      yield* subject.kind === "queue"
        ? checkQueueConflicts(context, subject, winner)
        : checkExchangeConflict(subject, winner);
    }
    const aggregated = [...aggregator.listFindings()];
    const reported = new Set(aggregated.map(({ path }) => path[3]));
    yield* aggregated;
    for (const policy of policies) {
      yield* checkPolicyDefinition(policy, target);
      const subjects = matched.get(policy) ?? [];
      const userSubjects = subjects.filter(({ origin }) => !origin.generated);
      if (userSubjects.length > 0 || subjects.length === 0)
        yield* checkPolicyCoverage(
          context,
          policy,
          userSubjects,
          winners.has(policy),
          reported.has(policy.name),
        );
    }
  }
}
