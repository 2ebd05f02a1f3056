import { setTimeout as sleep } from "node:timers/promises";
import type { Channel } from "amqplib";
import type { Queue, Table } from "../../topology/model/objects.ts";
import { getLengthLimits, type LengthLimits } from "../../topology/plan/rebuild/limits.ts";
import { quoteName } from "../../util/text.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { PublishRejectedError } from "../amqp/publisher.ts";
import { refusesBasicGet, UnackedMessageSet } from "../amqp/unacked-messages.ts";
import type { RebuildContext } from "./context.ts";

/** The total time for which a copy waits for consumers to free capacity. */
const CAPACITY_TIMEOUT_MS = 10_000;
const POLL_INTERVAL_MS = 10;
const MAX_FETCH_COUNT = 500;
/**
 * Keeps a copy from overflowing a queue that has a length limit, by waiting for its consumers. If they are too slow,
 * a `drop-head` queue overflows as it would without the copy. From a `reject-publish` queue the oldest messages are
 * held unacknowledged instead, because a message that was confirmed to its publisher must not be rejected.
 */
export class CapacityLimiter {
  /** Upper bounds of the queue's ready messages and their size. */
  private readyCount = Number.POSITIVE_INFINITY;
  private readyBytes = 0;
  private largestMessageBytes = 0;
  private remainingWaitMs = CAPACITY_TIMEOUT_MS;
  private hasUnknownSizes = false;
  private isOverflowing = false;
  private readonly heldMessages: UnackedMessageSet;
  private readonly channel: Channel;
  private readonly queue: Queue;
  private readonly limits: LengthLimits;

  /** Returns undefined if `settings` has no length limit. */
  static async open(
    { connections }: RebuildContext,
    queue: Queue,
    settings: Table,
  ): Promise<CapacityLimiter | undefined> {
    const limits = getLengthLimits(queue, settings);
    if (!Number.isFinite(Math.min(limits.maxMessages, limits.maxBytes))) return undefined;
    return new CapacityLimiter(await openChannel(connections.writing), queue, limits);
  }

  private constructor(channel: Channel, queue: Queue, limits: LengthLimits) {
    this.channel = channel;
    this.queue = queue;
    this.limits = limits;
    this.heldMessages = new UnackedMessageSet(channel);
  }

  /** Stops waiting for consumers, for use while they are paused. */
  disableWait(): void {
    this.remainingWaitMs = 0;
  }

  /** Treats the queue as full of messages of unknown size. */
  assumeFull(): void {
    this.hasUnknownSizes = true;
    this.readyBytes = this.limits.maxBytes;
  }

  async reserveCapacity(messageBytes: number, flushPublishes: () => Promise<void>): Promise<void> {
    this.largestMessageBytes = Math.max(this.largestMessageBytes, messageBytes);
    while (!this.isOverflowing && !this.hasCapacity(messageBytes)) {
      await flushPublishes();
      const { messageCount, consumerCount } = await this.channel.checkQueue(this.queue.name);
      this.readyCount = messageCount;
      this.hasUnknownSizes &&= messageCount > 0;
      if (!this.hasUnknownSizes)
        this.readyBytes = Math.min(this.readyBytes, messageCount * this.largestMessageBytes);
      if (this.hasCapacity(messageBytes)) break;
      if (consumerCount > 0 && this.remainingWaitMs > 0 && !this.heldMessages.isConsuming) {
        this.remainingWaitMs -= POLL_INTERVAL_MS;
        await sleep(POLL_INTERVAL_MS);
      } else if (this.limits.rejectsPublishes) {
        await this.holdOldestMessages(consumerCount);
      } else this.isOverflowing = true;
    }
    this.readyCount++;
    this.readyBytes += messageBytes;
  }

  close(): Promise<void> {
    return this.heldMessages.requeueMessages();
  }

  private async holdOldestMessages(consumerCount: number): Promise<void> {
    const { name } = this.queue;
    const count = Math.min(this.heldMessages.size + 1, MAX_FETCH_COUNT);
    if (!refusesBasicGet(this.queue)) return this.heldMessages.fetchMessages(name, count);
    // Warren never preempts an active consumer: if a preempted one disconnects, RabbitMQ 4.3 keeps it and stops delivering.
    const canBecomeActive = consumerCount === 0 || this.heldMessages.isConsuming;
    if (canBecomeActive && (await this.heldMessages.consumeMessages(name, count))) return;
    throw new PublishRejectedError(
      `Queue ${quoteName(name)} is full, and its single active consumer did not free capacity.`,
    );
  }

  private hasCapacity(messageBytes: number): boolean {
    const { maxMessages, maxBytes } = this.limits;
    return (
      this.readyCount === 0 || (this.readyCount < maxMessages && this.readyBytes + messageBytes <= maxBytes)
    );
  }
}
