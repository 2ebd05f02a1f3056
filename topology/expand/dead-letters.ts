import type { Path } from "../../config/findings.ts";
import type { QueueConfig } from "../../config/queue.ts";
import { getOwnProperty, omitUndefined } from "../../util/collections.ts";
import { quoteName } from "../../util/text.ts";
import { BUILT_IN_EXCHANGES, type Table } from "../model/objects.ts";
import type { VhostBuilder } from "./builder.ts";

/** Not the default exchange, because a queue that receives dead letters through that one cannot be rebuilt. */
const DEAD_LETTER_EXCHANGE = "warren.dead-letters";

export const getDeadLetterQueueName = (queue: string) => `${queue}.dead`;

/** Adds the dead-letter queue `name`, unless the user declared it. */
export function addDeadLetterQueue(builder: VhostBuilder, name: string, path: Path): void {
  if (getOwnProperty(builder.config.queues, name)) return;
  builder.addQueue(name, builder.defaultQueueType === "classic" ? "classic" : "quorum", {
    path,
    generated: "deadLetter",
  });
}

/** Adds the undeclared objects that `deadLetter` names. Returns the source queue's settings, by policy key. */
export function addDeadLetterPath(
  builder: VhostBuilder,
  source: string,
  deadLetter: QueueConfig["deadLetter"],
): Table {
  if (!deadLetter) return {};
  const options = deadLetter === true ? {} : deadLetter;
  const path = builder.getPath("queues", source, "deadLetter");
  const origin = { path, generated: "plumbing" } as const;
  const exchange = options.exchange ?? DEAD_LETTER_EXCHANGE;
  const queue =
    options.queue ?? (options.exchange === undefined ? getDeadLetterQueueName(source) : undefined);
  const routingKey = options.routingKey ?? (options.exchange ? undefined : queue);

  if (queue !== undefined) addDeadLetterQueue(builder, queue, path);
  if (queue !== undefined && exchange !== "") {
    const declaredType =
      getOwnProperty(builder.config.exchanges, exchange)?.type ?? BUILT_IN_EXCHANGES.get(exchange);
    const type = declaredType ?? (routingKey === undefined ? "fanout" : "direct");
    if (!declaredType) builder.addExchange(exchange, type, origin);
    if (type === "direct" && routingKey === undefined) {
      const message = `dead letters keep their own routing keys, so the direct exchange ${quoteName(exchange)} would not send them all to ${quoteName(queue)}`;
      builder.reportError("dead-letter-key", path, message, "Add `routingKey`.");
    }
    builder.addBinding(exchange, "queue", queue, origin, {
      key: routingKey ?? (type === "topic" ? "#" : ""),
    });
  }
  return omitUndefined({
    "dead-letter-exchange": exchange,
    "dead-letter-routing-key": routingKey,
    "dead-letter-strategy": options.strategy,
  });
}
