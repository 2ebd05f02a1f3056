import type { Binding, Queue, Table } from "../model/objects.ts";
import { MATCHERS, type Matcher } from "./matchers.ts";
import type { VhostView } from "./vhost-view.ts";

export interface Message {
  exchange: string;
  key: string;
  headers: Table;
}

export type DeathReason = "rejected" | "expired" | "maxlen" | "delivery_limit";

/** One step of a message's route, linked to the previous step by `from`. */
export interface Hop {
  kind: "exchange" | "queue";
  name: string;
  by: "publish" | "binding" | "name" | "alternate" | "dead-letter";
  binding?: Binding;
  /** The message as it arrives. */
  message: Message;
  from?: Hop;
}

export interface Routing {
  /** The last hop to each queue that gets the message. */
  arrivals: Hop[];
  /** Exchanges whose routing is unknown: plugin types, and those that the topology does not declare. */
  undecided: Hop[];
}

export function getHopPath(last: Hop): Hop[] {
  const path: Hop[] = [];
  for (let hop: Hop | undefined = last; hop; hop = hop.from) path.push(hop);
  return path.reverse();
}

/** The `CC` and `BCC` headers give a message further routing keys. */
function listRoutingKeys({ key, headers: { CC, BCC } }: Message): string[] {
  const copies = [CC, BCC].flatMap((list) => (Array.isArray(list) ? list : []));
  return [key, ...copies.filter((copy) => typeof copy === "string")];
}

/** What routing through exchanges depends on. */
export interface RoutingView {
  queues: { has(name: string): boolean };
  bindingsFrom: ReadonlyMap<string, Binding[]>;
  getAlternateExchange(name: string): string | undefined;
  getRoutingType(name: string): string | undefined;
}

/** Routes messages through exchanges, as a broker holding this vhost would. */
export class ExchangeRouter<View extends RoutingView = RoutingView> {
  private readonly matchers = new Map<string, Matcher | undefined>();
  readonly view: View;
  private readonly bindingsFrom: ReadonlyMap<string, Binding[]>;

  constructor(view: View, bindingsFrom: ReadonlyMap<string, Binding[]> = view.bindingsFrom) {
    this.view = view;
    this.bindingsFrom = bindingsFrom;
  }

  /** Routes a published message or, with `from`, one that the queue of that hop dead-letters. */
  routeMessage(message: Message, from?: Hop): Routing {
    const start: Hop = {
      kind: "exchange",
      name: message.exchange,
      by: from ? "dead-letter" : "publish",
      message,
      from,
    };
    const keys = listRoutingKeys(message);
    if (message.exchange === "") {
      const names = [...new Set(keys)].filter((name) => this.view.queues.has(name));
      return {
        arrivals: names.map((name) => ({ kind: "queue", name, by: "name", message, from: start })),
        undecided: [],
      };
    }
    const reached = { exchange: new Map([[start.name, start]]), queue: new Map<string, Hop>() };
    const undecided: Hop[] = [];
    const addHop = (hop: Hop) => reached[hop.kind].has(hop.name) || reached[hop.kind].set(hop.name, hop);
    for (const hop of reached.exchange.values()) {
      const matched = this.getMatcher(hop.name)?.(keys, message.headers);
      if (!matched) undecided.push(hop);
      for (const binding of matched ?? []) {
        addHop({
          kind: binding.destinationType,
          name: binding.destination,
          by: "binding",
          binding,
          message,
          from: hop,
        });
      }
      // The alternate exchange is not used if any binding matches, even one that leads to no queue.
      const alternate = matched?.length === 0 ? this.view.getAlternateExchange(hop.name) : undefined;
      if (alternate) addHop({ kind: "exchange", name: alternate, by: "alternate", message, from: hop });
    }
    return { arrivals: [...reached.queue.values()], undecided };
  }

  private getMatcher(exchange: string): Matcher | undefined {
    return this.matchers.getOrInsertComputed(exchange, () =>
      MATCHERS.get(this.view.getRoutingType(exchange) ?? "")?.(this.bindingsFrom.get(exchange) ?? []),
    );
  }
}

/** Also follows messages that queues dead-letter. */
export class Router extends ExchangeRouter<VhostView> {
  /** Returns the message as `queue` dead-letters it, or undefined if `queue` has no dead-letter exchange. */
  toDeadLetter(queue: Queue, { exchange, key, headers }: Message, reason: DeathReason): Message | undefined {
    const target = this.view.getDeadLetterTarget(queue);
    if (!target) return undefined;
    const { CC, BCC, ...rest } = headers;
    const deathHeaders = {
      "x-first-death-reason": reason,
      "x-first-death-queue": queue.name,
      "x-first-death-exchange": exchange,
      ...(target.key === undefined ? headers : rest),
      "x-last-death-reason": reason,
      "x-last-death-queue": queue.name,
      "x-last-death-exchange": exchange,
    };
    return { exchange: target.exchange, key: target.key ?? key, headers: deathHeaders };
  }

  /** Routes the dead letter that the queue of `arrival` emits for `reason`. */
  routeDeadLetter(arrival: Hop, reason: DeathReason): Routing | undefined {
    const queue = this.view.queues.get(arrival.name);
    const message = queue && this.toDeadLetter(queue, arrival.message, reason);
    return message && this.routeMessage(message, arrival);
  }

  /** Like `routeMessage`, but continues through generated wait queues. */
  routeToConsumers(message: Message): Routing {
    return this.followWaitQueues(this.routeMessage(message));
  }

  followWaitQueues({ arrivals, undecided }: Routing): Routing {
    const reached = new Map(arrivals.map((hop) => [hop.name, hop]));
    const result: Routing = { arrivals: [], undecided: [...undecided] };
    for (const hop of reached.values()) {
      const isWaitQueue = this.view.queues.get(hop.name)?.origin.generated === "wait";
      const nextRouting = isWaitQueue ? this.routeDeadLetter(hop, "expired") : undefined;
      if (!nextRouting) result.arrivals.push(hop);
      for (const next of nextRouting?.arrivals ?? [])
        if (!reached.has(next.name)) reached.set(next.name, next);
      result.undecided.push(...(nextRouting?.undecided ?? []));
    }
    return result;
  }
}
