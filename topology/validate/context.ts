import type { Finding, Path } from "../../config/findings.ts";
import type { QueueConfig } from "../../config/queue.ts";
import type { VhostConfig } from "../../config/topology.ts";
import { NamePatternSet } from "../../util/name-patterns.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import { Router } from "../analysis/router.ts";
import type { VhostView } from "../analysis/vhost-view.ts";
import {
  BUILT_IN_EXCHANGES,
  type Declared,
  filterByKind,
  type Queue,
  type Table,
  type Target,
} from "../model/objects.ts";
import { RULES, type RuleName } from "./catalogue.ts";

export type Findings = Generator<Finding>;

export function createFinding(rule: RuleName, path: Path, message: string, fix: string): Finding {
  return { severity: RULES[rule][0], rule, path, message, fix };
}

export const MAX_LISTED_NAMES = 3;

/** Quotes the first names and counts the others. With `totalCount`, `names` needs to hold only the first. */
export function formatNameList(names: readonly string[], totalCount = names.length): string {
  const quoted = names.slice(0, MAX_LISTED_NAMES).map(quoteName);
  quoted.length = totalCount;
  return formatTruncatedList(quoted, MAX_LISTED_NAMES);
}

/** The queue field that sets each policy key. */
export const FIELD_OF_KEY: ReadonlyMap<string, keyof QueueConfig> = new Map([
  ["max-length", "maxLength"],
  ["max-length-bytes", "maxBytes"],
  ["overflow", "overflow"],
  ["message-ttl", "ttl"],
  ["expires", "expires"],
  ["dead-letter-exchange", "deadLetter"],
  ["dead-letter-routing-key", "deadLetter"],
  ["dead-letter-strategy", "deadLetter"],
  ["delivery-limit", "deliveryLimit"],
  ["delayed-retry-type", "delayedRetry"],
  ["delayed-retry-min", "delayedRetry"],
  ["delayed-retry-max", "delayedRetry"],
  ["consumer-timeout", "consumerTimeout"],
  ["max-priority", "maxPriority"],
  ["single-active-consumer", "singleActiveConsumer"],
  ["quorum-initial-group-size", "replicas"],
  ["initial-cluster-size", "replicas"],
  ["max-age", "maxAge"],
]);

/** Returns the config path that sets `key`, or the queue's path if a policy sets it. */
export function getSettingPath({ origin: { path, queue } }: Declared<Queue>, key: string): Path {
  if (queue?.arguments?.[`x-${key}`] !== undefined) return [...path, "arguments", `x-${key}`];
  const field = FIELD_OF_KEY.get(key);
  return field && queue?.[field] !== undefined ? [...path, field] : path;
}

/** Each suggestion scans every name, so a file with thousands of errors gets only this many. */
const MAX_SUGGESTIONS = 100;

/** A plugin creates it. */
export const EVENT_EXCHANGE = "amq.rabbitmq.event";
/** The broker creates these in the default vhost if its configuration enables them. */
const OPTIONAL_BROKER_EXCHANGES = [EVENT_EXCHANGE, "amq.rabbitmq.log"];

/** The vhost's exchanges to which a shovel binds a queue of its own. */
const listShovelSources = (view: VhostView): string[] =>
  filterByKind(view.objects, "parameter")
    .filter(({ component }) => component === "shovel")
    .map(({ value }) => (value as Table)["src-exchange"])
    .filter((name): name is string => typeof name === "string" && view.getRoutingType(name) !== undefined);

/** The exchanges that something outside the topology declares or binds to. */
function findExternalExchanges(view: VhostView, { external }: VhostConfig): Set<string> {
  const exchanges = new NamePatternSet([
    ...external.exchanges,
    ...listShovelSources(view),
    ...(view.name === "/" ? OPTIONAL_BROKER_EXCHANGES : []),
  ]);
  if (!external.exchanges.some((name) => name.includes("*"))) return exchanges;
  // Searches of the routing graph start from the set's entries, so each match in the graph must be one.
  const routedNames = [
    ...[...view.exchanges.keys(), ...BUILT_IN_EXCHANGES.keys()].flatMap((name) => [
      name,
      view.getAlternateExchange(name),
    ]),
    ...[...view.queues.values()].map((queue) => view.getDeadLetterTarget(queue)?.exchange),
  ];
  for (const name of routedNames) if (name && exchanges.has(name)) exchanges.add(name);
  return exchanges;
}

/** The input of the rules for one vhost. */
export class RuleContext {
  readonly router: Router;
  /** The queues that the user declared, without generated ones. */
  readonly queues: Declared<Queue>[];
  readonly external: { queue: Set<string>; exchange: Set<string> };
  private suggestionCount = 0;
  readonly view: VhostView;
  readonly config: VhostConfig;
  readonly target: Target;

  constructor(view: VhostView, config: VhostConfig, target: Target) {
    this.view = view;
    this.config = config;
    this.target = target;
    this.router = new Router(view);
    this.queues = [...view.queues.values()].filter(({ origin }) => !origin.generated);
    this.external = {
      queue: new NamePatternSet(config.external.queues),
      exchange: findExternalExchanges(view, config),
    };
  }

  hasObject(kind: "queue" | "exchange", name: string): boolean {
    if (this.external[kind].has(name)) return true;
    return kind === "queue" ? this.view.queues.has(name) : this.view.getRoutingType(name) !== undefined;
  }

  /** Returns the fix for a name for which `hasObject` is false. */
  suggestDeclaration(kind: "queue" | "exchange", name: string): string {
    const suggestion =
      this.suggestionCount++ < MAX_SUGGESTIONS && formatSuggestion(name, this.view[`${kind}s`].keys());
    return (
      suggestion ||
      `Declare it, or list it under \`external.${kind}s\` if another stack or an application does.`
    );
  }
}
