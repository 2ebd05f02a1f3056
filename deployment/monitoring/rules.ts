import {
  BACKLOG_FLOOR,
  DISK_HEADROOM,
  listQueueThresholds,
  NEAR_LIMIT,
  type QueueThresholds,
  resolveThresholds,
  type Thresholds,
} from "../../topology/analysis/thresholds.ts";
import { type Model, TEMPORARY_PREFIX, WAIT_PREFIX } from "../../topology/model/objects.ts";
import { buildExactPattern } from "../../topology/rabbitmq/patterns.ts";
import { buildSeriesQueries, DISCARD_REASONS, formatSeconds, type Scope, toPromqlString } from "./series.ts";

const HOLD_INTERVALS = 4;
const TREND_INTERVALS = 20;

interface Alert {
  alert: string;
  severity: "warning" | "critical";
  /** Absent if no threshold enables the alert. */
  expr?: string;
  summary: string;
  advice: string;
  /** Fires at the first sample, without a `for` period. */
  immediate?: true;
}

const QUEUE = "Queue {{ $labels.queue }} in {{ $labels.vhost }}";
const NODE = "Node {{ $labels.instance }}";
const COUNT = '{{ $value | printf "%.0f" }}';
const SHARE = "{{ $value | humanizePercentage }}";

/** Rebuilds and edits create and delete these queues, which are never expected to have consumers. */
const TEMPORARY_QUEUE_PATTERNS = [TEMPORARY_PREFIX, WAIT_PREFIX].map(
  (prefix) => `${prefix.replaceAll(".", "\\.")}.*`,
);

function buildQueueAlerts(model: Model, version: string, scope: Scope): Alert[] {
  const { queue, detailed, consumption } = buildSeriesQueries(scope);
  const window = formatSeconds(scope.intervalMs * TREND_INTERVALS);
  const queues = listQueueThresholds(model, version);
  const undeclared = resolveThresholds("work", model.alerts.queues);
  const buildSelectors = (selected: QueueThresholds[]) =>
    [...Map.groupBy(selected, ({ vhost }) => vhost)].map(([vhost, members]) => {
      const names = buildExactPattern(members.map(({ name }) => name));
      return detailed("queue_messages", `vhost=${toPromqlString(vhost)}`, `queue=~${toPromqlString(names)}`);
    });

  /** One clause for each distinct threshold. The common one names only its exceptions, and so covers undeclared queues. */
  function buildThresholdExpression(
    getThreshold: (thresholds: Thresholds) => number | undefined,
    condition: (limit: number) => string,
  ) {
    const common = getThreshold(undeclared);
    const exceptions = queues.filter((thresholds) => getThreshold(thresholds) !== common);
    const clauses = [...Map.groupBy(exceptions, getThreshold)].flatMap(([limit, members]) =>
      limit === undefined
        ? []
        : `(${condition(limit)}) and on (vhost, queue) (${buildSelectors(members).join(" or ")})`,
    );
    if (common !== undefined) {
      const temporary = detailed(
        "queue_messages",
        `queue=~${toPromqlString(TEMPORARY_QUEUE_PATTERNS.join("|"))}`,
      );
      const exempt = [
        temporary,
        ...buildSelectors(exceptions.filter(({ name }) => !name.startsWith(WAIT_PREFIX))),
      ];
      clauses.unshift(`(${condition(common)}) unless on (vhost, queue) (${exempt.join(" or ")})`);
    }
    return clauses.join("\nor ") || undefined;
  }

  const depth = queue("messages");
  const buildDepthCondition = (limit: number) => `${depth} > ${limit}`;
  const depthAlert = { alert: "RabbitMQQueueDepth", summary: `${QUEUE} holds ${COUNT} messages.` };
  const diagnose = "Run `warren status`: it tells a surge from slow, stuck or missing consumers.";
  const buildRangeQuery = (summary: string, range: string) =>
    `max by (vhost, queue) (${summary}(${detailed("queue_messages")}[${range}]))`;
  const recentWindow = formatSeconds((scope.intervalMs * TREND_INTERVALS) / 2);
  const growing = `${depth} > 1.1 * ${buildRangeQuery("min_over_time", window)} and ${buildRangeQuery("deriv", recentWindow)} > 0`;
  const catchingUp = `${consumption(recentWindow)} > 1.2 * ${consumption(recentWindow, ` offset ${recentWindow}`)}`;
  return [
    {
      ...depthAlert,
      severity: "warning",
      expr: buildThresholdExpression(({ depth }) => depth, buildDepthCondition),
      advice: diagnose,
    },
    {
      ...depthAlert,
      severity: "critical",
      expr: buildThresholdExpression((thresholds) => thresholds.depthCritical, buildDepthCondition),
      advice: diagnose,
    },
    {
      alert: "RabbitMQNoConsumer",
      severity: "critical",
      expr: buildThresholdExpression(
        ({ noConsumer }) => (noConsumer ? 0 : undefined),
        (limit) => `${buildDepthCondition(limit)} and ${queue("consumers")} == 0`,
      ),
      summary: `${QUEUE} holds ${COUNT} messages and has no consumer.`,
      advice: "Start its consumer, or correct the binding that feeds it.",
    },
    {
      alert: "RabbitMQUnacknowledged",
      severity: "warning",
      expr: buildThresholdExpression(
        ({ unacknowledgedShare }) => unacknowledgedShare,
        (share) => `${queue("messages_unacked")} / (${depth} >= ${BACKLOG_FLOOR}) > ${share}`,
      ),
      summary: `${QUEUE}: ${SHARE} of the backlog is delivered and not acknowledged.`,
      advice: "More consumers will not help. Look for a stuck acknowledgement path, or a missing prefetch.",
    },
    {
      alert: "RabbitMQBacklogGrowing",
      severity: "warning",
      expr: buildThresholdExpression(
        ({ purpose }) => (purpose === "work" ? BACKLOG_FLOOR : undefined),
        (floor) => `${depth} >= ${floor} and ${growing} unless ${catchingUp}`,
      ),
      summary: `${QUEUE} has grown to ${COUNT} messages while consumption is flat.`,
      advice: diagnose,
    },
    {
      alert: "RabbitMQDeadLetters",
      severity: "warning",
      expr: buildThresholdExpression(
        (thresholds) => (thresholds.purpose === "unroutable" ? undefined : thresholds.deadLetters),
        buildDepthCondition,
      ),
      summary: `${QUEUE} holds ${COUNT} dead letters.`,
      advice: "Run `warren dlq` to see why they were dead-lettered, and to replay them.",
    },
    {
      alert: "RabbitMQUnroutable",
      severity: "warning",
      expr: buildThresholdExpression(
        (thresholds) => (thresholds.purpose === "unroutable" ? thresholds.deadLetters : undefined),
        buildDepthCondition,
      ),
      summary: `${QUEUE} holds ${COUNT} messages that matched no binding.`,
      advice: "Compare their routing keys with the bindings: `warren route` shows where a key leads.",
    },
  ];
}

function buildNodeAlerts({ alerts }: Model, scope: Scope): Alert[] {
  const { node, up, discards } = buildSeriesQueries(scope);
  const buildIncreaseCondition = (counter: string) =>
    `sum by (instance) (increase(${counter}[${formatSeconds(scope.intervalMs * TREND_INTERVALS)}])) > 0`;
  const memory = node("process_resident_memory_bytes");
  const buildAlarmAlert = (alert: string, kind: string, metric: string): Alert => ({
    alert,
    severity: "critical",
    expr: `${node(metric)} == 1`,
    immediate: true,
    summary: `${NODE} has a ${kind} alarm: every publisher is blocked.`,
    advice: "Do not restart. Run `warren status` to see which queues hold the most.",
  });
  const drain = "Drain or purge the largest queues before publishers are blocked.";
  return [
    buildAlarmAlert("RabbitMQMemoryAlarm", "memory", "alarms_memory_used_watermark"),
    buildAlarmAlert("RabbitMQDiskAlarm", "disk", "alarms_free_disk_space_watermark"),
    {
      alert: "RabbitMQMemoryNearAlarm",
      severity: "warning",
      expr: `${memory} / ${node("resident_memory_limit_bytes")} > ${NEAR_LIMIT}`,
      summary: `${NODE} uses ${SHARE} of its memory watermark.`,
      advice: drain,
    },
    {
      alert: "RabbitMQDiskNearAlarm",
      severity: "warning",
      expr: `${node("disk_space_available_bytes")} < ${DISK_HEADROOM} * ${node("disk_space_available_limit_bytes")}`,
      summary: `${NODE} has only {{ $value | humanize1024 }}B of disk left.`,
      advice: drain,
    },
    {
      alert: "RabbitMQMemoryHigh",
      severity: "warning",
      expr: alerts.memory === undefined ? undefined : `${memory} > ${alerts.memory}`,
      summary: `${NODE} uses {{ $value | humanize1024 }}B of memory.`,
      advice: "Run `warren status` to see which queues hold the most.",
    },
    {
      alert: "RabbitMQFileDescriptors",
      severity: "warning",
      expr: `${node("process_open_fds")} / ${node("process_max_fds")} > ${NEAR_LIMIT}`,
      summary: `${NODE} uses ${SHARE} of its file descriptors.`,
      advice: "Look for leaked connections, or raise `nofile`.",
    },
    {
      alert: "RabbitMQDiscards",
      severity: "warning",
      expr: DISCARD_REASONS.map(
        (reason) =>
          `label_replace(${buildIncreaseCondition(discards(reason))}, "reason", "${reason}", "", "")`,
      ).join("\nor "),
      immediate: true,
      summary: `${NODE} has discarded messages ({{ $labels.reason }}).`,
      advice: "Give the queue a `deadLetter` path. The broker does not say which queue it was.",
    },
    {
      alert: "RabbitMQUnroutableDropped",
      severity: "warning",
      expr: buildIncreaseCondition(node("global_messages_unroutable_dropped_total")),
      immediate: true,
      summary: `${NODE} has dropped messages that matched no binding.`,
      advice: "Look for a publisher with a wrong routing key or queue name.",
    },
    {
      alert: "RabbitMQNodeDown",
      severity: "critical",
      expr: `${up("node")} == 0`,
      summary: `${NODE} does not answer.`,
      advice: "Run `warren status`, and read the node's log.",
    },
    {
      alert: "RabbitMQScrapeDown",
      severity: "critical",
      expr: [
        `(${up("queues")} == 0 and on (instance) ${up("node")} == 1)`,
        `absent(${up("queues")})`,
        `absent(${up("node")})`,
      ].join("\nor "),
      summary: "Job {{ $labels.job }} collects nothing, so other alerts cannot fire.",
      advice: "Open the targets page of Prometheus.",
    },
  ];
}

/** A Prometheus rule file. Names reach annotations only through labels, so they are never read as templates. */
export function buildAlertRules(model: Model, version: string, scope: Scope) {
  const rules = [...buildQueueAlerts(model, version, scope), ...buildNodeAlerts(model, scope)].flatMap(
    ({ alert, severity, expr, summary, advice, immediate }) =>
      expr === undefined
        ? []
        : {
            alert,
            expr,
            for: formatSeconds(immediate ? 0 : scope.intervalMs * HOLD_INTERVALS),
            labels: { severity, broker: scope.name },
            annotations: { summary, description: advice },
          },
  );
  return { groups: [{ name: scope.name, interval: formatSeconds(scope.intervalMs), rules }] };
}
