// Where each queue's dead letters can go, as a graph whose size is linear in the number of objects.
import { getDestinationId, getExchangeId, getObjectId, getQueueId, getSourceId } from "../model/identity.ts";
import { type Binding, type BrokerObject, BUILT_IN_EXCHANGES, filterByKind } from "../model/objects.ts";
import type { PolicyIndex } from "../rabbitmq/effective-settings.ts";

/** Returns the nodes that a message can pass to from `node`. A node is an object's id, or a set of bindings. */
export type GetSuccessors = (node: string) => string[];

/**
 * Builds the graph of `objects`. A dead-letter routing key selects among the bindings of a direct or topic exchange.
 * In every other case, and for a key with a wildcard, each binding is assumed to match.
 */
export function buildDeadLetterGraph(
  objects: Map<string, BrokerObject>,
  policies: PolicyIndex,
): GetSuccessors {
  const getType = (vhost: string, name: string) =>
    (objects.get(getExchangeId(vhost, name)) as { type: string } | undefined)?.type ??
    BUILT_IN_EXCHANGES.get(name);
  /** The node of the bindings with `key`, or without it, of those that may match any key. */
  const getBindingsNode = (vhost: string, source: string, key?: string) =>
    JSON.stringify(["bindings", vhost, source, key]);
  const matchesOneKey = ({ vhost, source, key }: Binding) => {
    const type = getType(vhost, source);
    return type === "direct" || (type === "topic" && !/[*#]/.test(key));
  };
  const bindings = filterByKind([...objects.values()], "binding");
  const bindingsByNode = new Map([
    ...Map.groupBy(bindings, getSourceId),
    ...Map.groupBy(bindings, (binding) =>
      getBindingsNode(binding.vhost, binding.source, matchesOneKey(binding) ? binding.key : undefined),
    ),
  ]);
  const getAlternates = (exchangeId: string): string[] => {
    const exchange = objects.get(exchangeId);
    if (exchange?.kind !== "exchange") return [];
    const name = policies.getAlternateExchange(exchange);
    return name === undefined ? [] : [getExchangeId(exchange.vhost, name)];
  };
  return (node) => {
    const object = objects.get(node);
    if (object?.kind === "binding") return [getDestinationId(object)];
    if (object?.kind !== "queue")
      return [...(bindingsByNode.get(node) ?? []).map(getObjectId), ...getAlternates(node)];
    const { "dead-letter-exchange": exchange, "dead-letter-routing-key": key } = policies.getSettings(object);
    if (typeof exchange !== "string") return [];
    const { vhost } = object;
    if (typeof key !== "string") return [getExchangeId(vhost, exchange)];
    if (exchange === "") return [getQueueId(vhost, key)];
    const keyNode = getBindingsNode(vhost, exchange, key);
    return [
      keyNode,
      getBindingsNode(vhost, exchange),
      ...(bindingsByNode.has(keyNode) ? [] : getAlternates(getExchangeId(vhost, exchange))),
    ];
  };
}

/** The nodes that are reachable from `startNodes`, including those. */
export function findReachableNodes(startNodes: Iterable<string>, getSuccessors: GetSuccessors): Set<string> {
  const reached = new Set(startNodes);
  for (const node of reached) for (const successor of getSuccessors(node)) reached.add(successor);
  return reached;
}

/**
 * Assigns each of `nodes` a level above the level of every other one that it reaches. The nodes of a cycle share a
 * level. This is Tarjan's algorithm, with an explicit stack because a chain can be longer than the call stack.
 */
export function computeLevels(nodes: ReadonlySet<string>, getSuccessors: GetSuccessors): Map<string, number> {
  interface Visit {
    node: string;
    /** The position in `unfinished`. */
    index: number;
    lowLink: number;
    successors: string[];
    nextSuccessorIndex: number;
    /** The lowest level that a predecessor may have. Set when the node's component is complete. */
    predecessorLevel?: number;
  }
  const levels = new Map<string, number>();
  const visits = new Map<string, Visit>();
  const unfinished: Visit[] = [];
  const path: Visit[] = [];
  function startVisit(node: string): void {
    const index = unfinished.length;
    const visit = { node, index, lowLink: index, successors: getSuccessors(node), nextSuccessorIndex: 0 };
    visits.set(node, visit);
    unfinished.push(visit);
    path.push(visit);
  }
  function finishComponent(members: Visit[]): void {
    const level = members
      .flatMap(({ successors }) => successors)
      .reduce((highest, successor) => Math.max(highest, visits.get(successor)?.predecessorLevel ?? 0), 0);
    const leveled = members.filter(({ node }) => nodes.has(node));
    for (const { node } of leveled) levels.set(node, level);
    for (const member of members) member.predecessorLevel = level + Number(leveled.length > 0);
  }
  for (const root of nodes) {
    if (!visits.has(root)) startVisit(root);
    for (let visit = path.at(-1); visit; visit = path.at(-1)) {
      const successor = visit.successors[visit.nextSuccessorIndex];
      if (successor === undefined) {
        path.pop();
        if (visit.lowLink === visit.index) finishComponent(unfinished.splice(visit.index));
        continue;
      }
      const successorVisit = visits.get(successor);
      if (!successorVisit) {
        startVisit(successor);
        continue;
      }
      if (successorVisit.predecessorLevel === undefined)
        visit.lowLink = Math.min(visit.lowLink, successorVisit.lowLink);
      visit.nextSuccessorIndex++;
    }
  }
  return levels;
}
