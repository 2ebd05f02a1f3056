import { computeDigest } from "../../util/hash.ts";
import { buildSeriesQueries, DISCARD_REASONS, formatSeconds, type Scope, toPromqlString } from "./series.ts";

type Panel = [title: string, unit: string, queries: Record<string, string>];

const BY_QUEUE = "{{vhost}} {{queue}}";
/** Grafana's grid is 24 wide. */
const [COLUMNS, WIDTH, HEIGHT] = [3, 8, 8];

function buildPanels(scope: Scope): Panel[] {
  const { node, queue, up, consumption, discards } = buildSeriesQueries(scope);
  const window = formatSeconds(scope.intervalMs * 8);
  const buildRateQuery = (counter: string) => `sum(rate(${counter}[${window}]))`;
  const buildMessageRateQuery = (counter: string) => buildRateQuery(node(`global_messages_${counter}_total`));
  const buildTopQueries = (query: string) => ({ [BY_QUEUE]: `topk(15, ${query})` });
  const buildNodeQueries = (metrics: Record<string, string>) =>
    Object.fromEntries(
      Object.entries(metrics).map(([label, metric]) => [`{{instance}} ${label}`, node(metric)]),
    );
  const firing = `ALERTS{alertstate="firing",broker=${toPromqlString(scope.name)}}`;
  return [
    ["Nodes that answer", "short", { nodes: `sum(${up("node")})` }],
    ["Firing alerts", "short", { "{{alertname}}": `count by (alertname) (${firing})` }],
    [
      "Messages a second",
      "short",
      {
        published: buildMessageRateQuery("received"),
        delivered: buildMessageRateQuery("delivered"),
        redelivered: buildMessageRateQuery("redelivered"),
      },
    ],
    ["Ready messages", "short", buildTopQueries(queue("messages_ready"))],
    ["Unacknowledged messages", "short", buildTopQueries(queue("messages_unacked"))],
    ["Consumed a second", "short", buildTopQueries(consumption(window))],
    ["Consumers", "short", buildTopQueries(queue("consumers"))],
    [
      "Dropped a second",
      "short",
      {
        ...Object.fromEntries(DISCARD_REASONS.map((reason) => [reason, buildRateQuery(discards(reason))])),
        unroutable: buildMessageRateQuery("unroutable_dropped"),
      },
    ],
    [
      "Connections and channels",
      "short",
      buildNodeQueries({ connections: "connections", channels: "channels" }),
    ],
    [
      "Memory",
      "bytes",
      buildNodeQueries({ used: "process_resident_memory_bytes", watermark: "resident_memory_limit_bytes" }),
    ],
    [
      "Free disk",
      "bytes",
      buildNodeQueries({ free: "disk_space_available_bytes", limit: "disk_space_available_limit_bytes" }),
    ],
    ["File descriptors", "short", buildNodeQueries({ open: "process_open_fds", limit: "process_max_fds" })],
  ];
}

/** A Grafana dashboard that works with whichever Prometheus data source is chosen at its top. */
export function buildDashboard(scope: Scope) {
  const datasource = { type: "prometheus", uid: "$source" };
  return {
    uid: `warren-${computeDigest(scope.name)}`,
    title: `RabbitMQ: ${scope.name}`,
    schemaVersion: 39,
    refresh: "30s",
    time: { from: "now-3h", to: "now" },
    templating: { list: [{ name: "source", label: "Data source", type: "datasource", query: "prometheus" }] },
    panels: buildPanels(scope).map(([title, unit, queries], index) => ({
      id: index + 1,
      type: "timeseries",
      title,
      datasource,
      gridPos: { x: (index % COLUMNS) * WIDTH, y: Math.floor(index / COLUMNS) * HEIGHT, w: WIDTH, h: HEIGHT },
      fieldConfig: { defaults: { unit, min: 0 }, overrides: [] },
      targets: Object.entries(queries).map(([legendFormat, expr], targetIndex) => ({
        refId: String.fromCharCode(65 + targetIndex),
        datasource,
        legendFormat,
        expr,
      })),
    })),
  };
}
