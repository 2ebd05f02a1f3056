import { toCanonicalJson } from "../../util/hash.ts";
import { type DeathReason, type Message, Router } from "../analysis/router.ts";
import { type Binding, BUILT_IN_EXCHANGES, type Queue } from "../model/objects.ts";
import type { RuleContext } from "./context.ts";
import { type ExchangeEdge, findUpstreamExchanges, isDestinationQueue } from "./reachability.ts";

/**
 * Queues with equivalent bindings, which receive the same messages. Rules visit each set once, not once per source
 * queue.
 */
export type DestinationSet = ReadonlySet<string>;

/** A placeholder routing key. Only a binding that matches every key matches it. */
export const ANY_KEY = "\0";

/** Routes dead letters, using the routing keys of each source queue's bindings. */
export class DeadLetterRoutes {
  /** Holds one representative binding for each destination set. */
  private readonly router: Router;
  private readonly destinationSets = new Map<Binding | undefined, DestinationSet>();
  private readonly routeCache = new Map<
    string,
    { destinationSets: DestinationSet[]; isUndecided: boolean }
  >();
  /** The exchanges whose routing, later dead-lettering included, depends on the routing key. */
  private readonly keyDependentExchanges: Set<string>;
  private readonly headerDependentExchanges: Set<string>;
  private readonly undecidableExchanges: Set<string>;
  private readonly context: RuleContext;

  constructor(context: RuleContext) {
    this.context = context;
    const { view, external } = context;
    const getSignificantKey = ({ source, key }: Binding) => {
      const type = view.getRoutingType(source);
      return type === "direct" || (type === "topic" && key !== "#") ? key : undefined;
    };
    const toQueues = view.bindings.filter(({ destinationType }) => destinationType === "queue");
    const routerBindings: Binding[] = view.bindings.filter(
      ({ destinationType }) => destinationType === "exchange",
    );
    const equivalentBindings = Map.groupBy(toQueues, (binding) =>
      toCanonicalJson([binding.source, getSignificantKey(binding), binding.arguments]),
    );
    for (const [id, bindings] of equivalentBindings) {
      const representative = { ...(bindings[0] as Binding), destination: id };
      routerBindings.push(representative);
      this.destinationSets.set(representative, new Set(bindings.map(({ destination }) => destination)));
    }
    this.router = new Router(
      view,
      Map.groupBy(routerBindings, ({ source }) => source),
    );

    const keyPreservingEdges = toQueues.flatMap(({ source, destination }): ExchangeEdge[] => {
      const queue = view.queues.get(destination);
      const target = queue && view.getDeadLetterTarget(queue);
      return target && target.key === undefined ? [[source, target.exchange]] : [];
    });
    const keyed = view.bindings
      .filter((binding) => getSignificantKey(binding) !== undefined)
      .map(({ source }) => source);
    this.keyDependentExchanges = findUpstreamExchanges(view, ["", ...keyed], keyPreservingEdges);
    const headers = [...view.exchanges.keys(), ...BUILT_IN_EXCHANGES.keys()].filter(
      (name) => view.getRoutingType(name) === "headers",
    );
    this.headerDependentExchanges = findUpstreamExchanges(view, headers);
    this.undecidableExchanges = findUpstreamExchanges(view, [...headers, ...external.exchange]);
  }

  /** Returns the literal keys of the queue's bindings, or its name if only the default exchange routes to it. */
  listInboundKeys({ name }: Queue): string[] {
    const { view } = this.context;
    const keys = view.bindingsToQueue.get(name)?.flatMap(({ source, key }) => {
      const type = view.getRoutingType(source);
      return type === "direct" || (type === "topic" && !/[*#]/.test(key)) ? key : [];
    });
    return [...new Set(keys ?? [name])];
  }

  /** Whether a message's original routing key determines where `queue` dead-letters it. */
  dependsOnKey(queue: Queue): boolean {
    const target = this.context.view.getDeadLetterTarget(queue);
    return (
      target !== undefined && target.key === undefined && this.keyDependentExchanges.has(target.exchange)
    );
  }

  /** Returns the dead letter's routing key, or `ANY_KEY` if routing does not depend on it. */
  getOutboundKey(queue: Queue, inboundKey: string): string {
    return this.dependsOnKey(queue)
      ? inboundKey
      : (this.context.view.getDeadLetterTarget(queue)?.key ?? ANY_KEY);
  }

  routeDeadLetter(queue: Queue, inboundKey: string, reason: DeathReason) {
    const { context, router } = this;
    const exchange = context.view.getDeadLetterTarget(queue)?.exchange;
    if (exchange === undefined) return { destinationSets: [], isUndecided: false };
    const key = this.getOutboundKey(queue, inboundKey);
    const headersCacheKey = this.headerDependentExchanges.has(exchange) ? `${queue.name}\n${reason}` : "";
    return this.routeCache.getOrInsertComputed(`${exchange}\n${key}\n${headersCacheKey}`, () => {
      const message = router.toDeadLetter(queue, { exchange: "", key, headers: {} }, reason) as Message;
      const { arrivals, undecided } = router.routeMessage(message);
      return {
        destinationSets: arrivals.map(
          ({ binding, name }) => this.destinationSets.get(binding) ?? new Set([name]),
        ),
        isUndecided: undecided.some(({ name }) => context.hasObject("exchange", name)),
      };
    });
  }

  /** Whether a message that `queue` dead-letters reaches a queue, or an exchange whose routing is unknown. */
  reachesQueue(queue: Queue, key: string): boolean {
    const { destinationSets, isUndecided } = this.routeDeadLetter(queue, key, "rejected");
    for (const destinations of destinationSets)
      for (const name of destinations) if (isDestinationQueue(this.context, name)) return true;
    return isUndecided;
  }

  /** Whether routing from `exchange` depends on headers or on an external exchange. */
  isUndecidable(exchange: string): boolean {
    return this.undecidableExchanges.has(exchange);
  }
}
