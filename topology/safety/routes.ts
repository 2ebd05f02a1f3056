// Determines where a queue's dead letters go in each state. The keys and headers of queued messages cannot be read
// without consuming them, so probes represent them: one message for each way in which they could be routed.
import { parseHeadersBinding, splitRoutingKey } from "../analysis/matchers.ts";
import { type ExchangeRouter, getHopPath, type Message } from "../analysis/router.ts";
import type { Binding } from "../model/objects.ts";
import type { Timeline } from "./timeline.ts";
import type { QueueState, VhostState } from "./vhost-state.ts";

export type DeathReason = "expired" | "maxlen";

export interface Route {
  /** The queues that can receive a message. */
  destinations: string[];
  /** The queues that a message reaches initially or finally, and whose path is missing in this state. */
  missedDestinations: string[];
  /** Whether a message can be dropped, or fall to an alternate exchange instead of reaching its queue. */
  isBroken: boolean;
}

interface Delivery {
  queueNames: string[];
  /** The fewest alternate exchanges on a path to a queue. Infinity if the message is dropped. */
  fallbackCount: number;
}

function deliverProbe(timeline: Timeline, state: VhostState, probe: Message): Delivery {
  const key = probe.exchange === "" ? timeline.resolveQueueName(state, probe.key) : probe.key;
  const { arrivals } = state.router.routeMessage({ ...probe, key });
  let fallbackCount = Infinity;
  for (const arrival of arrivals)
    fallbackCount = Math.min(
      fallbackCount,
      getHopPath(arrival).filter(({ by }) => by === "alternate").length,
    );
  return { queueNames: arrivals.map(({ name }) => name), fallbackCount };
}

/** A message that `binding` matches. A `#` becomes two words, so that a narrower pattern does not match it. */
export function createProbe(state: VhostState, binding: Binding): Message {
  const type = state.getRoutingType(binding.source);
  const key =
    type === "topic"
      ? splitRoutingKey(binding.key)
          .map((word) => (word === "#" ? "#.#" : word))
          .join(".")
      : binding.key;
  const headers = type === "headers" ? Object.fromEntries(parseHeadersBinding(binding).compared) : {};
  return { exchange: binding.source, key, headers };
}

/** One probe for each selective binding that a message published to `exchange` can reach, and one for the others. */
function listProbes(state: VhostState, exchange: string): Message[] {
  if (exchange === "") return [...state.queues.keys()].map((key) => ({ exchange, key, headers: {} }));
  const probes = new Map<string, Message>();
  for (const name of state.listReachableExchanges(exchange)) {
    const isFanout = state.getRoutingType(name) === "fanout";
    for (const binding of state.bindingsFrom.get(name) ?? []) {
      const { key, headers } = isFanout ? { key: "", headers: {} } : createProbe(state, binding);
      probes.set(JSON.stringify([key, headers]), { exchange, key, headers });
    }
  }
  return [...probes.values()];
}

export class RouteFinder {
  private readonly timeline: Timeline;
  private readonly routes = new Map<ExchangeRouter, Map<string, Route>>();
  private readonly bindingsToQueue = new Map<VhostState, Map<string | false, Binding[]>>();
  private readonly ignoresKeysByExchange = new Map<string, boolean>();

  constructor(timeline: Timeline) {
    this.timeline = timeline;
  }

  /** Undefined if `source` has no dead-letter exchange. Sources with the same route get the same object. */
  findDeadLetterRoute(
    state: VhostState,
    source: QueueState,
    reason: DeathReason = "expired",
  ): Route | undefined {
    const { "dead-letter-exchange": exchange, "dead-letter-routing-key": key } = source.settings;
    if (typeof exchange !== "string") return undefined;
    const keys = this.ignoresKeys(exchange)
      ? [""]
      : typeof key === "string"
        ? [key]
        : this.findQueuedKeys(source.queue.name, exchange);
    const routes = this.routes.getOrInsertComputed(state.router, () => new Map());
    return routes.getOrInsertComputed(JSON.stringify([exchange, reason, keys]), () => {
      const { initial, final } = this.timeline;
      const probes =
        keys?.map((key) => ({ exchange, key, headers: {} })) ??
        listProbes(exchange === "" || initial.getExchange(exchange) ? initial : final, exchange);
      const deathHeaders = { "x-first-death-reason": reason, "x-last-death-reason": reason };
      return this.routeProbes(
        state,
        probes.map((probe) => ({ ...probe, headers: { ...probe.headers, ...deathHeaders } })),
      );
    });
  }

  routeProbes(state: VhostState, probes: Message[]): Route {
    const { initial, final } = this.timeline;
    const destinations = new Set<string>();
    const missed = new Set<string>();
    for (const probe of probes) {
      const { queueNames, fallbackCount } = deliverProbe(this.timeline, state, probe);
      for (const name of queueNames) destinations.add(name);
      if (fallbackCount === 0) continue;
      for (const reference of state === initial ? [] : [initial, final]) {
        const expected = deliverProbe(this.timeline, reference, probe);
        if (expected.fallbackCount >= fallbackCount) continue;
        for (const name of new Set(expected.queueNames).difference(new Set(queueNames))) missed.add(name);
      }
    }
    return {
      destinations: [...destinations],
      missedDestinations: [...missed],
      isBroken: destinations.size === 0 || missed.size > 0,
    };
  }

  /** Whether `exchange` is a fanout exchange bound only to queues, so that all its sources can share one route. */
  private ignoresKeys(exchange: string): boolean {
    return this.ignoresKeysByExchange.getOrInsertComputed(exchange, () =>
      [this.timeline.initial, this.timeline.final].every(
        (state) =>
          exchange !== "" &&
          (state.getRoutingType(exchange) ?? "fanout") === "fanout" &&
          state.getAlternateExchange(exchange) === undefined &&
          (state.bindingsFrom.get(exchange) ?? []).every(
            ({ destinationType }) => destinationType === "queue",
          ),
      ),
    );
  }

  /** The routing keys that the messages of a queue can have, if its bindings determine them and `exchange` uses them. */
  private findQueuedKeys(queueName: string, exchange: string): string[] | undefined {
    const { initial, final } = this.timeline;
    const state = initial.queues.has(queueName) ? initial : final;
    const type =
      exchange === "" ? "direct" : (initial.getRoutingType(exchange) ?? final.getRoutingType(exchange));
    if (type !== "direct" && type !== "topic") return undefined;
    const bindings = this.listQueueBindings(state, queueName);
    const isLiteral = ({ source, key }: Binding) =>
      state.getRoutingType(source) === "direct" ||
      (state.getRoutingType(source) === "topic" && !/[#*]/.test(key));
    if (!bindings.every(isLiteral)) return undefined;
    const keys = bindings.map(({ key }) => key);
    // A message from the default exchange has the queue's name as its key.
    return exchange === "" ? keys : [queueName, ...keys];
  }

  listQueueBindings(state: VhostState, queueName: string): Binding[] {
    const index = this.bindingsToQueue.getOrInsertComputed(state, () =>
      Map.groupBy(
        [...state.bindingsFrom.values()].flat(),
        ({ destinationType, destination }) => destinationType === "queue" && destination,
      ),
    );
    return index.get(queueName) ?? [];
  }
}

export const isWorking = (route: Route | undefined): route is Route => route !== undefined && !route.isBroken;
