// Why messages wait in a queue. Each cause has a different remedy, so at most one is reported.

import { BACKLOG_FLOOR } from "../../topology/analysis/thresholds.ts";
import type { Diagnosis } from "../../topology/model/reports.ts";
import { formatDuration, formatQueueCommand, formatRate } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import { createQueueDiagnosisFactory } from "./diagnosis.ts";
import type { QueueHistory } from "./metrics.ts";
import { MIN_BACKLOG_MESSAGES, type MonitoredQueue } from "./monitored-queues.ts";
import { HISTORY_S, RECENT_S, STEP_S } from "./series.ts";

const STUCK_AFTER_MS = 30_000;
/** Applies from MIN_BACKLOG_MESSAGES unacknowledged messages, which one long job does not explain. */
const MANY_STUCK_AFTER_MS = 10_000;
const SURGE_FACTOR = 2;

function diagnoseNoConsumer(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages_ready: ready = 0, consumers, thresholds, message_stats: stats = {} } = queue;
  const polled = stats.get_details?.rate || stats.get_no_ack_details?.rate;
  if (ready === 0 || consumers !== 0 || !thresholds.noConsumer || polled) return undefined;
  const inflow = stats.publish_details?.rate;
  return createQueueDiagnosisFactory(queue)(
    "critical",
    "no-consumer",
    `has no consumer: ${formatCount(ready, "message")} waiting${inflow ? `, arriving at ${formatRate(inflow)}` : ""}.`,
    `Start its consumer. If nothing should reach it, correct its bindings and run ${formatQueueCommand(queue, "purge")}.`,
  );
}

function diagnosePoisonLoop(queue: MonitoredQueue): Diagnosis | undefined {
  const { redelivered, delivered, finished, held } = queue.history;
  const redeliveryRate = redelivered.getRate();
  // After a consumer's restart, messages are redelivered too, but only once, and are then acknowledged.
  const looping =
    redelivered.isIncreasing &&
    delivered.getRate() - finished.getRate() - held.getRate() >= redeliveryRate / 2;
  if (!looping || redeliveryRate < delivered.getRate() / 10 || redelivered.getIncrease(RECENT_S) < 5)
    return undefined;
  return createQueueDiagnosisFactory(queue)(
    "critical",
    "poison-loop",
    `keeps redelivering: ${formatRate(redeliveryRate)} are redelivered, and ${formatRate(finished.getRate())} are acknowledged.`,
    "A consumer requeues, or crashes on, the same message. Reject it without requeue, and give the queue `retry`, or `deliveryLimit` with `deadLetter`. From RabbitMQ 4.3 that limit counts basic.reject, but not basic.nack.",
  );
}

function diagnoseStuckAcks(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages_unacknowledged: unacknowledgedCount = 0, consumers = 0, thresholds } = queue;
  const { held, finished, delivered } = queue.history;
  const waitMs =
    thresholds.stuckAfter ??
    (unacknowledgedCount >= MIN_BACKLOG_MESSAGES ? MANY_STUCK_AFTER_MS : STUCK_AFTER_MS);
  const seconds = waitMs / 1000;
  // Rejections are not counted, but they show as deliveries that do not add to what is held.
  const rejecting = delivered.getIncrease(seconds - STEP_S) > 0 && held.getIncrease(seconds) <= 0;
  if (
    unacknowledgedCount === 0 ||
    held.getValuesSince(seconds).includes(0) ||
    finished.getIncrease(seconds) > 0 ||
    rejecting
  )
    return;
  return createQueueDiagnosisFactory(queue)(
    "critical",
    "stuck-acks",
    `has ${formatCount(unacknowledgedCount, "unacknowledged message")} with ${formatCount(consumers, "consumer")}, and none was acknowledged for ${formatDuration(waitMs)} or more.`,
    "More consumers will not help: find what the handler waits for, or the path that skips the ack. Restarting the consumer requeues them. For long jobs, raise `alerts.stuckAfter`.",
  );
}

/** The median inflow of the minute before the backlog began, or 0 if the queue had no inflow. */
function getBaselineInflow({ ready, published }: QueueHistory): number {
  const backlogAgeSeconds =
    ready.getValuesSince(HISTORY_S).findIndex((length) => length < MIN_BACKLOG_MESSAGES) * STEP_S;
  const rates = Array.from({ length: RECENT_S / STEP_S }, (_, step) =>
    published.shiftBack(backlogAgeSeconds + step * STEP_S),
  )
    .filter((earlierSeries) => earlierSeries.getValueAgo(STEP_S) > 0)
    .map((earlierSeries) => earlierSeries.getRate(STEP_S))
    .sort((a, b) => a - b);
  return rates[Math.floor((rates.length - 1) / 2)] ?? 0;
}

/** Whether the backlog is one that consumers are not about to clear. */
export function isBacklogGrowing({ messages_ready: readyCount = 0, history }: MonitoredQueue): boolean {
  return (
    history.ready.isIncreasing &&
    readyCount >= Math.max(MIN_BACKLOG_MESSAGES, STEP_S * history.delivered.getRate())
  );
}

function diagnoseSlowConsumption(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages_ready: readyCount = 0, consumers = 0, history } = queue;
  const [inflow, outflow] = [history.published.getRate(), history.delivered.getRate()];
  const longWait =
    history.ready.getValueAgo(2 * STEP_S) >= MIN_BACKLOG_MESSAGES &&
    readyCount >= MIN_BACKLOG_MESSAGES + RECENT_S * outflow;
  const growing = isBacklogGrowing(queue);
  if (consumers === 0 || outflow === 0 || !(growing || longWait)) return undefined;
  const baselineInflow = getBaselineInflow(history);
  const flow = `${formatRate(inflow)} in and ${formatRate(outflow)} out through ${formatCount(consumers, "consumer")}, with ${formatCount(readyCount, "message")} waiting`;
  if (growing && baselineInflow > 0 && inflow >= SURGE_FACTOR * baselineInflow) {
    return createQueueDiagnosisFactory(queue)(
      "warning",
      "surge",
      `has a surge of inflow, from ${formatRate(baselineInflow)} to ${flow}.`,
      "Find the publisher that changed and slow it, or add consumers until the surge passes.",
    );
  }
  const drainEstimate =
    outflow > inflow
      ? ` It will take ${formatDuration((1000 * readyCount) / (outflow - inflow))} to clear.`
      : "";
  return createQueueDiagnosisFactory(queue)(
    "warning",
    "slow-consumers",
    `has slow consumers: ${flow}.${drainEstimate}`,
    "Add consumers, raise their prefetch, or speed up what they wait for.",
  );
}

function diagnoseUnacknowledgedShare(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages = 0, messages_unacknowledged: unacknowledgedCount = 0, thresholds } = queue;
  if (messages < BACKLOG_FLOOR || unacknowledgedCount <= messages * (thresholds.unacknowledgedShare ?? 1))
    return;
  return createQueueDiagnosisFactory(queue)(
    "warning",
    "unacknowledged",
    `has ${Math.round((100 * unacknowledgedCount) / messages)}% of its ${formatCount(messages, "message")} unacknowledged.`,
    "Consumers already hold these, so more of them will not help. Lower the prefetch, and look for a path that skips the ack.",
  );
}

function diagnoseDepth(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages = 0, messages_ready: ready = 0, thresholds } = queue;
  const critical = messages > (thresholds.depthCritical ?? Infinity);
  const limit = critical ? thresholds.depthCritical : thresholds.depth;
  if (limit === undefined || messages <= limit) return undefined;
  return createQueueDiagnosisFactory(queue)(
    critical ? "critical" : "warning",
    "depth",
    `holds ${formatCount(messages, "message")} (${ready.toLocaleString("en")} ready), over its threshold of ${limit.toLocaleString("en")}.`,
    `Watch it drain with \`warren status --watch\`, or drop stale messages with ${formatQueueCommand(queue, "purge")}.`,
  );
}

export function diagnoseBacklog(queue: MonitoredQueue): (Diagnosis | undefined)[] {
  if (queue.thresholds.purpose !== "work") return [diagnoseDepth(queue)];
  const cause =
    diagnoseNoConsumer(queue) ??
    diagnosePoisonLoop(queue) ??
    diagnoseStuckAcks(queue) ??
    diagnoseUnacknowledgedShare(queue) ??
    diagnoseSlowConsumption(queue);
  return [cause, diagnoseDepth(queue)];
}
