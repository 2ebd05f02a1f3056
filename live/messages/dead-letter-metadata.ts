// Derives from a message's headers why it was dead-lettered or unroutable.

import type { Message } from "amqplib";
import { getExchangeId, getObjectId } from "../../topology/model/identity.ts";
import { filterByKind } from "../../topology/model/objects.ts";
import type { DeadLetterMetadata } from "../../topology/model/reports.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import type { LiveQueue } from "./queues.ts";

export interface MessageFilter {
  from?: string;
  reason?: string;
  key?: string;
  contains?: string;
  olderThan?: number;
  newerThan?: number;
}

interface Death {
  queue: string;
  reason?: unknown;
  count?: unknown;
  time?: { value?: unknown };
  "routing-keys"?: unknown[];
}

/** Applications copy and forge `x-death`, so its shape is validated. */
function parseDeaths({ properties }: Message): Death[] {
  const deaths: unknown = properties.headers?.["x-death"];
  return Array.isArray(deaths) ? deaths.filter((death) => typeof death?.queue === "string") : [];
}

const toDate = (seconds: unknown) =>
  typeof seconds === "number" && seconds > 0 && seconds < 2 ** 32 ? new Date(1000 * seconds) : undefined;

/** The ids of the exchanges that applications publish to and that have an alternate exchange. */
export function findExchangesWithAlternate({ objects, version }: Snapshot, queues: LiveQueue[]): Set<string> {
  const policies = new PolicyIndex(objects, version);
  const exchangesWithAlternate = filterByKind(objects, "exchange").filter(
    (exchange) => !exchange.internal && policies.getAlternateExchange(exchange),
  );
  const ids = new Set(exchangesWithAlternate.map(getObjectId));
  for (const { vhost, settings } of queues)
    ids.delete(getExchangeId(vhost, String(settings["dead-letter-exchange"])));
  return ids;
}

export function parseDeadLetterMetadata(
  message: Message,
  queue: LiveQueue,
  exchangesWithAlternate: Set<string>,
): DeadLetterMetadata {
  const { fields, properties } = message;
  const deaths = parseDeaths(message);
  const { "x-last-death-queue": lastQueue, "x-last-death-reason": lastReason } = properties.headers ?? {};
  const death = deaths.find(({ queue, reason }) => queue === lastQueue && reason === lastReason) ?? deaths[0];
  const isUnroutable =
    queue.purpose !== "work" && exchangesWithAlternate.has(getExchangeId(queue.vhost, fields.exchange));
  if (isUnroutable || !death) {
    return {
      reason: isUnroutable ? "unroutable" : "unknown",
      source: isUnroutable ? { kind: "exchange", name: fields.exchange } : undefined,
      routingKey: fields.routingKey,
      time: toDate(properties.timestamp),
    };
  }
  const key = death["routing-keys"]?.[0];
  return {
    reason: String(death.reason),
    source: { kind: "queue", name: death.queue },
    routingKey: typeof key === "string" && Buffer.byteLength(key) <= 255 ? key : fields.routingKey,
    count: Number(death.count) || undefined,
    // Each entry keeps the time of the first death of its kind.
    time: toDate(Math.max(...deaths.map(({ time }) => Number(time?.value) || 0))),
  };
}

/** A message of unknown age matches neither age filter. */
export function matchesFilter(
  { content }: Message,
  metadata: DeadLetterMetadata,
  filter: MessageFilter,
): boolean {
  const { from, reason, key, contains, olderThan, newerThan } = filter;
  const age = Date.now() - (metadata.time?.getTime() ?? Number.NaN);
  return (
    (from === undefined || metadata.source?.name === from) &&
    (reason === undefined || metadata.reason === reason) &&
    (key === undefined || metadata.routingKey === key) &&
    (contains === undefined || content.includes(contains)) &&
    (olderThan === undefined || age > olderThan) &&
    (newerThan === undefined || age < newerThan)
  );
}
