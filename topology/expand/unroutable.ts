import { getOwnProperty } from "../../util/collections.ts";
import type { VhostBuilder } from "./builder.ts";

export const UNROUTABLE_EXCHANGE = "warren.unroutable";
export const UNROUTABLE_QUEUE = "unroutable";

/** Bounded and drop-head, so that misrouted messages neither fill the disk nor cause a publisher nack. */
const UNROUTABLE_LIMITS = {
  "x-max-length": 10_000,
  "x-max-length-bytes": 64 * 2 ** 20,
  "x-overflow": "drop-head",
};

export function addUnroutablePath(builder: VhostBuilder): void {
  const origin = { path: builder.getPath("unroutable"), generated: "unroutable" } as const;
  builder.addExchange(UNROUTABLE_EXCHANGE, "fanout", origin, { internal: true });
  if (!getOwnProperty(builder.config.queues, UNROUTABLE_QUEUE))
    builder.addQueue(UNROUTABLE_QUEUE, "quorum", origin, { arguments: UNROUTABLE_LIMITS });
  builder.addBinding(UNROUTABLE_EXCHANGE, "queue", UNROUTABLE_QUEUE, origin);
}
