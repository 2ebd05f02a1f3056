import type { VhostView } from "../analysis/vhost-view.ts";
import { BUILT_IN_EXCHANGES } from "../model/objects.ts";
import type { RuleContext } from "./context.ts";

/** The generated `unroutable` queue is a bounded sample, not a destination. */
export const isDestinationQueue = ({ view }: RuleContext, name: string) =>
  view.queues.get(name)?.origin.generated !== "unroutable";

export type ExchangeEdge = [from: string, to: string];

/** Returns `exchanges` and all exchanges that route to them by a binding, an alternate exchange or `extraEdges`. */
export function findUpstreamExchanges(
  view: VhostView,
  exchanges: Iterable<string>,
  extraEdges: ExchangeEdge[] = [],
): Set<string> {
  const edges = [...extraEdges];
  for (const { source, destinationType, destination } of view.bindings)
    if (destinationType === "exchange") edges.push([source, destination]);
  for (const name of [...view.exchanges.keys(), ...BUILT_IN_EXCHANGES.keys()]) {
    const alternate = view.getAlternateExchange(name);
    if (alternate !== undefined) edges.push([name, alternate]);
  }
  const inboundEdges = Map.groupBy(edges, ([, to]) => to);
  const upstream = new Set(exchanges);
  for (const name of upstream) for (const [from] of inboundEdges.get(name) ?? []) upstream.add(from);
  return upstream;
}

/** Returns the exchanges that can route to an external exchange, or to a queue for which `isDestination` is true. */
export function findExchangesReachingQueues(
  { view, external }: RuleContext,
  isDestination: (queue: string) => boolean,
): Set<string> {
  const sources = [...view.bindingsToQueue].flatMap(([queue, bindings]) =>
    isDestination(queue) ? bindings.map(({ source }) => source) : [],
  );
  return findUpstreamExchanges(view, [...external.exchange, ...sources]);
}

/** Yields one cycle for each back edge of a depth-first search from `starts`. */
export function* findCycles<Node>(
  starts: Iterable<Node>,
  listSuccessors: (node: Node) => Node[],
): Generator<Node[]> {
  const seen = new Set<Node>();
  for (const start of starts) {
    const stack: Node[] = [];
    const depthByNode = new Map<Node, number>();
    const pending = [[start]];
    while (pending.length > 0) {
      const node = pending.at(-1)?.pop();
      if (node === undefined) {
        pending.pop();
        depthByNode.delete(stack.pop() as Node);
      } else if (depthByNode.has(node)) {
        yield stack.slice(depthByNode.get(node));
      } else if (!seen.has(node)) {
        seen.add(node);
        depthByNode.set(node, stack.push(node) - 1);
        pending.push(listSuccessors(node));
      }
    }
  }
}
