import type { QueueConfig } from "../../config/queue.ts";
import type { Table } from "../model/objects.ts";
import type { VhostBuilder } from "./builder.ts";
import { addDeadLetterQueue, getDeadLetterQueueName } from "./dead-letters.ts";
import { addHeadersRouter, addWaitQueue, buildHeadersMatch } from "./waits.ts";

/**
 * Wait queue N returns a message through an exchange of its own, which the broker names in
 * `x-last-death-exchange` at the next rejection. So attempts are counted, and the routing key is kept.
 * Each choice is one binding with an alternate exchange, so that an edit never routes a message twice.
 * Returns the work queue's settings.
 */
export function addRetryLoop(
  builder: VhostBuilder,
  queue: string,
  waits: number[],
  deadLetter: QueueConfig["deadLetter"],
): Table {
  const path = builder.getPath("queues", queue, "retry");
  const origin = { path, generated: "plumbing" } as const;
  const {
    queue: parkingQueue = getDeadLetterQueueName(queue),
    strategy,
    ...route
  } = typeof deadLetter === "object" ? deadLetter : {};
  if (Object.keys(route).length > 0 || parkingQueue === queue) {
    builder.reportError(
      "retry-dead-letter",
      path,
      "`retry` takes over the queue's dead-letter exchange, and parks messages in another queue",
      "Name only the parking queue: `deadLetter: { queue: NAME }`.",
    );
  }
  const getExchangeName = (role: string) => `warren.retry.${queue}.${role}`;
  const addFanout = (destination: string, role: string) => {
    builder.addExchange(getExchangeName(role), "fanout", origin, { internal: true });
    builder.addBinding(getExchangeName(role), "queue", destination, origin);
    return getExchangeName(role);
  };
  const getReturnRole = (step: number) => `back-${step}`;
  const buildReturnMatch = (step: number) =>
    buildHeadersMatch({ "x-last-death-exchange": getExchangeName(getReturnRole(step)) });
  const [firstWait, ...laterWaits] = waits.map((waitMs, index) =>
    addWaitQueue(builder, `${queue}.${index + 1}`, waitMs, addFanout(queue, getReturnRole(index + 1)), path),
  );

  addDeadLetterQueue(builder, parkingQueue, path);
  const park = addFanout(parkingQueue, "park");
  const dead = addHeadersRouter(builder, getExchangeName("dead"), park, path);
  const rejected = addHeadersRouter(
    builder,
    getExchangeName("rejected"),
    addFanout(firstWait as string, "first"),
    path,
  );
  const again = addHeadersRouter(builder, getExchangeName("again"), park, path);

  builder.addBinding(
    dead,
    "exchange",
    rejected,
    origin,
    buildHeadersMatch({ "x-last-death-reason": "rejected" }),
  );
  for (const index of waits.keys())
    builder.addBinding(rejected, "exchange", again, origin, buildReturnMatch(index + 1));
  for (const [index, wait] of laterWaits.entries()) {
    builder.addBinding(again, "queue", wait, origin, buildReturnMatch(index + 1));
  }
  return { "dead-letter-exchange": dead, ...(strategy && { "dead-letter-strategy": strategy }) };
}
