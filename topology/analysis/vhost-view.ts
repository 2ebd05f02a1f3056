import { getVhostName } from "../model/identity.ts";
import {
  type Binding,
  BUILT_IN_EXCHANGES,
  type Declared,
  type Exchange,
  filterByKind,
  getBuiltInExchange,
  type Model,
  type Policy,
  type Queue,
  type Table,
} from "../model/objects.ts";
import { combineSettings, PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { parseExactPattern } from "../rabbitmq/patterns.ts";

type Subject = Queue | Exchange;

const indexByName = <Object extends { name: string }>(objects: Object[]) =>
  new Map(objects.map((object) => [object.name, object]));

/** One vhost of a model, indexed for rules, routing and drawing. */
export class VhostView {
  readonly queues: Map<string, Declared<Queue>>;
  readonly exchanges: Map<string, Declared<Exchange>>;
  readonly bindings: Declared<Binding>[];
  readonly bindingsFrom: Map<string, Declared<Binding>[]>;
  readonly bindingsToQueue: Map<string, Declared<Binding>[]>;
  /** Excludes the generated policies, which include these definitions. */
  readonly policies: PolicyIndex<Declared>;
  private readonly generated = { queue: new Map<string, Policy>(), exchange: new Map<string, Policy>() };
  private readonly settingsByQueue = new Map<Queue, Table>();
  readonly name: string;
  readonly objects: Declared[];
  readonly version: string;

  constructor(name: string, objects: Declared[], version: string) {
    this.name = name;
    this.objects = objects;
    this.version = version;
    this.queues = indexByName(filterByKind(objects, "queue"));
    this.exchanges = indexByName(filterByKind(objects, "exchange"));
    this.bindings = filterByKind(objects, "binding");
    this.bindingsFrom = Map.groupBy(this.bindings, ({ source }) => source);
    this.bindingsToQueue = Map.groupBy(
      this.bindings.filter(({ destinationType }) => destinationType === "queue"),
      ({ destination }) => destination,
    );
    this.policies = new PolicyIndex(
      objects.filter(({ origin }) => origin.generated !== "settings"),
      version,
    );
    const generatedPolicies = filterByKind(objects, "policy").filter(
      ({ origin }) => origin.generated === "settings",
    );
    for (const policy of generatedPolicies.sort((a, b) => a.priority - b.priority)) {
      const subjects = this.generated[policy.applyTo === "exchanges" ? "exchange" : "queue"];
      for (const name of parseExactPattern(policy.pattern) ?? []) subjects.set(name, policy);
    }
  }

  /** Returns the definition of the policy that applies to `subject`. */
  getPolicyDefinition(subject: Subject): Table {
    return (
      (this.generated[subject.kind].get(subject.name) ?? this.policies.getAppliedPolicy(subject))
        ?.definition ?? {}
    );
  }

  /** Returns the effective settings of `queue`, by policy key. */
  getSettings(queue: Queue): Table {
    return this.settingsByQueue.getOrInsertComputed(queue, () => {
      const operator = this.policies.getAppliedPolicy(queue, "operatorPolicy")?.definition ?? {};
      return combineSettings(queue, this.getPolicyDefinition(queue), operator, this.version);
    });
  }

  /** Returns the dead-letter exchange and routing key. Without `key`, messages keep their own. */
  getDeadLetterTarget(queue: Queue): { exchange: string; key?: string } | undefined {
    const { "dead-letter-exchange": exchange, "dead-letter-routing-key": key } = this.getSettings(queue);
    if (typeof exchange !== "string") return undefined;
    return { exchange, key: typeof key === "string" ? key : undefined };
  }

  getAlternateExchange(name: string): string | undefined {
    const exchange = this.exchanges.get(name) ?? getBuiltInExchange(this.name, name);
    const alternate =
      exchange?.arguments["alternate-exchange"] ??
      (exchange && this.getPolicyDefinition(exchange)["alternate-exchange"]);
    return typeof alternate === "string" ? alternate : undefined;
  }

  /** The type by which an exchange routes; undefined if the topology has no such exchange. */
  getRoutingType(name: string): string | undefined {
    const exchange = this.exchanges.get(name);
    if (exchange?.type === "x-delayed-message") return String(exchange.arguments["x-delayed-type"]);
    return exchange?.type ?? BUILT_IN_EXCHANGES.get(name);
  }
}

export function createVhostViews(
  { objects }: Pick<Model, "objects">,
  version: string,
): Map<string, VhostView> {
  const groups = Map.groupBy(objects, getVhostName);
  return new Map(
    filterByKind(objects, "vhost").map(({ name }) => [
      name,
      new VhostView(name, groups.get(name) ?? [], version),
    ]),
  );
}
