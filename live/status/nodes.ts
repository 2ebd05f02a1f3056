// Resource alarms, resource usage near an alarm, and cluster health.

import { DISK_HEADROOM, NEAR_LIMIT } from "../../topology/analysis/thresholds.ts";
import type { Diagnosis } from "../../topology/model/reports.ts";
import { formatBytes, formatDuration, formatQueueCommand, formatQueueName } from "../../util/format.ts";
import { formatCount, formatTruncatedList } from "../../util/text.ts";
import { isBacklogGrowing } from "./backlog.ts";
import { describeClients } from "./clients.ts";
import { createQueueDiagnosisFactory } from "./diagnosis.ts";
import { FORECAST_HORIZON_S } from "./losses.ts";
import { type BrokerMetrics, isQueueDown, type NodeMetrics } from "./metrics.ts";
import { type MonitoredQueue, sortByBacklog } from "./monitored-queues.ts";
import { type MetricDetails, STEP_S, TimeSeries } from "./series.ts";

const DEFAULT_REPLICAS = 3;

function describeLargestQueues(queues: MonitoredQueue[]): string {
  const sizes = sortByBacklog(queues).map(
    (queue) =>
      `${formatQueueName(queue)} (${formatCount(queue.messages ?? 0, "message")}, ${formatBytes(queue.message_bytes ?? 0)})`,
  );
  return sizes.length > 0
    ? ` Holding the most: ${formatTruncatedList(sizes)}.`
    : " No queue holds a message.";
}

function describeLoadShedding(queues: MonitoredQueue[]): string {
  const [sheddable] = sortByBacklog(queues.filter(({ sheddable }) => sheddable));
  return `Get consumers running, or shed load with ${sheddable ? formatQueueCommand(sheddable, "purge") : "`warren purge`"}`;
}

/** Seconds until a metric has changed by `distance`, at the rate of the samples that the node has. */
function estimateSecondsToChange(details: MetricDetails | undefined, distance: number): number {
  const samples = TimeSeries.fromDetails(details).newestFirst.filter((sample) => sample > 0);
  const seconds = (samples.length - 1) * STEP_S;
  const time = distance / new TimeSeries(samples).getRate(seconds);
  return seconds >= 2 * STEP_S && time > 0 ? time : Infinity;
}

export function* diagnoseResources(
  node: NodeMetrics,
  { connections }: BrokerMetrics,
  queues: MonitoredQueue[],
  memoryThreshold = Infinity,
): Generator<Diagnosis> {
  const createNodeDiagnosis = (
    severity: Diagnosis["severity"],
    rule: string,
    message: string,
    next: string,
  ) => ({
    severity,
    rule,
    node: node.name,
    message: `${node.name} ${message}`,
    next,
  });
  const { mem_used: used = 0, mem_limit: watermark = Infinity, fd_used = 0, fd_total = Infinity } = node;
  const { disk_free: free = Infinity, disk_free_limit: diskLimit = 0 } = node;
  // Memory and free disk fluctuate, so only a growing backlog makes them a trend.
  const filling = queues.some(isBacklogGrowing);
  const resources = [
    {
      name: "memory",
      alarm: node.mem_alarm,
      near: used > NEAR_LIMIT * watermark,
      seconds:
        used > watermark / 2 ? estimateSecondsToChange(node.mem_used_details, watermark - used) : Infinity,
      describeUsage: () => `${formatBytes(used)} used, with the watermark at ${formatBytes(watermark)}`,
      remedy: "raise `memoryWatermark`",
    },
    {
      name: "disk",
      alarm: node.disk_free_alarm,
      near: free < DISK_HEADROOM * diskLimit,
      seconds: estimateSecondsToChange(node.disk_free_details, diskLimit - free),
      describeUsage: () => `${formatBytes(free)} free, with the limit at ${formatBytes(diskLimit)}`,
      remedy: "free space on the data disk",
    },
  ];
  for (const { name, alarm, near, seconds, describeUsage, remedy } of resources) {
    const soon = filling && seconds < FORECAST_HORIZON_S;
    if (alarm) {
      const blocked = connections.filter(({ state }) => state === "blocked");
      const blockedClients =
        blocked.length > 0 ? `Blocked now: ${describeClients(blocked)}.` : "None has tried yet.";
      yield createNodeDiagnosis(
        "critical",
        `${name}-alarm`,
        `has a ${name} alarm: ${describeUsage()}. Every publisher is blocked, with no error. ${blockedClients}${describeLargestQueues(queues)}`,
        `Do not restart: transient messages would be lost, and the backlog would return. ${describeLoadShedding(queues)}, or ${remedy}.`,
      );
    } else if (near || soon) {
      const when = soon ? `, which it reaches in ${formatDuration(1000 * seconds)} at the current rate` : "";
      const message = `is nearing a ${name} alarm: ${describeUsage()}${when}.${describeLargestQueues(queues)}`;
      yield createNodeDiagnosis(
        "warning",
        `${name}-near-alarm`,
        message,
        `${describeLoadShedding(queues)}, or ${remedy}.`,
      );
    }
  }
  if (used > memoryThreshold && !node.mem_alarm) {
    const message = `uses ${formatBytes(used)} of memory, over its threshold of ${formatBytes(memoryThreshold)}.${describeLargestQueues(queues)}`;
    yield createNodeDiagnosis(
      "warning",
      "memory",
      message,
      "See what uses it with `rabbitmq-diagnostics memory_breakdown`.",
    );
  }
  const { sockets_used: sockets = 0, sockets_total: maxSockets } = node;
  const nearSocketLimit = maxSockets && sockets > NEAR_LIMIT * maxSockets;
  if (nearSocketLimit || fd_used > NEAR_LIMIT * fd_total) {
    const message = `uses ${fd_used} of its ${fd_total} file descriptors, with ${formatCount(connections.length, "connection")}${nearSocketLimit ? ` of the ${maxSockets} that they allow` : ""}. At the limit it accepts no more.`;
    yield createNodeDiagnosis(
      "warning",
      "descriptors",
      message,
      "Close leaked connections, or raise `nofile` and run `pulumi up`.",
    );
  }
}

export function* diagnoseCluster(nodes: NodeMetrics[], expected = 0): Generator<Diagnosis> {
  for (const { name, running, partitions = [] } of nodes) {
    const fields = { severity: "critical", node: name } as const;
    if (!running) {
      const next =
        "Read its container's log, then start it with `pulumi up`. Restart no other node meanwhile.";
      yield { ...fields, rule: "node-down", message: `${name} is down or cut off.`, next };
    } else if (partitions.length > 0) {
      const next = "Repair the network, then restart the nodes on the smaller side.";
      yield {
        ...fields,
        rule: "partition",
        message: `${name} is partitioned from ${partitions.join(", ")}.`,
        next,
      };
    }
  }
  if (nodes.length > 0 && nodes.length < expected) {
    const message = `The cluster has ${nodes.length} of the stack's ${expected} nodes.`;
    yield { severity: "critical", rule: "node-missing", message, next: "Run `pulumi up`." };
  }
}

export function diagnoseReplicas(queue: MonitoredQueue, nodeCount: number): Diagnosis | undefined {
  const { members = [], online = members, settings, state } = queue;
  const replicas = `${online.length} of its ${members.length} replicas online`;
  if (isQueueDown(queue) || (members.length > 0 && online.length <= members.length / 2)) {
    const message = `is unavailable: ${members.length > 0 ? `it has ${replicas}` : `its state is ${state}`}.`;
    return createQueueDiagnosisFactory(queue)(
      "critical",
      "queue-down",
      message,
      "Bring its nodes back with `pulumi up`. Do not delete it.",
    );
  }
  if (online.length < members.length) {
    return createQueueDiagnosisFactory(queue)(
      "warning",
      "under-replicated",
      `has ${replicas}.`,
      "Bring the missing node back before restarting another.",
    );
  }
  const requestedReplicas =
    settings["quorum-initial-group-size"] ?? settings["initial-cluster-size"] ?? DEFAULT_REPLICAS;
  const expectedReplicas = Math.min(Number(requestedReplicas), nodeCount);
  if (members.length === 0 || members.length >= expectedReplicas) return undefined;
  const grow = queue.type === "stream" ? "rabbitmq-streams add_replica" : "rabbitmq-queues grow NODE all";
  const message = `has ${formatCount(members.length, "replica")} where it should have ${expectedReplicas}.`;
  return createQueueDiagnosisFactory(queue)(
    "warning",
    "under-replicated",
    message,
    `Add the rest with \`${grow}\`.`,
  );
}
