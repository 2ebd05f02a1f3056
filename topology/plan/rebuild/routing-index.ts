import { getExchangeId, getObjectId, indexById } from "../../model/identity.ts";
import { type Exchange, filterByKind, type Policy, type Queue, type Table } from "../../model/objects.ts";
import type { Snapshot } from "../../model/snapshot.ts";
import { PolicyIndex } from "../../rabbitmq/effective-settings.ts";

/** Indexes the paths by which messages reach each queue and exchange of a snapshot. */
export class RoutingIndex {
  readonly snapshot: Snapshot;
  readonly version: string;
  private readonly policies;
  private readonly exchanges;
  private readonly bindingsTo;
  private readonly byAlternate;
  private readonly byDeadLetterExchange;
  /** By vhost, then by dead-letter routing key. */
  private readonly defaultExchangeSources = new Map<string, Map<unknown, Queue[]>>();

  constructor(snapshot: Snapshot) {
    const { objects, version } = snapshot;
    this.snapshot = snapshot;
    this.version = version;
    this.policies = new PolicyIndex(objects, version);
    this.exchanges = indexById(filterByKind(objects, "exchange"));
    this.bindingsTo = Map.groupBy(
      filterByKind(objects, "binding"),
      ({ destinationType, vhost, destination }) => JSON.stringify([destinationType, vhost, destination]),
    );
    this.byAlternate = Map.groupBy(this.exchanges.values(), (exchange) =>
      getExchangeId(exchange.vhost, this.policies.getAlternateExchange(exchange) ?? ""),
    );
    this.byDeadLetterExchange = Map.groupBy(filterByKind(objects, "queue"), (queue) => {
      const name = this.getSettings(queue)["dead-letter-exchange"];
      return typeof name === "string" && getExchangeId(queue.vhost, name);
    });
  }

  getSettings(queue: Queue): Table {
    return this.policies.getSettings(queue);
  }

  getOperatorPolicy(queue: Queue): Policy | undefined {
    return this.policies.getAppliedPolicy(queue, "operatorPolicy");
  }

  getSourceNames(destination: Queue | Exchange): string[] {
    return (this.bindingsTo.get(getObjectId(destination)) ?? []).map(({ source }) => source);
  }

  /** The declared exchanges that are bound to `destination`. Built-in exchanges are omitted. */
  getSourceExchanges(destination: Queue | Exchange): Exchange[] {
    return this.getSourceNames(destination).flatMap(
      (name) => this.exchanges.get(getExchangeId(destination.vhost, name)) ?? [],
    );
  }

  /** The queues whose dead letters can pass through one of `exchangeNames`, with any routing key. */
  findDeadLetterSources(vhost: string, exchangeNames: string[]): Queue[] {
    const upstream = new Set(exchangeNames.map((name) => getExchangeId(vhost, name)));
    for (const id of upstream) {
      for (const { source } of this.bindingsTo.get(id) ?? []) upstream.add(getExchangeId(vhost, source));
      for (const exchange of this.byAlternate.get(id) ?? []) upstream.add(getObjectId(exchange));
    }
    return [...upstream].flatMap((id) => this.byDeadLetterExchange.get(id) ?? []);
  }

  /** The other queues that can dead-letter to this one through the default exchange. One with no routing key can reach any. */
  findDefaultExchangeDeadLetterSources({ vhost, name }: Queue): Queue[] {
    const sourcesByKey = this.defaultExchangeSources.getOrInsertComputed(vhost, () =>
      Map.groupBy(
        this.byDeadLetterExchange.get(getExchangeId(vhost, "")) ?? [],
        (source) => this.getSettings(source)["dead-letter-routing-key"],
      ),
    );
    return [name, undefined]
      .flatMap((key) => sourcesByKey.get(key) ?? [])
      .filter((source) => source.name !== name);
  }
}
