import type { Queue, Table } from "../../model/objects.ts";
import { getLimit, rejectsPublishes } from "../../rabbitmq/queue-limits.ts";

export interface LengthLimits {
  maxMessages: number;
  maxBytes: number;
  rejectsPublishes: boolean;
}

export function getLengthLimits({ type }: Pick<Queue, "type">, settings: Table): LengthLimits {
  return {
    maxMessages: getLimit(settings, "max-length"),
    maxBytes: getLimit(settings, "max-length-bytes"),
    rejectsPublishes: rejectsPublishes(type, settings),
  };
}

export const exceedsLimits = (
  backlog: { messages?: number; bytes?: number },
  limits: LengthLimits,
): boolean => (backlog.messages ?? 0) > limits.maxMessages || (backlog.bytes ?? 0) > limits.maxBytes;
