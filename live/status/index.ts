import { filterByKind, type Model } from "../../topology/model/objects.ts";
import { type Diagnosis, SEVERITIES, type StatusReport } from "../../topology/model/reports.ts";
import { formatCount } from "../../util/text.ts";
import type { ManagementClient } from "../client/management.ts";
import { describeUnfinishedOperations } from "../rebuild/index.ts";
import { readJournals } from "../rebuild/journal.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { diagnoseBacklog } from "./backlog.ts";
import { diagnoseClients } from "./clients.ts";
import { createQueueDiagnosisFactory } from "./diagnosis.ts";
import { diagnoseLosses } from "./losses.ts";
import { type BrokerMetrics, hasNodeAlarm, readBrokerMetrics, toQueueId } from "./metrics.ts";
import { withExpectations, withHistories } from "./monitored-queues.ts";
import { diagnoseCluster, diagnoseReplicas, diagnoseResources } from "./nodes.ts";
import { diagnoseClosedVhosts, diagnoseUnfinishedOperations } from "./operations.ts";
import { RECENT_S, TimeSeries } from "./series.ts";

export interface Expectations {
  /** The topology, as it expands for the broker's version. */
  model?(version: string): Model;
  nodes?: number;
  /** The formatted command that updates this broker. */
  updateCommand: string;
}

function* diagnoseMissingMetrics({
  overview,
  nodes,
  queues,
  staleMetricIds,
  alarm,
}: BrokerMetrics): Generator<Diagnosis> {
  const unknown = { severity: "unknown", rule: "no-figures" } as const;
  const next =
    "Try again in a minute. If it persists, the broker is overloaded, or `collect_statistics_interval` is above its default of 5 s.";
  if (alarm && !nodes.some(hasNodeAlarm)) {
    const message = "A memory or disk alarm blocks every publisher.";
    yield {
      severity: "critical",
      rule: "alarm",
      message,
      next: "Do not restart. Run `rabbitmq-diagnostics alarms`.",
    };
  }
  if (overview.disable_stats || overview.rates_mode === "none") {
    const message = "The broker collects no statistics or no rates, so most faults cannot be detected.";
    const settings =
      "`management_agent.disable_metrics_collector`, `management.disable_stats` and `management.rates_mode`";
    yield { ...unknown, message, next: `Remove ${settings} from its configuration.` };
    return;
  }
  if (nodes.length === 0) yield { ...unknown, message: "The broker lists no nodes.", next };
  for (const { name } of nodes.filter(({ name }) => staleMetricIds.has(name))) {
    yield { ...unknown, node: name, message: `${name} has missing or stale metrics.`, next };
  }
  for (const queue of queues.filter((queue) => staleMetricIds.has(toQueueId(queue)))) {
    yield createQueueDiagnosisFactory(queue)(
      unknown.severity,
      unknown.rule,
      "has missing or stale metrics.",
      next,
    );
  }
}

function* diagnoseDroppedUnroutable({ overview }: BrokerMetrics): Generator<Diagnosis> {
  const dropped = TimeSeries.fromDetails(overview.message_stats?.drop_unroutable_details).getIncrease(
    RECENT_S,
  );
  if (dropped <= 0) return;
  yield {
    severity: "warning",
    rule: "unroutable-dropped",
    message: `The broker dropped ${formatCount(dropped, "message")} that matched no queue in the last minute.`,
    next: "Find the publisher on the management UI's Channels page, and test its key with `warren route`.",
  };
}

function diagnoseMissingQueues({ queues }: BrokerMetrics, updateCommand: string, model?: Model): Diagnosis[] {
  const present = new Set(queues.map(toQueueId));
  return filterByKind(model?.objects ?? [], "queue")
    .filter(
      (queue) =>
        !present.has(toQueueId(queue)) && !queue.autoDelete && queue.origin.queue?.expires === undefined,
    )
    .map((queue) =>
      createQueueDiagnosisFactory(queue)(
        "critical",
        "queue-missing",
        "is in the topology but not on the broker.",
        `Run ${updateCommand}.`,
      ),
    );
}

/** Returns the broker's findings in descending order of severity. Changes nothing on the broker. */
export async function diagnoseBroker(api: ManagementClient, expected: Expectations): Promise<StatusReport> {
  const [snapshot, metrics] = await Promise.all([readSnapshot(api), readBrokerMetrics(api)]);
  const { nodes, staleMetricIds, consumers, connections } = metrics;
  const { updateCommand } = expected;
  const model = expected.model?.(snapshot.version);
  const trusted = metrics.queues.filter((queue) => !staleMetricIds.has(toQueueId(queue)));
  const queues = await withHistories(api, withExpectations(trusted, snapshot, model));
  queues.sort((a, b) => (b.messages ?? 0) - (a.messages ?? 0));
  const findings = [
    ...nodes.flatMap((node) => [...diagnoseResources(node, metrics, queues, model?.alerts.memory)]),
    ...diagnoseCluster(nodes, expected.nodes),
    ...diagnoseClosedVhosts(
      filterByKind(snapshot.objects, "vhost"),
      readJournals(snapshot),
      updateCommand,
      model,
    ),
    ...diagnoseUnfinishedOperations(describeUnfinishedOperations(snapshot), updateCommand),
    ...diagnoseMissingQueues(metrics, updateCommand, model),
    ...diagnoseMissingMetrics(metrics),
    ...queues.flatMap((queue) => [
      diagnoseReplicas(queue, nodes.length),
      ...diagnoseBacklog(queue),
      ...diagnoseLosses(queue),
    ]),
    ...diagnoseDroppedUnroutable(metrics),
    ...diagnoseClients(metrics, queues, model?.alerts.connectionChurn),
  ]
    .filter((finding) => finding !== undefined)
    .sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  const totals = {
    nodes: nodes.length,
    queues: metrics.queues.length,
    messages: metrics.messageCount,
    consumers: consumers.length,
    connections: connections.length,
  };
  return { findings, totals };
}
