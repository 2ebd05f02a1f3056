import type { QueueConfig } from "../../config/queue.ts";
import { omitUndefined } from "../../util/collections.ts";
import type { Json, Table } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import type { VhostBuilder } from "./builder.ts";

/** Returns the settings for `queue.delayedRetry`, by policy key. Reports the cases that the broker would ignore or refuse. */
export function expandDelayedRetry(builder: VhostBuilder, name: string, queue: QueueConfig): Table {
  if (!queue.delayedRetry) return {};
  const { min, max, type = "all" } = queue.delayedRetry;
  const { version } = builder.target;
  const capabilities = getCapabilities(version);
  const reportError = (message: string, fix: string): Table => {
    builder.reportError("delayed-retry", builder.getPath("queues", name, "delayedRetry"), message, fix);
    return {};
  };
  if (!capabilities.delayedRetry)
    return reportError(
      `delayed retry needs RabbitMQ 4.3, and the broker is ${version}`,
      "Use `retry`, which works on every version, or upgrade.",
    );
  if (queue.type !== "quorum")
    return reportError(`a ${queue.type} queue has no delayed retry`, "Use `type: quorum`, or remove this.");
  if (queue.settings === "policy" && !capabilities.delayedRetryPolicy)
    return reportError(
      `RabbitMQ ${version} refuses delayed retry in a policy`,
      "Use `settings: arguments`, or upgrade to 4.3.1.",
    );
  if (min < 1) return reportError("a `min` of 0 disables delayed retry", "Set `min` to 1ms or more.");
  if (max !== undefined && max < min)
    return reportError(`\`max\` (${max} ms) is below \`min\` (${min} ms)`, "Raise `max`, or remove it.");
  return omitUndefined<Json>({
    "delayed-retry-type": type,
    "delayed-retry-min": min,
    "delayed-retry-max": max,
  });
}
