// Messages that a queue has dead-lettered, is dropping, or would drop.

import type { Diagnosis } from "../../topology/model/reports.ts";
import { getLimit, hasDeadLetterExchange, rejectsPublishes } from "../../topology/rabbitmq/queue-limits.ts";
import { formatBytes, formatDuration, formatQueueCommand, formatRate } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import { isBacklogGrowing } from "./backlog.ts";
import { createQueueDiagnosisFactory } from "./diagnosis.ts";
import type { MonitoredQueue } from "./monitored-queues.ts";
import { RECENT_S, STEP_S, type TimeSeries } from "./series.ts";

/** A limit is reported only if the current rate reaches it within this time. */
export const FORECAST_HORIZON_S = 3600;

const isRejectingPublishes = ({ type, settings }: MonitoredQueue) => rejectsPublishes(type, settings);

/** The limit that the queue will reach first, and how many messages of the current average size still fit. */
function findNearestLimit(queue: MonitoredQueue) {
  const { settings, messages_ready: ready = 0, message_bytes_ready: size = 0 } = queue;
  const { "max-length": maxLength, "max-length-bytes": maxBytes } = settings;
  // Delayed messages and undelivered dead letters count towards `max-length`.
  const length = ready + (queue.messages_delayed ?? 0) + (queue.messages_dlx ?? 0);
  const limits: { text: string; freeCapacity: number }[] = [];
  if (typeof maxLength === "number")
    limits.push({ text: formatCount(maxLength, "message"), freeCapacity: maxLength - length });
  if (typeof maxBytes === "number" && size > 0) {
    limits.push({
      text: formatBytes(maxBytes),
      freeCapacity: Math.floor(((maxBytes - size) * ready) / size),
    });
  }
  return limits.sort((a, b) => a.freeCapacity - b.freeCapacity)[0];
}

function diagnoseDeadLetters(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages_ready: ready = 0, thresholds } = queue;
  if (ready <= (thresholds.deadLetters ?? Infinity)) return undefined;
  const [show, replay] = [
    formatQueueCommand(queue, "dlq", "show"),
    formatQueueCommand(queue, "dlq", "replay"),
  ];
  return thresholds.purpose === "unroutable"
    ? createQueueDiagnosisFactory(queue)(
        "warning",
        "unroutable",
        `holds ${formatCount(ready, "message")} that matched no binding.`,
        `See their exchanges and keys with ${show}. Add the binding, then run ${replay}.`,
      )
    : createQueueDiagnosisFactory(queue)(
        "warning",
        "dead-letters",
        `holds ${formatCount(ready, "dead letter")}.`,
        `See why with ${show}. Fix the cause, then run ${replay}.`,
      );
}

function diagnoseHeldDeadLetters(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages_dlx: held = 0, message_stats: stats, messages_details: change } = queue;
  // In a queue with traffic, some dead letters are always in flight.
  if (held === 0 || stats?.publish_details?.rate || change?.rate) return undefined;
  return createQueueDiagnosisFactory(queue)(
    "warning",
    "dead-letters-held",
    `cannot deliver ${formatCount(held, "dead letter")}: their destination is missing or full.`,
    "Run `warren plan` to see what is missing, or free capacity in the destination.",
  );
}

function diagnoseLengthLimit(queue: MonitoredQueue): Diagnosis | undefined {
  const nearest = findNearestLimit(queue);
  if (!nearest || queue.thresholds.purpose === "unroutable") return undefined;
  const next = `Clear the backlog, raise the limit and run \`pulumi up\`, or run ${formatQueueCommand(queue, "purge")}.`;
  const effect = isRejectingPublishes(queue)
    ? "refuses new messages"
    : `${hasDeadLetterExchange(queue.settings) ? "dead-letters" : "drops"} its oldest messages`;
  if (nearest.freeCapacity <= 0) {
    const severity = isRejectingPublishes(queue) ? "critical" : "warning";
    return createQueueDiagnosisFactory(queue)(
      severity,
      "full",
      `is at its limit of ${nearest.text}, and ${effect}.`,
      next,
    );
  }
  const growth = queue.history.ready.getRate();
  if (!isBacklogGrowing(queue) || nearest.freeCapacity > growth * FORECAST_HORIZON_S) return undefined;
  const message = `grows by ${formatRate(growth)} and reaches its limit of ${nearest.text} in ${formatDuration((1000 * nearest.freeCapacity) / growth)}. Then it ${effect}.`;
  return createQueueDiagnosisFactory(queue)("warning", "filling", message, next);
}

/**
 * The broker counts no discards by queue, so they are computed as published minus acknowledged minus the growth in
 * length. Counters and lengths are sampled at different times, so the traffic at both ends of the period is a tolerance.
 */
function diagnoseDiscards(queue: MonitoredQueue): Diagnosis | undefined {
  const { published, delivered, redelivered, finished, messages, held } = queue.history;
  if (hasDeadLetterExchange(queue.settings) || queue.thresholds.purpose === "unroutable") return undefined;
  const getSamplingError = (flow: TimeSeries) =>
    flow.getIncrease(2 * STEP_S) + flow.shiftBack(RECENT_S - STEP_S).getIncrease(2 * STEP_S);
  const unaccountedCount =
    published.getIncrease(RECENT_S) - finished.getIncrease(RECENT_S) - messages.getIncrease(RECENT_S);
  const rejected =
    delivered.getIncrease(RECENT_S) -
    redelivered.getIncrease(RECENT_S) -
    finished.getIncrease(RECENT_S) -
    held.getIncrease(RECENT_S);
  const overflowing = !isRejectingPublishes(queue) && (findNearestLimit(queue)?.freeCapacity ?? 1) <= 0;
  const causes = [
    overflowing && "overflowed",
    queue.settings["message-ttl"] !== undefined && "expired",
    rejected > getSamplingError(delivered) && "were rejected",
  ].filter(Boolean);
  if (causes.length === 0 || unaccountedCount <= getSamplingError(published)) return undefined;
  return createQueueDiagnosisFactory(queue)(
    "critical",
    "discards",
    `lost about ${formatCount(unaccountedCount, "message")} in the last minute: they ${causes.join(" or ")}, and it has no dead-letter exchange.`,
    "Give it `deadLetter: true` and run `pulumi up`.",
  );
}

function diagnoseTransientMessages(queue: MonitoredQueue): Diagnosis | undefined {
  const { messages = 0, messages_persistent: persistent = messages, type, durable, exclusive } = queue;
  if (type !== "classic" || !durable || exclusive || persistent >= messages) return undefined;
  return createQueueDiagnosisFactory(queue)(
    "advice",
    "transient",
    `is durable, but a restart would lose its ${formatCount(messages - persistent, "transient message")}.`,
    "Publish with delivery mode 2 (persistent), or make it a quorum queue.",
  );
}

/**
 * `reject-publish` limits only ready messages. At boot a classic queue applies its limit as `drop-head`, when the
 * messages that were unacknowledged are ready again.
 */
function diagnoseCrashExposure(queue: MonitoredQueue): Diagnosis | undefined {
  const { type, durable, exclusive, settings, messages = 0, message_bytes: bytes = 0 } = queue;
  if (type !== "classic" || !durable || exclusive || !isRejectingPublishes(queue)) return undefined;
  const [maxLength, maxBytes] = [getLimit(settings, "max-length"), getLimit(settings, "max-length-bytes")];
  if (messages <= maxLength && bytes <= maxBytes) return undefined;
  const [held, limit, excess] =
    messages > maxLength
      ? [messages, maxLength, messages - maxLength].map((count) => formatCount(count, "message"))
      : [bytes, maxBytes, bytes - maxBytes].map(formatBytes);
  const effect = hasDeadLetterExchange(settings) ? "dead-letter or lose" : "lose";
  return createQueueDiagnosisFactory(queue)(
    "warning",
    "crash-exposure",
    `holds ${held}, ready and unacknowledged, over its limit of ${limit}. A classic queue boots as drop-head, so a crash would ${effect} the oldest ${excess}.`,
    "Clear the backlog or raise the limit before any restart, or make it a quorum queue.",
  );
}

export const diagnoseLosses = (queue: MonitoredQueue): (Diagnosis | undefined)[] =>
  [
    diagnoseDiscards,
    diagnoseLengthLimit,
    diagnoseCrashExposure,
    diagnoseDeadLetters,
    diagnoseHeldDeadLetters,
    diagnoseTransientMessages,
  ].map((check) => check(queue));
