import type { QueueAlerts } from "../../config/alerts.ts";
import { getObjectId } from "../model/identity.ts";
import { filterByKind, type Model } from "../model/objects.ts";
import { classifyQueues, type Purpose } from "./queue-purposes.ts";

/** A nearly empty healthy queue is all unacknowledged, so ratio and growth checks start at this depth. */
export const BACKLOG_FLOOR = 1000;

/** Warn when a node has used this share of its memory watermark or of its file descriptors. */
export const NEAR_LIMIT = 0.8;

/** Warn when free disk is less than this many times the limit at which the alarm fires. */
export const DISK_HEADROOM = 1.5;

/** An absent threshold is not checked. */
export interface Thresholds extends Omit<QueueAlerts, "noConsumer"> {
  purpose: Purpose;
  noConsumer: boolean;
}

export interface QueueThresholds extends Thresholds {
  vhost: string;
  name: string;
  sheddable: boolean;
}

/** `shared` is the topology's `alerts.queues`: its backlog thresholds are meant for work queues alone. */
export function resolveThresholds(
  purpose: Purpose,
  shared: QueueAlerts = {},
  queueAlerts: QueueAlerts = {},
): Thresholds {
  const { deadLetters = 0, noConsumer = true, ...backlog } = { ...shared, ...queueAlerts };
  if (purpose === "work") return { purpose, ...backlog, noConsumer };
  const { depth, depthCritical } = queueAlerts;
  const passiveThresholds = { purpose, depth, depthCritical, noConsumer: false };
  if (purpose === "deadLetter") return { ...passiveThresholds, deadLetters };
  return purpose === "unroutable"
    ? { ...passiveThresholds, deadLetters: queueAlerts.deadLetters ?? 0 }
    : passiveThresholds;
}

/** Returns each queue's thresholds for `warren status` and the Prometheus rules. */
export function listQueueThresholds({ objects, alerts }: Model, version: string): QueueThresholds[] {
  const purposes = classifyQueues(objects, version);
  return filterByKind(objects, "queue").map((queue) => ({
    vhost: queue.vhost,
    name: queue.name,
    sheddable: queue.origin.queue?.sheddable ?? false,
    ...resolveThresholds(
      purposes.get(getObjectId(queue)) ?? "work",
      alerts.queues,
      queue.origin.queue?.alerts,
    ),
  }));
}
