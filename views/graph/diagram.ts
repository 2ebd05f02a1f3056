import prettyBytes from "pretty-bytes";
import prettyMs from "pretty-ms";
import { parseHeadersBinding } from "../../topology/analysis/matchers.ts";
import { Router } from "../../topology/analysis/router.ts";
import type { VhostView } from "../../topology/analysis/vhost-view.ts";
import { UNROUTABLE_EXCHANGE } from "../../topology/expand/unroutable.ts";
import type { Binding, Declared, Exchange, Queue } from "../../topology/model/objects.ts";

export interface GraphNode {
  id: string;
  vhost: string;
  name: string;
  kind: "exchange" | "queue" | "deadLetters" | "external";
  detail: string;
}

export interface GraphEdge {
  from: string;
  to: string;
  kind: "binding" | "deadLetter" | "alternate";
  /** One line each. */
  labels: string[];
}

export interface Diagram {
  nodes: GraphNode[];
  edges: GraphEdge[];
}

const MAX_LABEL_LINES = 4;

function formatQueueDetail(view: VhostView, queue: Declared<Queue>): string {
  const { "max-length": length, "max-length-bytes": bytes, "message-ttl": ttl } = view.getSettings(queue);
  const { retry, delay } = queue.origin.queue ?? {};
  return [
    queue.type,
    typeof length === "number" && `${length} messages`,
    typeof bytes === "number" && prettyBytes(bytes, { binary: bytes % 1000 !== 0 }),
    typeof ttl === "number" && `${delay === undefined ? "TTL" : "waits"} ${prettyMs(ttl)}`,
    retry && `retry ${retry.map((wait) => prettyMs(wait)).join(" ")}`,
  ]
    .filter(Boolean)
    .join(", ");
}

function formatBindingLabel(view: VhostView, binding: Binding): string {
  const type = view.getRoutingType(binding.source);
  if (type !== "headers") return type === "fanout" ? "" : binding.key;
  const { compared, needsAll } = parseHeadersBinding(binding);
  const conditions = compared.map(
    ([name, value]) => `${name}=${typeof value === "string" ? value : JSON.stringify(value)}`,
  );
  return conditions.join(needsAll ? " and " : " or ");
}

/** Appends one vhost to `nodes` and `edges`. Unless `all` is set, hides the objects that Warren generates for retries, delays and unroutable messages. */
function addVhostGraph(view: VhostView, all: boolean, nodes: GraphNode[], edges: GraphEdge[]): void {
  const ids = { queue: new Map<string, string>(), exchange: new Map<string, string>() };
  const addNode = (
    objectKind: "queue" | "exchange",
    name: string,
    kind: GraphNode["kind"],
    detail: string,
  ) => {
    const id = `n${nodes.length}`;
    nodes.push({ id, vhost: view.name, name, kind, detail });
    ids[objectKind].set(name, id);
    return id;
  };
  /** The name of the user-defined exchange whose `delays` generated this one. */
  const getDelayOwner = ({ origin: { path } }: Declared<Exchange>) =>
    !all && path[4] === "delays" ? String(path[3]) : undefined;
  const isHidden = (object?: Declared<Queue | Exchange>) =>
    !all &&
    !!object?.origin.generated &&
    (object.name.startsWith("warren.") || object.origin.generated === "unroutable");
  const getExchangeNodeId = (name: string): string | undefined => {
    const exchange = view.exchanges.get(name);
    if (exchange) return ids.exchange.get(getDelayOwner(exchange) ?? name);
    const type = view.getRoutingType(name);
    return (
      ids.exchange.get(name) ?? addNode("exchange", name, type ? "exchange" : "external", type ?? "external")
    );
  };
  const addEdge = (
    from: string | undefined,
    to: string | undefined,
    kind: GraphEdge["kind"],
    label: string,
  ) => {
    if (from && to && (from !== to || kind === "deadLetter")) edges.push({ from, to, kind, labels: [label] });
  };

  const exchanges = [...view.exchanges.values()];
  const dueTypes = new Map(
    exchanges
      .filter(({ name }) => !name.startsWith("warren."))
      .map((exchange) => [getDelayOwner(exchange), exchange.type]),
  );
  for (const exchange of exchanges.filter((exchange) => !isHidden(exchange) && !getDelayOwner(exchange))) {
    const due = dueTypes.get(exchange.name);
    addNode("exchange", exchange.name, "exchange", due ? `${due}, delays` : exchange.type);
  }
  const queues = [...view.queues.values()].filter((queue) => !isHidden(queue));
  for (const queue of queues) {
    addNode(
      "queue",
      queue.name,
      queue.origin.generated === "deadLetter" ? "deadLetters" : "queue",
      formatQueueDetail(view, queue),
    );
  }
  for (const binding of view.bindings) {
    const { source, destinationType, destination, origin } = binding;
    const to = destinationType === "queue" ? ids.queue.get(destination) : getExchangeNodeId(destination);
    const label = !all && origin.path[4] === "delays" ? "other delays" : formatBindingLabel(view, binding);
    addEdge(getExchangeNodeId(source), to, "binding", label);
  }
  for (const { name } of exchanges) {
    const alternate = view.getAlternateExchange(name);
    if (alternate && (all || alternate !== UNROUTABLE_EXCHANGE))
      addEdge(getExchangeNodeId(name), getExchangeNodeId(alternate), "alternate", "unroutable");
  }
  const router = new Router(view);
  for (const queue of queues) {
    const target = view.getDeadLetterTarget(queue);
    const message = router.toDeadLetter(queue, { exchange: "", key: queue.name, headers: {} }, "expired");
    if (!target || !message) continue;
    const from = ids.queue.get(queue.name);
    if (target.exchange !== "" && !isHidden(view.exchanges.get(target.exchange))) {
      addEdge(from, getExchangeNodeId(target.exchange), "deadLetter", target.key ?? "");
    } else {
      for (const { name } of router.routeMessage(message).arrivals)
        addEdge(from, ids.queue.get(name), "deadLetter", "");
    }
  }
}

/** Merges the edges of one kind between two nodes into one edge. */
function mergeParallelEdges(edges: GraphEdge[]): GraphEdge[] {
  return [...Map.groupBy(edges, ({ from, to, kind }) => `${from} ${to} ${kind}`).values()].map((group) => {
    const labels = [...new Set(group.flatMap((edge) => edge.labels))].filter(Boolean);
    const visibleLabels =
      labels.length > MAX_LABEL_LINES
        ? [...labels.slice(0, MAX_LABEL_LINES - 1), `and ${labels.length - MAX_LABEL_LINES + 1} more`]
        : labels;
    return { ...(group[0] as GraphEdge), labels: visibleLabels };
  });
}

export function buildDiagram(views: VhostView[], all = false): Diagram {
  const nodes: GraphNode[] = [];
  const edges: GraphEdge[] = [];
  for (const view of views) addVhostGraph(view, all, nodes, edges);
  return { nodes, edges: mergeParallelEdges(edges) };
}

/** Selects the nodes called `name`, and every node upstream or downstream of them. */
export function selectSubgraph({ nodes, edges }: Diagram, name: string): Diagram {
  const findReachableIds = (startKey: "from" | "to", endKey: "from" | "to") => {
    const edgesByStart = Map.groupBy(edges, (edge) => edge[startKey]);
    const ids = new Set(nodes.filter((node) => node.name === name).map(({ id }) => id));
    for (const id of ids) for (const edge of edgesByStart.get(id) ?? []) ids.add(edge[endKey]);
    return [...ids];
  };
  const selectedIds = new Set([...findReachableIds("from", "to"), ...findReachableIds("to", "from")]);
  return {
    nodes: nodes.filter(({ id }) => selectedIds.has(id)),
    edges: edges.filter(({ from, to }) => selectedIds.has(from) && selectedIds.has(to)),
  };
}

export const COLOURS: Record<GraphNode["kind"], { fill: string; stroke: string }> = {
  exchange: { fill: "#ffe8d1", stroke: "#c25e00" },
  queue: { fill: "#e1eefb", stroke: "#2b6cb0" },
  deadLetters: { fill: "#fde4e4", stroke: "#c53030" },
  external: { fill: "#f0f0f0", stroke: "#718096" },
};
