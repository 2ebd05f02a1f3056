import { groupByEach } from "../../util/collections.ts";
import {
  type BrokerObject,
  type Exchange,
  filterByKind,
  type Policy,
  type Queue,
  type Table,
} from "../model/objects.ts";
import { getCapabilities } from "./capabilities.ts";
import { compilePattern, parseExactPattern } from "./patterns.ts";
import { isPolicyKeySupported } from "./setting-keys.ts";

const SCOPE_OF_TYPE = { classic: "classic_queues", quorum: "quorum_queues", stream: "streams" } as const;

/** Where an argument and a policy both set one of these, the lower applies. */
const LOWER_WINS = new Set([
  "max-length",
  "max-length-bytes",
  "message-ttl",
  "expires",
  "delivery-limit",
  "consumer-timeout",
  "delayed-retry-min",
  "delayed-retry-max",
]);

/** Where an argument and a policy both set one of these, the policy applies. */
const POLICY_WINS = { classic: [], quorum: ["overflow", "delayed-retry-type"], stream: ["max-length-bytes"] };

function isInScope({ applyTo }: Policy, subject: Queue | Exchange): boolean {
  if (applyTo === "all") return true;
  if (subject.kind === "exchange") return applyTo === "exchanges";
  return applyTo === "queues" || applyTo === SCOPE_OF_TYPE[subject.type];
}

function mergeSettings(base: Table, overrides: Table): Table {
  const merged = { ...base, ...overrides };
  for (const key of Object.keys(overrides)) {
    if (base[key] === undefined || !LOWER_WINS.has(key)) continue;
    // A negative delivery limit means unlimited, so any other value overrides it.
    const limits = [base[key], overrides[key]].filter(
      (value): value is number => typeof value === "number" && value >= 0,
    );
    if (limits.length > 0) merged[key] = Math.min(...limits);
  }
  return merged;
}

/** Returns the effective settings of `queue` under `policy` and `operatorPolicy`, by policy key (`max-length`). */
export function combineSettings(queue: Queue, policy: Table, operatorPolicy: Table, version: string): Table {
  const fromPolicies = mergeSettings(policy, operatorPolicy);
  // An operator policy can only raise this minimum, whereas an argument can only lower it.
  const minDelayKey = "delayed-retry-min";
  if (minDelayKey in policy && minDelayKey in operatorPolicy)
    fromPolicies[minDelayKey] = Math.max(Number(policy[minDelayKey]), Number(operatorPolicy[minDelayKey]));
  const fromArguments: Table = {};
  for (const [key, value] of Object.entries(queue.arguments))
    if (key.startsWith("x-") && key !== "x-__proto__") fromArguments[key.slice(2)] = value;
  const settings = mergeSettings(fromPolicies, fromArguments);
  for (const key of POLICY_WINS[queue.type])
    if (fromPolicies[key] !== undefined) settings[key] = fromPolicies[key];
  if (queue.type === "quorum" && getCapabilities(version).defaultDeliveryLimit)
    settings["delivery-limit"] ??= 20;
  return settings;
}

const exactNamesByPolicy = new WeakMap<Policy, ReadonlySet<string> | undefined>();

/** The names that the pattern of `policy` lists, if it is exact. Cached, because a plan indexes each policy many times. */
export const getExactNames = (policy: Policy): ReadonlySet<string> | undefined =>
  exactNamesByPolicy.getOrInsertComputed(policy, ({ pattern }) => {
    const names = parseExactPattern(pattern);
    return names && new Set(names);
  });

/**
 * Returns a lookup of the policies that match a name, in order. Exact patterns are indexed, since each queue may
 * have one.
 */
function indexByPattern<Item extends Policy>(policies: Item[]): (name: string) => Item[] {
  const entries = policies.map((policy, rank) => ({
    policy,
    rank,
    names: getExactNames(policy),
  }));
  const byName = groupByEach(entries, ({ names }) => names ?? []);
  const regexEntries = entries
    .filter(({ names }) => !names)
    .map((entry) => ({ ...entry, matches: compilePattern(entry.policy.pattern) }));
  return (name) => {
    const exact = byName.get(name) ?? [];
    const matching =
      regexEntries.length === 0
        ? exact
        : [...exact, ...regexEntries.filter(({ matches }) => matches?.(name))].sort(
            (a, b) => a.rank - b.rank,
          );
    return matching.map(({ policy }) => policy);
  };
}

/** Resolves which policy applies to an object, as a broker of `version` with `objects` would. */
export class PolicyIndex<Object extends BrokerObject = BrokerObject> {
  private readonly byVhost;
  private readonly version: string;
  private readonly unsupportedKeys = {
    classic: new Map<Policy, string[]>(),
    quorum: new Map<Policy, string[]>(),
    stream: new Map<Policy, string[]>(),
  };

  constructor(objects: readonly Object[], version: string) {
    this.version = version;
    const policies = [...filterByKind(objects, "policy"), ...filterByKind(objects, "operatorPolicy")].sort(
      (a, b) => b.priority - a.priority,
    );
    this.byVhost = new Map(
      [...Map.groupBy(policies, ({ vhost }) => vhost)].map(([vhost, vhostPolicies]) => [
        vhost,
        indexByPattern(vhostPolicies),
      ]),
    );
  }

  /**
   * Returns the policies whose pattern and scope match, highest priority first, including those that `subject`
   * skips.
   */
  findMatchingPolicies(subject: Queue | Exchange, kind: Policy["kind"] = "policy"): (Object & Policy)[] {
    const matching = this.byVhost.get(subject.vhost)?.(subject.name) ?? [];
    return matching.filter((policy) => policy.kind === kind && isInScope(policy, subject));
  }

  /** The keys that make this queue skip the whole policy. */
  findUnsupportedKeys(policy: Policy, queue: Queue): string[] {
    return this.unsupportedKeys[queue.type].getOrInsertComputed(policy, () =>
      Object.keys(policy.definition).filter((key) => !isPolicyKeySupported(key, queue.type, this.version)),
    );
  }

  getAppliedPolicy(
    subject: Queue | Exchange,
    kind: Policy["kind"] = "policy",
  ): (Object & Policy) | undefined {
    return this.findMatchingPolicies(subject, kind).find((policy) => this.isApplicable(policy, subject));
  }

  private isApplicable(policy: Policy, subject: Queue | Exchange): boolean {
    return (
      isInScope(policy, subject) &&
      (subject.kind === "exchange" || this.findUnsupportedKeys(policy, subject).length === 0)
    );
  }

  /** Returns the effective settings of `queue` from its arguments, policy and operator policy, by policy key. */
  getSettings(queue: Queue): Table {
    const matching = this.byVhost.get(queue.vhost)?.(queue.name) ?? [];
    const getDefinition = (kind: Policy["kind"]) =>
      matching.find((policy) => policy.kind === kind && this.isApplicable(policy, queue))?.definition ?? {};
    return combineSettings(queue, getDefinition("policy"), getDefinition("operatorPolicy"), this.version);
  }

  getAlternateExchange(exchange: Exchange): string | undefined {
    const name =
      exchange.arguments["alternate-exchange"] ??
      this.getAppliedPolicy(exchange)?.definition["alternate-exchange"];
    return typeof name === "string" ? name : undefined;
  }
}
