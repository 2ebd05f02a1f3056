import { MATCHERS } from "../analysis/matchers.ts";
import { ExchangeRouter, type RoutingView } from "../analysis/router.ts";
import { getObjectId } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  type Exchange,
  filterByKind,
  getBuiltInExchange,
  type Parameter,
  type Policy,
  type Queue,
  type Table,
} from "../model/objects.ts";
import { getExactNames, PolicyIndex } from "../rabbitmq/effective-settings.ts";

import { VersionedMap } from "./versioned-map.ts";

export interface QueueState {
  queue: Queue;
  /** The effective settings, by policy key. */
  settings: Table;
}

export interface ObjectChanges {
  written?: readonly BrokerObject[];
  deleted?: readonly BrokerObject[];
}

const filterPolicies = (objects: readonly BrokerObject[]): Policy[] =>
  objects.filter((object): object is Policy => object.kind === "policy" || object.kind === "operatorPolicy");

const getName = ({ name }: { name: string }) => name;

/** Returns `objects` itself if nothing changes, so that consecutive states share it. */
function updateIndex<Object>(
  objects: ReadonlyMap<string, NoInfer<Object>>,
  written: Object[],
  deleted: Object[],
  getKey: (object: NoInfer<Object>) => string,
): ReadonlyMap<string, Object> {
  if (written.length + deleted.length === 0) return objects;
  const updated = new Map(objects);
  for (const object of deleted) updated.delete(getKey(object));
  for (const object of written) updated.set(getKey(object), object);
  return updated;
}

/** Deleting a queue or an exchange also deletes its bindings. */
export function updateBindings(
  bindingsFrom: ReadonlyMap<string, Binding[]>,
  written: Binding[],
  deleted: readonly BrokerObject[],
): ReadonlyMap<string, Binding[]> {
  const deletedNames = {
    queue: new Set(filterByKind(deleted, "queue").map(getName)),
    exchange: new Set(filterByKind(deleted, "exchange").map(getName)),
  };
  const deletedBindings = filterByKind(deleted, "binding");
  const deletedCount = deletedBindings.length + deletedNames.queue.size + deletedNames.exchange.size;
  if (written.length + deletedCount === 0) return bindingsFrom;
  const deletedIds = new Set(deletedBindings.map(getObjectId));
  const unboundNames = new Set(deletedBindings.map(({ destination }) => destination));
  const isRetained = (binding: Binding) =>
    !deletedNames.exchange.has(binding.source) &&
    !deletedNames[binding.destinationType].has(binding.destination) &&
    !(unboundNames.has(binding.destination) && deletedIds.has(getObjectId(binding)));
  const updated = new Map(bindingsFrom);
  if (deletedCount > 0)
    for (const [source, bindings] of bindingsFrom) updated.set(source, bindings.filter(isRetained));
  for (const [source, added] of Map.groupBy(written, ({ source }) => source))
    updated.set(source, (updated.get(source) ?? []).concat(added));
  return updated;
}

function areSettingsEqual(a: Table, b: Table): boolean {
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => a[key] === b[key]);
}

/** One vhost's objects between two steps. A state is immutable, and shares what did not change with the previous one. */
export class VhostState implements RoutingView {
  readonly vhost: string;
  readonly version: string;
  readonly queues: VersionedMap<QueueState>;
  readonly exchanges: ReadonlyMap<string, Exchange>;
  readonly bindingsFrom: ReadonlyMap<string, Binding[]>;
  readonly parameters: ReadonlyMap<string, Parameter>;
  readonly policyIndex: PolicyIndex;
  /** The queues that were declared, deleted or given other settings since the previous state. */
  readonly changedQueueNames: string[] = [];
  /** Whether a message that the previous state routes may be unroutable in this one. */
  readonly hasFewerRoutes: boolean;
  /** Shared by consecutive states that route alike. */
  readonly router: ExchangeRouter;
  private readonly policies: ReadonlyMap<string, Policy>;

  constructor(
    { vhost, version }: { vhost: string; version: string },
    { written = [], deleted = [] }: ObjectChanges,
    previous?: VhostState,
  ) {
    this.vhost = vhost;
    this.version = version;
    const [writtenPolicies, deletedPolicies] = [filterPolicies(written), filterPolicies(deleted)];
    this.policies = updateIndex(
      previous?.policies ?? new Map(),
      writtenPolicies,
      deletedPolicies,
      getObjectId,
    );
    this.policyIndex =
      this.policies === previous?.policies
        ? previous.policyIndex
        : new PolicyIndex([...this.policies.values()], version);
    this.exchanges = updateIndex(
      previous?.exchanges ?? new Map(),
      filterByKind(written, "exchange"),
      filterByKind(deleted, "exchange"),
      getName,
    );
    this.parameters = updateIndex(
      previous?.parameters ?? new Map(),
      filterByKind(written, "parameter"),
      filterByKind(deleted, "parameter"),
      getObjectId,
    );
    this.bindingsFrom = updateBindings(
      previous?.bindingsFrom ?? new Map(),
      filterByKind(written, "binding"),
      deleted,
    );
    const changedPolicies = previous
      ? [...writtenPolicies, ...deletedPolicies].flatMap((policy) => [
          policy,
          previous.policies.get(getObjectId(policy)) ?? policy,
        ])
      : [];
    this.queues = this.updateQueues(
      previous?.queues ?? new VersionedMap(),
      { written, deleted },
      changedPolicies,
    );
    this.hasFewerRoutes =
      deleted.some(({ kind }) => kind === "binding" || kind === "queue" || kind === "exchange") ||
      written.some((object) => object.kind === "exchange" && previous?.exchanges.has(object.name)) ||
      changedPolicies.some(({ applyTo }) => applyTo === "all" || applyTo === "exchanges");
    const routesAlike =
      previous &&
      !this.hasFewerRoutes &&
      this.bindingsFrom === previous.bindingsFrom &&
      this.exchanges === previous.exchanges &&
      this.queues.size === previous.queues.size;
    this.router = routesAlike ? previous.router : new ExchangeRouter(this);
  }

  /** Returns the next state. A state has at most one successor. */
  applyChanges(changes: ObjectChanges): VhostState {
    return new VhostState(this, changes, this);
  }

  findPolicy(name: string | undefined): Policy | undefined {
    if (name === undefined) return undefined;
    return this.policies.get(getObjectId({ kind: "policy", vhost: this.vhost, name } as Policy));
  }

  getExchange(name: string): Exchange | undefined {
    return this.exchanges.get(name) ?? getBuiltInExchange(this.vhost, name);
  }

  getAlternateExchange(name: string): string | undefined {
    const exchange = this.getExchange(name);
    return exchange && this.policyIndex.getAlternateExchange(exchange);
  }

  /** `name`, and the exchanges that it can route to through bindings and alternate exchanges. */
  listReachableExchanges(name: string): Set<string> {
    const names = new Set([name]);
    for (const source of names) {
      for (const { destinationType, destination } of this.bindingsFrom.get(source) ?? [])
        if (destinationType === "exchange") names.add(destination);
      names.add(this.getAlternateExchange(source) ?? source);
    }
    return names;
  }

  /** An exchange of a plugin's type may select any of its bindings, so it counts as a fanout exchange. */
  getRoutingType(name: string): string | undefined {
    const exchange = this.getExchange(name);
    if (!exchange) return undefined;
    const type = String(exchange.arguments["x-delayed-type"] ?? exchange.type);
    return MATCHERS.has(type) ? type : "fanout";
  }

  /** Computes settings only for the written queues and for those that `changedPolicies` can match. */
  private updateQueues(
    previous: VersionedMap<QueueState>,
    { written, deleted }: Required<ObjectChanges>,
    changedPolicies: Policy[],
  ): VersionedMap<QueueState> {
    const nameSets = [...new Set(changedPolicies)].map(getExactNames);
    const matchedNames = nameSets.includes(undefined)
      ? previous.keys()
      : nameSets.flatMap((names) => [...(names ?? [])]);
    const candidates = new Map<string, Queue>();
    for (const name of matchedNames) {
      const state = previous.get(name);
      if (state) candidates.set(name, state.queue);
    }
    for (const queue of filterByKind(written, "queue")) candidates.set(queue.name, queue);
    const entries = new Map<string, QueueState | undefined>();
    for (const [name, queue] of candidates) {
      const settings = this.policyIndex.getSettings(queue);
      const state = previous.get(name);
      if (state?.queue !== queue || !areSettingsEqual(state.settings, settings))
        entries.set(name, { queue, settings });
    }
    for (const { name } of filterByKind(deleted, "queue"))
      if (previous.has(name)) entries.set(name, undefined);
    for (const name of entries.keys()) this.changedQueueNames.push(name);
    return previous.withEntries(entries);
  }
}
