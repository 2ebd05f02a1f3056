// Client behaviour that leads to outages.

import { NEAR_LIMIT } from "../../topology/analysis/thresholds.ts";
import type { Diagnosis } from "../../topology/model/reports.ts";
import { formatRate } from "../../util/format.ts";
import { formatCount, formatTruncatedList, quoteName } from "../../util/text.ts";
import { createQueueDiagnosisFactory } from "./diagnosis.ts";
import { type BrokerMetrics, type ConnectionMetrics, isWarrenConnection, toQueueId } from "./metrics.ts";
import type { KnownQueue } from "./monitored-queues.ts";

const LEAKED_CHANNELS = 100;
const DEFAULT_CHURN = 10;
/** A connection that lives for one web request needs no heartbeat. */
const LONG_LIVED_MS = 10_000;

function describeClient({ user, peer_host: host, client_properties: properties }: ConnectionMetrics): string {
  const name = properties?.connection_name;
  return `${name ? `${quoteName(name)} as ` : ""}user ${quoteName(user)}${host ? ` from ${host}` : ""}`;
}

export function describeClients(connections: ConnectionMetrics[]): string {
  const groups = [...Map.groupBy(connections, describeClient)].sort(([, a], [, b]) => b.length - a.length);
  return formatTruncatedList(
    groups.map(([client, { length }]) => `${client} (${formatCount(length, "connection")})`),
  );
}

function* diagnoseConnections(metrics: BrokerMetrics, churnLimit: number): Generator<Diagnosis> {
  const { connections, consumers, overview } = metrics;
  const consuming = Map.groupBy(consumers, ({ channel_details }) => channel_details.connection_name);
  for (const connection of connections) {
    const { name, vhost, channels = 0, channel_max: maxChannels } = connection;
    const channelsWithoutConsumer = channels - (consuming.get(name)?.length ?? 0);
    if (
      channelsWithoutConsumer < LEAKED_CHANNELS &&
      !(maxChannels && channels > 10 && channels > NEAR_LIMIT * maxChannels)
    )
      continue;
    yield {
      severity: "warning",
      rule: "channel-leak",
      vhost,
      message: `A connection of ${describeClient(connection)} has ${formatCount(channels, "channel")} open${maxChannels ? `, of ${maxChannels} allowed` : ""}.`,
      next: "Reuse one channel for each thread, or close each after use. Restarting that client frees them.",
    };
  }
  const { connection_created_details: opened, connection_closed_details: closed } =
    overview.churn_rates ?? {};
  const churn = Math.min(opened?.rate ?? 0, closed?.rate ?? 0);
  if (churn > churnLimit) {
    yield {
      severity: "warning",
      rule: "connection-churn",
      message: `Connections open and close at ${formatRate(churn)}.`,
      next: "Keep connections open; the broker's log names the client. For one connection per web request, raise `alerts.connectionChurn`.",
    };
  }
  const withoutHeartbeat = connections.filter(
    ({ protocol, timeout, connected_at: since = Infinity }) =>
      protocol === "AMQP 0-9-1" && timeout === 0 && Date.now() - since > LONG_LIVED_MS,
  );
  if (withoutHeartbeat.length > 0) {
    yield {
      severity: "advice",
      rule: "no-heartbeat",
      message: `Heartbeats are off for ${describeClients(withoutHeartbeat)}, so a firewall may close them unnoticed when idle.`,
      next: "Set a heartbeat of 30 to 60 s in the client.",
    };
  }
}

function* diagnoseConsumers(
  { connections, consumers }: BrokerMetrics,
  queues: KnownQueue[],
): Generator<Diagnosis> {
  const ownNames = new Set<unknown>(connections.filter(isWarrenConnection).map(({ name }) => name));
  const applicationConsumers = consumers.filter(
    ({ channel_details }) => !ownNames.has(channel_details.connection_name),
  );
  const byQueue = Map.groupBy(applicationConsumers, ({ queue }) => toQueueId(queue));
  // Replies and broadcasts use queues that are deleted with their client, where auto-ack is the usual choice.
  for (const queue of queues.filter(
    ({ durable, exclusive, type }) => durable && !exclusive && type !== "stream",
  )) {
    const queueConsumers = byQueue.get(toQueueId(queue)) ?? [];
    const autoAckCount = queueConsumers.filter(({ ack_required }) => !ack_required).length;
    const noPrefetchCount = queueConsumers.filter(
      (consumer) => consumer.ack_required && !consumer.prefetch_count,
    ).length;
    if (autoAckCount > 0) {
      const message = `has ${formatCount(autoAckCount, "consumer")} with auto-ack: a crash loses what was sent to it.`;
      yield createQueueDiagnosisFactory(queue)(
        "advice",
        "auto-ack",
        message,
        "Acknowledge each message after handling it.",
      );
    }
    if (noPrefetchCount > 0) {
      const message = `has ${formatCount(noPrefetchCount, "consumer")} with no prefetch: a backlog would exhaust its memory.`;
      yield createQueueDiagnosisFactory(queue)(
        "advice",
        "no-prefetch",
        message,
        "Call basic.qos before consuming; 10 to 100 suits most.",
      );
    }
  }
}

export const diagnoseClients = (
  metrics: BrokerMetrics,
  queues: KnownQueue[],
  churn = DEFAULT_CHURN,
): Diagnosis[] => [...diagnoseConnections(metrics, churn), ...diagnoseConsumers(metrics, queues)];
