import type { Diagnosis } from "../../topology/model/reports.ts";
import { formatQueueName, type QueueName } from "../../util/format.ts";

export const createQueueDiagnosisFactory =
  (queue: QueueName) =>
  (severity: Diagnosis["severity"], rule: string, message: string, next: string): Diagnosis => ({
    severity,
    rule,
    vhost: queue.vhost,
    queue: queue.name,
    message: `${formatQueueName(queue)} ${message}`,
    next,
  });
