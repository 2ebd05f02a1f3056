import { createExchange, filterByKind, TEMPORARY_PREFIX } from "../../topology/model/objects.ts";
import { getLimit } from "../../topology/rabbitmq/queue-limits.ts";
import { computeDigest } from "../../util/hash.ts";
import { waitUntil } from "../../util/polling.ts";
import { Publisher } from "../amqp/publisher.ts";
import type { RawMessage } from "../amqp/raw.ts";
import type { ManagementClient } from "../client/management.ts";
import { deleteObject } from "../client/objects.ts";
import type { MessageBrowser } from "./browser.ts";
import { readUnavailableCount } from "./counts.ts";
import type { LiveQueue } from "./queues.ts";

const EXCHANGE_PREFIX = `${TEMPORARY_PREFIX}replay.`;
/** How long to wait for the consumers of a full queue to free capacity. */
const CAPACITY_TIMEOUT_MS = 5000;

interface Destination {
  exchange: string;
  /** How many more messages are known to fit. */
  freeCapacity: number;
  isFull: boolean;
}

/**
 * Publishes to single queues. Each gets a private fanout exchange, which keeps the routing key and, unlike the
 * default exchange, ignores a `CC` header.
 */
export class Destinations {
  readonly byQueueName = new Map<string, Destination>();
  readonly publisher: Publisher;
  private readonly api: ManagementClient;

  constructor(publisher: Publisher, api: ManagementClient) {
    this.publisher = publisher;
    this.api = api;
  }

  private async declareDestination({ name }: LiveQueue): Promise<Destination> {
    const destination = { exchange: EXCHANGE_PREFIX + computeDigest(name), freeCapacity: 0, isFull: false };
    this.byQueueName.set(name, destination);
    await this.publisher.channel.assertExchange(destination.exchange, "fanout", { autoDelete: true });
    await this.publisher.channel.bindQueue(name, destination.exchange, "");
    return destination;
  }

  private async waitForCapacity(queue: LiveQueue): Promise<number> {
    const maxLength = getLimit(queue.settings, "max-length");
    if (maxLength === Infinity) return Infinity;
    await this.publisher.flush();
    const maxReadyCount = maxLength - (await readUnavailableCount(this.api, queue));
    let freeCapacity = 0;
    const isSettled = async () => {
      const { messageCount, consumerCount } = await this.publisher.channel.checkQueue(queue.name);
      freeCapacity = maxReadyCount - messageCount;
      return freeCapacity > 0 || consumerCount === 0;
    };
    await waitUntil(isSettled, { timeoutMs: CAPACITY_TIMEOUT_MS, minIntervalMs: 50 });
    return freeCapacity;
  }

  /** Returns false without publishing once `queue` has reached `max-length`. */
  async send(
    queue: LiveQueue,
    routingKey: string,
    message: RawMessage,
    onConfirm: () => void,
  ): Promise<boolean> {
    const destination = this.byQueueName.get(queue.name) ?? (await this.declareDestination(queue));
    if (destination.freeCapacity <= 0 && !destination.isFull)
      destination.freeCapacity = await this.waitForCapacity(queue);
    destination.isFull = destination.freeCapacity-- <= 0;
    if (!destination.isFull) await this.publisher.send(destination.exchange, routingKey, message, onConfirm);
    return !destination.isFull;
  }
}

/** Deletes the temporary exchanges afterwards, and first those of a run that was killed. */
export async function withDestinations<Result>(
  { session, snapshot }: MessageBrowser,
  vhost: string,
  callback: (destinations: Destinations) => Promise<Result>,
): Promise<Result> {
  for (const exchange of filterByKind(snapshot.objects, "exchange")) {
    if (exchange.name.startsWith(EXCHANGE_PREFIX)) await deleteObject(session.api, exchange);
  }
  const destinations = new Destinations(await Publisher.open(await session.connect(vhost)), session.api);
  try {
    return await callback(destinations);
  } finally {
    for (const { exchange } of destinations.byQueueName.values())
      await deleteObject(session.api, createExchange(vhost, exchange, "fanout")).catch(() => {});
  }
}
