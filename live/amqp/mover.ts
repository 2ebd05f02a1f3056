import { setTimeout as sleep } from "node:timers/promises";
import type { Channel, ConsumeMessage } from "amqplib";
import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { type ConnectionPair, openChannel } from "./connection-pair.ts";
import { Publisher, WINDOW } from "./publisher.ts";
import { cancelConsumerImmediately, type RawMessage } from "./raw.ts";

/** The number of remaining messages, ready plus unacknowledged, at which the final, paused copy starts. */
const FINAL_COPY_THRESHOLD = 100;
const PROGRESS_TIMEOUT_MS = 3000;
const STOP_TIMEOUT_MS = 5000;
const CONSUMER_TAG = "warren-";

export interface OutgoingMessage extends RawMessage {
  exchange: string;
  key: string;
}

/** The messages that are published for the next `deliveryCount` deliveries. */
export interface PublishBatch {
  deliveryCount: number;
  messages: OutgoingMessage[];
}

interface Delivery {
  message: ConsumeMessage;
  confirmed: boolean;
}

const sumBodyBytes = (deliveries: Delivery[]) =>
  deliveries.reduce((sum, { message }) => sum + message.content.length, 0);

export interface TransferOptions {
  sourceQueue: string;
  /** Must cover every delivery, in order. */
  buildBatches(deliveries: ConsumeMessage[]): Iterable<PublishBatch>;
  /** How long deliveries accumulate before they are passed to `buildBatches`. */
  lingerMs?: number;
  /** Awaited before each message is published. `flush` waits for the confirms of those before it. */
  reserveCapacity?(bytes: number, flush: () => Promise<void>): Promise<void> | undefined;
  signal: AbortSignal;
}

/** Moves a queue's messages in order until stopped, acknowledging each only after its copy is confirmed. */
export class Mover {
  publishedCount = 0;
  readonly moved = { messages: 0, bytes: 0 };
  private readonly unacknowledged: Delivery[] = [];
  private readonly unsent: Delivery[] = [];
  private receivedCount = 0;
  private bufferedBytes = 0;
  private largestMessageBytes = 1;
  private prefetch = 1;
  private isStopping = false;
  private subscribing = Promise.resolve();
  private sending = Promise.resolve();
  private failure?: unknown;
  private readonly connections: ConnectionPair;
  private readonly options: TransferOptions;
  private readonly channel: Channel;
  private readonly publisher: Publisher;

  static async start(connections: ConnectionPair, options: TransferOptions): Promise<Mover> {
    const [channel, publisher] = await Promise.all([
      openChannel(connections.reading),
      Publisher.open(connections.writing),
    ]);
    const mover = new Mover(connections, options, channel, publisher);
    await mover.subscribe();
    return mover;
  }

  private constructor(
    connections: ConnectionPair,
    options: TransferOptions,
    channel: Channel,
    publisher: Publisher,
  ) {
    this.connections = connections;
    this.options = options;
    this.channel = channel;
    this.publisher = publisher;
  }

  /** Resolves when little is left, when the queue fills faster than it empties, or when another consumer joins. */
  async waitUntilNearlyDone(): Promise<void> {
    let minimum = { count: Number.POSITIVE_INFINITY, at: 0 };
    for (;;) {
      const { messageCount, consumerCount } = await this.checkSourceQueue();
      const count = messageCount + this.unacknowledged.length;
      if (consumerCount > 1 || (consumerCount === 1 && count <= FINAL_COPY_THRESHOLD)) return;
      if (consumerCount === 1 && count < minimum.count) minimum = { count, at: Date.now() };
      else if (minimum.at > 0 && Date.now() - minimum.at > PROGRESS_TIMEOUT_MS) return;
      await sleep(20);
    }
  }

  /** Resolves when everything that the queue held at the call has been copied and acknowledged. */
  async waitUntilCaughtUp(): Promise<void> {
    for (let intervalMs = 1; ; intervalMs = Math.min(2 * intervalMs, 20)) {
      // A quorum queue that is slow to answer reports no messages and no consumers.
      const { messageCount, consumerCount } = await this.checkSourceQueue();
      if (messageCount === 0 && consumerCount > 0) break;
      await sleep(intervalMs);
    }
    // The reply can overtake deliveries. A second one cannot.
    await this.checkSourceQueue();
    const { receivedCount } = this;
    while (this.moved.messages < receivedCount) await this.awaitUnlessFailed(sleep(1));
  }

  /** Closing a channel at once would discard acknowledgements that a quorum queue has yet to apply. */
  async stop(): Promise<void> {
    this.isStopping = true;
    await this.awaitUnlessFailed(this.subscribing);
    await this.awaitUnlessFailed(this.channel.cancel(CONSUMER_TAG + this.prefetch));
    const deadline = Date.now() + STOP_TIMEOUT_MS;
    while ((await this.checkSourceQueue()).consumerCount > 0 && Date.now() < deadline) await sleep(2);
    while (this.moved.messages < this.receivedCount) await this.awaitUnlessFailed(sleep(1));
    await Promise.all([this.channel.close(), this.publisher.channel.close()]);
  }

  async abort(): Promise<void> {
    this.recordFailure(new Error("The mover was aborted"));
    this.addBufferedBytes(-this.bufferedBytes);
    this.addBufferedBytes = () => {};
    await this.channel.close().catch(() => {});
  }

  /** Counts `bytes` towards the connections' buffer limit. */
  private addBufferedBytes = (bytes: number): void => {
    this.bufferedBytes += bytes;
    this.connections.addBufferedBytes(bytes);
  };

  private checkSourceQueue() {
    return this.awaitUnlessFailed(this.channel.checkQueue(this.options.sourceQueue));
  }

  /** Awaits `promise`, but throws on a failure or abort: under backpressure the broker's reply may never be read. */
  private async awaitUnlessFailed<Result>(promise: Promise<Result>): Promise<Result> {
    const outcome = promise.then((result) => ({ result }));
    outcome.catch(() => {});
    for (;;) {
      this.options.signal.throwIfAborted();
      const failure = this.failure ?? this.publisher.failure;
      if (failure) throw failure;
      const settled = await Promise.race([outcome, sleep(100, undefined, { ref: false })]);
      if (settled) return settled.result;
    }
  }

  private async subscribe(): Promise<void> {
    await this.channel.prefetch(this.prefetch);
    await this.channel.consume(this.options.sourceQueue, (message) => this.handleDelivery(message), {
      consumerTag: CONSUMER_TAG + this.prefetch,
    });
  }

  private handleDelivery(message: ConsumeMessage | null): void {
    if (!message) {
      this.recordFailure(
        new UserError(
          `Queue ${quoteName(this.options.sourceQueue)} was deleted while Warren was reading it.`,
        ),
      );
      return;
    }
    const delivery = { message, confirmed: false };
    this.receivedCount++;
    this.largestMessageBytes = Math.max(this.largestMessageBytes, message.content.length);
    this.unacknowledged.push(delivery);
    this.addBufferedBytes(message.content.length);
    if (this.unsent.push(delivery) === 1) {
      this.sending = this.sending.then(() => this.publishPending());
      this.sending.catch((error) => this.recordFailure(error));
    }
    const prefetch = Math.min(
      WINDOW.messages,
      Math.ceil(WINDOW.bytes / this.largestMessageBytes),
      25 * this.prefetch,
    );
    const isFull = this.unacknowledged.length === this.prefetch;
    if (isFull && prefetch !== this.prefetch && !this.isStopping) {
      this.subscribing = this.changePrefetch(prefetch).catch((error) => this.recordFailure(error));
    }
  }

  private async publishPending(): Promise<void> {
    const { options, publisher } = this;
    if (options.lingerMs) await sleep(options.lingerMs);
    const deliveries = this.unsent.splice(0);
    for (const { deliveryCount, messages } of options.buildBatches(
      deliveries.map(({ message }) => message),
    )) {
      const batchDeliveries = deliveries.splice(0, deliveryCount);
      let unconfirmed = messages.length;
      for (const message of messages) {
        if (this.failure) throw this.failure;
        await options.reserveCapacity?.(message.content.length, () => publisher.flush());
        await publisher.send(message.exchange, message.key, message, () => {
          this.publishedCount++;
          if (--unconfirmed === 0) this.markConfirmed(batchDeliveries);
        });
      }
    }
  }

  private markConfirmed(deliveries: Delivery[]): void {
    for (const delivery of deliveries) delivery.confirmed = true;
    this.addBufferedBytes(-sumBodyBytes(deliveries));
    queueMicrotask(() => this.acknowledgeConfirmed());
  }

  /**
   * Prefetch counts messages, so it starts at one and grows as far as their size allows. It changes only while
   * the window is full: a quorum queue would mark a delivery that crosses the cancel as redelivered.
   */
  private async changePrefetch(prefetch: number): Promise<void> {
    cancelConsumerImmediately(this.channel, CONSUMER_TAG + this.prefetch);
    while (this.unacknowledged.length > 0) await this.awaitUnlessFailed(sleep(1));
    this.prefetch = prefetch;
    await this.subscribe();
  }

  private acknowledgeConfirmed(): void {
    if (!this.unacknowledged[0]?.confirmed) return;
    const firstUnconfirmedIndex = this.unacknowledged.findIndex(({ confirmed }) => !confirmed);
    const confirmedDeliveries = this.unacknowledged.splice(
      0,
      firstUnconfirmedIndex < 0 ? this.unacknowledged.length : firstUnconfirmedIndex,
    );
    try {
      this.channel.ack((confirmedDeliveries.at(-1) as Delivery).message, true);
    } catch (error) {
      this.recordFailure(error);
    }
    this.moved.messages += confirmedDeliveries.length;
    this.moved.bytes += sumBodyBytes(confirmedDeliveries);
  }

  private recordFailure(error: unknown): void {
    this.failure ??= error;
  }
}
