// Reads the broker's statistics, and identifies those that are missing or stale.
import { setTimeout as sleep } from "node:timers/promises";
import { getQueueId } from "../../topology/model/identity.ts";
import { type QueueType, TEMPORARY_PREFIX } from "../../topology/model/objects.ts";
import type { QueueName } from "../../util/format.ts";
import { encodePath, hasResourceAlarm, type ManagementClient } from "../client/management.ts";
import { CONNECTION_NAME } from "../client/session.ts";
import { HISTORY_S, type MetricDetails, RECENT_S, STEP_S, TimeSeries } from "./series.ts";

/** Statistics lag by up to 9 s. A metric that is still stale after this timeout is reported as unknown. */
const STALE_METRICS_TIMEOUT_MS = 12_000;

const COUNTERS = ["publish", "deliver", "deliver_no_ack", "get", "get_no_ack", "ack", "redeliver"] as const;
type Counters<Name extends string> = Partial<Record<Name, number> & Record<`${Name}_details`, MetricDetails>>;
type Lengths = Counters<"messages" | "messages_ready" | "messages_unacknowledged">;

export interface QueueMetrics extends QueueName, Lengths {
  type: QueueType;
  state?: string;
  durable: boolean;
  exclusive: boolean;
  consumers?: number;
  message_bytes?: number;
  message_bytes_ready?: number;
  messages_persistent?: number;
  messages_dlx?: number;
  messages_delayed?: number;
  members?: string[];
  online?: string[];
  message_stats?: Counters<(typeof COUNTERS)[number]>;
}

const QUEUE_COLUMNS = [
  "vhost,name,type,state,durable,exclusive,consumers,members,online,message_stats",
  "messages,messages_details,messages_ready,messages_unacknowledged,messages_persistent,messages_dlx",
  "messages_delayed,message_bytes,message_bytes_ready",
].join();

export interface NodeMetrics extends Counters<"mem_used" | "disk_free"> {
  name: string;
  running: boolean;
  partitions?: string[];
  mem_limit?: number;
  mem_alarm?: boolean;
  disk_free_limit?: number;
  disk_free_alarm?: boolean;
  fd_used?: number;
  fd_total?: number;
  /** Before 4.0, connections may use only a part of the descriptors. */
  sockets_used?: number;
  sockets_total?: number;
}

export interface ConnectionMetrics {
  name: string;
  vhost: string;
  user: string;
  peer_host?: string;
  protocol?: string;
  state?: string;
  channels?: number;
  channel_max?: number;
  /** The heartbeat, in seconds. */
  timeout?: number;
  connected_at?: number;
  client_properties?: { connection_name?: string };
}

const CONNECTIONS =
  "connections?columns=name,vhost,user,peer_host,protocol,state,channels,channel_max,timeout,connected_at,client_properties.connection_name";

export interface ConsumerMetrics {
  queue: QueueName;
  ack_required: boolean;
  prefetch_count: number;
  channel_details: { connection_name?: string };
}

interface Overview {
  rates_mode?: string;
  disable_stats?: boolean;
  message_stats?: Counters<"drop_unroutable">;
  churn_rates?: Counters<"connection_created" | "connection_closed">;
}

export interface BrokerMetrics {
  overview: Overview;
  nodes: NodeMetrics[];
  queues: QueueMetrics[];
  connections: ConnectionMetrics[];
  consumers: ConsumerMetrics[];
  /** The total in `queues`, which needs no statistics. */
  messageCount: number;
  /** From the health check, which unlike the nodes' metrics is current. */
  alarm: boolean;
  /** The ids of queues and the names of nodes whose metrics are missing or stale. */
  staleMetricIds: Set<string>;
}

const buildRangeQuery = (kind: string, seconds: number) => `${kind}_age=${seconds}&${kind}_incr=${STEP_S}`;
export const toQueueId = ({ vhost, name }: QueueName) => getQueueId(vhost, name);
export const hasNodeAlarm = (node: NodeMetrics) => Boolean(node.mem_alarm || node.disk_free_alarm);
export const isQueueDown = ({ state = "running" }: QueueMetrics) =>
  !["running", "idle", "flow"].includes(state);

export async function readQueueMetrics(api: ManagementClient): Promise<QueueMetrics[]> {
  const queues = await api.get<QueueMetrics[]>(`queues?columns=${QUEUE_COLUMNS}`);
  return queues.filter(({ vhost, name }) => ![vhost, name].some((part) => part.startsWith(TEMPORARY_PREFIX)));
}

export type QueueTotals = Pick<
  QueueMetrics,
  "vhost" | "name" | "type" | "messages" | "messages_ready" | "messages_unacknowledged"
>;

/** Asks the queues themselves, so it needs no statistics. Counts are current if classic, and up to 5 s old if quorum. */
export const TOTALS_QUERY =
  "disable_stats=true&enable_queue_totals=true&columns=vhost,name,type,messages,messages_ready,messages_unacknowledged";

/** By queue id. */
export async function readAllQueueTotals(api: ManagementClient): Promise<Map<string, QueueTotals>> {
  const queues = await api.get<QueueTotals[]>(`queues?${TOTALS_QUERY}`);
  return new Map(queues.map((queue) => [toQueueId(queue), queue]));
}

/** Undefined if statistics are disabled, in which case the broker answers 400. */
export const readConsumers = (api: ManagementClient): Promise<ConsumerMetrics[] | undefined> =>
  api
    .get<ConsumerMetrics[]>("consumers")
    .catch((error) => (error.status === 400 ? undefined : Promise.reject(error)));

export const isWarrenConnection = ({ client_properties: client }: ConnectionMetrics) =>
  client?.connection_name === CONNECTION_NAME;

export const readClientConnections = async (api: ManagementClient): Promise<ConnectionMetrics[]> =>
  (await api.get<ConnectionMetrics[]>(CONNECTIONS)).filter((connection) => !isWarrenConnection(connection));

/** True if the statistics are missing, or show an idle queue whose message count differs from `current`. */
function hasStaleMetrics(queue: QueueMetrics, current: number | undefined): boolean {
  if (isQueueDown(queue)) return false;
  if (queue.messages === undefined || queue.consumers === undefined) return true;
  const hasTraffic = COUNTERS.some(
    (getCounterSeries) => queue.message_stats?.[`${getCounterSeries}_details`]?.rate,
  );
  const isIdle = !hasTraffic && !queue.messages_details?.rate;
  return isIdle && queue.type !== "stream" && current !== undefined && current !== queue.messages;
}

async function sampleBrokerMetrics(api: ManagementClient): Promise<BrokerMetrics> {
  const [overview, nodes, queues, current, connections, consumers = [], alarm] = await Promise.all([
    api.get<Overview>(`overview?${buildRangeQuery("msg_rates", RECENT_S)}`),
    api.get<NodeMetrics[]>(`nodes?${buildRangeQuery("node_stats", RECENT_S)}`),
    readQueueMetrics(api),
    readAllQueueTotals(api),
    api.get<ConnectionMetrics[]>(CONNECTIONS),
    readConsumers(api),
    hasResourceAlarm(api),
  ]);
  const alarmIsStale = alarm !== nodes.some(hasNodeAlarm);
  // A node that has just booted reports 0 until its first sample.
  const lacksMetrics = (node: NodeMetrics) =>
    !node.mem_used || typeof node.fd_used !== "number" || !(node.disk_free || node.disk_free_alarm);
  const staleMetricIds = new Set([
    ...queues
      .filter((queue) => hasStaleMetrics(queue, current.get(toQueueId(queue))?.messages))
      .map(toQueueId),
    ...nodes.filter((node) => node.running && (alarmIsStale || lacksMetrics(node))).map(({ name }) => name),
  ]);
  const messageCount = queues.reduce(
    (sum, queue) => sum + (queue.messages ?? current.get(toQueueId(queue))?.messages ?? 0),
    0,
  );
  return { overview, nodes, queues, connections, consumers, messageCount, alarm, staleMetricIds };
}

/** Waits only for the metrics that were stale in the first sample, because a busy broker always has a new queue. */
export async function readBrokerMetrics(api: ManagementClient): Promise<BrokerMetrics> {
  let metrics = await sampleBrokerMetrics(api);
  const deadline = Date.now() + (metrics.overview.disable_stats ? 0 : STALE_METRICS_TIMEOUT_MS);
  while ((metrics.staleMetricIds.size > 0 || metrics.nodes.length === 0) && Date.now() < deadline) {
    await sleep(1000);
    const { staleMetricIds } = metrics;
    metrics = await sampleBrokerMetrics(api);
    metrics.staleMetricIds = metrics.staleMetricIds.intersection(staleMetricIds);
  }
  return metrics;
}

/** A queue's metrics over the last ten minutes. */
export type QueueHistory = Record<
  "messages" | "ready" | "held" | "published" | "delivered" | "redelivered" | "finished",
  TimeSeries
>;

export function toQueueHistory(queue: Partial<QueueMetrics> = {}): QueueHistory {
  const getCounterSeries = (name: (typeof COUNTERS)[number]) =>
    TimeSeries.fromDetails(queue.message_stats?.[`${name}_details`]);
  // The newest sample of a length is for a step that has not ended.
  const getLengthSeries = (details?: MetricDetails) => TimeSeries.fromDetails(details).shiftBack(STEP_S);
  const autoAcknowledged = getCounterSeries("deliver_no_ack").add(getCounterSeries("get_no_ack"));
  return {
    messages: getLengthSeries(queue.messages_details),
    ready: getLengthSeries(queue.messages_ready_details),
    held: getLengthSeries(queue.messages_unacknowledged_details),
    published: getCounterSeries("publish"),
    delivered: getCounterSeries("deliver").add(getCounterSeries("get")).add(autoAcknowledged),
    redelivered: getCounterSeries("redeliver"),
    finished: getCounterSeries("ack").add(autoAcknowledged),
  };
}

export async function readQueueHistory(
  api: ManagementClient,
  { vhost, name }: QueueName,
): Promise<QueueHistory> {
  const query = `${buildRangeQuery("lengths", HISTORY_S)}&${buildRangeQuery("msg_rates", HISTORY_S)}`;
  return toQueueHistory(await api.find<QueueMetrics>(`${encodePath`queues/${vhost}/${name}`}?${query}`));
}
