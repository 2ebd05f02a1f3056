import type { Channel, Message } from "amqplib";
import type { Queue } from "../../topology/model/objects.ts";
import { waitUntil } from "../../util/polling.ts";

/** With 32 commands pending, a channel buffers further requeues to a quorum queue, and RabbitMQ 4.3 reverses those. */
const REQUEUE_GROUP_SIZE = 16;
const REQUEUE_TIMEOUT_MS = 500;
const DELIVERY_TIMEOUT_MS = 10_000;
/** From RabbitMQ 4.0, this puts each of Warren's consumers ahead of the applications' waiting ones. */
const CONSUMER_PRIORITY = 2 ** 31 - 1;

type DeliveryFields = Message["fields"];

interface Consumer {
  tag: string;
  /** How many more messages its prefetch allows. */
  credit: number;
}

export const refusesBasicGet = (queue: Queue): boolean =>
  queue.type === "quorum" && queue.arguments["x-single-active-consumer"] === true;

/** Messages that are received and not acknowledged. Until requeued, they neither expire nor count towards a length limit. */
export class UnackedMessageSet {
  private readonly deliveriesByQueue = new Map<string, DeliveryFields[]>();
  private readonly consumersByQueue = new Map<string, Consumer>();
  private readonly channel: Channel;

  constructor(channel: Channel) {
    this.channel = channel;
  }

  get size(): number {
    return this.deliveriesByQueue.values().reduce((sum, { length }) => sum + length, 0);
  }

  get isConsuming(): boolean {
    return this.consumersByQueue.size > 0;
  }

  async fetchMessages(queueName: string, maxCount: number): Promise<void> {
    for (let count = 0; count < maxCount; count++) {
      const message = await this.channel.get(queueName);
      if (!message) return;
      this.deliveriesByQueue.getOrInsert(queueName, []).push(message.fields);
    }
  }

  /**
   * Like `fetchMessages`, for a queue that `refusesBasicGet`. The consumer stays subscribed until `requeueMessages`, so
   * no other becomes active. Returns false if no consumer took a ready message in time. The queue must have no other active consumer.
   */
  async consumeMessages(queueName: string, maxCount: number): Promise<boolean> {
    const initialCount = await this.readReadyCount(queueName);
    if (initialCount === 0) return true;
    if (!this.consumersByQueue.get(queueName)?.credit)
      await this.replaceConsumer(queueName, Math.min(maxCount, initialCount));
    return waitUntil(async () => (await this.readReadyCount(queueName)) < initialCount, {
      timeoutMs: DELIVERY_TIMEOUT_MS,
    });
  }

  /** Requeues one message at a time, because a quorum queue orders them by their return. Closes the channel. */
  async requeueMessages(): Promise<void> {
    for (const [queueName, deliveries] of this.deliveriesByQueue) {
      const pending = deliveries.splice(0, await this.stopDeliveries(queueName, deliveries));
      // The count stops rising if messages are consumed, expire or are delayed. Then there is no order to keep.
      let isCountRising = true;
      while (pending.length > 0) {
        const group = pending.splice(0, REQUEUE_GROUP_SIZE);
        const expectedCount: number = isCountRising
          ? (await this.readReadyCount(queueName)) + group.length
          : 0;
        for (const fields of group) this.channel.nack({ fields } as Message);
        isCountRising &&= await waitUntil(
          async () => (await this.readReadyCount(queueName)) >= expectedCount,
          {
            timeoutMs: REQUEUE_TIMEOUT_MS,
          },
        );
      }
    }
    await this.channel.close();
  }

  /**
   * Returns how many of `deliveries` can be requeued without being delivered to Warren again. A last consumer stays
   * active with the next message, which returns behind the others when the channel closes.
   */
  private async stopDeliveries(queueName: string, deliveries: DeliveryFields[]): Promise<number> {
    const consumer = this.consumersByQueue.get(queueName);
    if (!consumer) return deliveries.length;
    const waitUntilFull = (current: Consumer) =>
      waitUntil(async () => current.credit === 0 || (await this.readReadyCount(queueName)) === 0, {
        timeoutMs: DELIVERY_TIMEOUT_MS,
      });
    await waitUntilFull(consumer);
    const lastConsumer = await this.replaceConsumer(queueName, 1);
    await waitUntilFull(lastConsumer);
    if (lastConsumer.credit === 0) return deliveries.length - 1;
    await this.channel.cancel(lastConsumer.tag);
    return deliveries.length;
  }

  /** A consumer's prefetch is fixed, so receiving more messages takes a new consumer. */
  private async replaceConsumer(queueName: string, prefetch: number): Promise<Consumer> {
    const previous = this.consumersByQueue.get(queueName);
    const consumer = { tag: `warren-${crypto.randomUUID()}`, credit: prefetch };
    const recordDelivery = (message: Message | null) => {
      if (!message) return;
      consumer.credit--;
      this.deliveriesByQueue.getOrInsert(queueName, []).push(message.fields);
    };
    await this.channel.prefetch(prefetch);
    await this.channel.consume(queueName, recordDelivery, {
      consumerTag: consumer.tag,
      priority: CONSUMER_PRIORITY,
    });
    this.consumersByQueue.set(queueName, consumer);
    if (previous) await this.channel.cancel(previous.tag);
    return consumer;
  }

  private async readReadyCount(queueName: string): Promise<number> {
    return (await this.channel.checkQueue(queueName)).messageCount;
  }
}
