// AMQP 0-9-1 cannot browse a queue, so the reader consumes messages without acknowledging them, then requeues them.
import { setTimeout as sleep } from "node:timers/promises";
import type { Channel, ChannelModel, Message } from "amqplib";
import type { Queue } from "../../topology/model/objects.ts";
import { UserError } from "../../util/errors.ts";
import { formatDuration, formatQueueName } from "../../util/format.ts";
import { waitUntil } from "../../util/polling.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { keepRawProperties } from "../amqp/raw.ts";
import type { Session } from "../client/session.ts";
import type { ReadStrategy } from "./safety.ts";
import { TransactionalChannel } from "./transactional-channel.ts";

const BATCH_LIMITS = { initialMessages: 16, messages: 1000, bytes: 32 * 2 ** 20 };
const POLL_INTERVAL_MS = 250;
const DELIVERY_TIMEOUT_MS = 15_000;
const REQUEUE_TIMEOUT_MS = 1000;
/** The rest of the consumer timeout is left for confirms and acknowledgements in flight. */
const USABLE_TIMEOUT_SHARE = 0.75;

export interface MessageBatch {
  messages: Message[];
  /** Acknowledges `message`, which deletes it from the queue. */
  remove(message: Message): void;
  /** Throws if the queue is about to requeue unacknowledged messages, after which `remove` would have no effect. */
  assertWithinTimeout(): void;
}

class QueueReader {
  private readonly channels: TransactionalChannel[] = [];
  private batchSize = BATCH_LIMITS.initialMessages;
  private lastWasRedelivered = false;
  private readonly connection: ChannelModel;
  private readonly control: Channel;
  private readonly queue: Queue;
  private readonly strategy: ReadStrategy;
  /** Counts only messages that were ready at the start, so a replayed message that fails again is not read twice. */
  unreadCount: number;

  constructor(
    connection: ChannelModel,
    control: Channel,
    queue: Queue,
    strategy: ReadStrategy,
    readyCount: number,
  ) {
    this.connection = connection;
    this.control = control;
    this.queue = queue;
    this.strategy = strategy;
    this.unreadCount = readyCount;
  }

  private async readReadyCount(): Promise<number> {
    return (await this.control.checkQueue(this.queue.name)).messageCount;
  }

  /** Returns fewer than `count` messages if the rest expire or go to other consumers. */
  private async receiveMessages(channel: Channel, count: number): Promise<Message[]> {
    const messages: Message[] = [];
    const complete = Promise.withResolvers<void>();
    await channel.prefetch(count);
    const { consumerTag } = await channel.consume(this.queue.name, (message) => {
      if (message && messages.push(message) === count) complete.resolve();
    });
    for (let idleMs = 0; messages.length < count;) {
      const previousCount = messages.length;
      await Promise.race([complete.promise, sleep(POLL_INTERVAL_MS, undefined, { ref: false })]);
      idleMs = messages.length > previousCount ? 0 : idleMs + POLL_INTERVAL_MS;
      if (idleMs > 0 && (await this.readReadyCount()) === 0) break;
      if (idleMs > DELIVERY_TIMEOUT_MS) {
        throw new UserError(
          `No delivery from queue ${formatQueueName(this.queue)} within ${DELIVERY_TIMEOUT_MS / 1000} s although messages are ready. If it has \`x-single-active-consumer\`, stop the active consumer, then retry.`,
        );
      }
    }
    await channel.cancel(consumerTag);
    return messages;
  }

  private assertWithinTimeout(): void {
    const { consumerTimeoutMs } = this.strategy;
    const oldest = this.channels.find(({ unacknowledgedCount }) => unacknowledgedCount > 0);
    if (!oldest || Date.now() - oldest.openedAt < USABLE_TIMEOUT_SHARE * consumerTimeoutMs) return;
    throw new UserError(
      `Stopped reading ${formatQueueName(this.queue)} before its consumer timeout of ${formatDuration(consumerTimeoutMs)}. The remaining messages are still queued: run the command again, or raise the timeout.`,
    );
  }

  async readBatch(): Promise<MessageBatch> {
    const previous = this.channels.at(-1);
    await (previous?.unacknowledgedCount === 0 ? this.channels.pop()?.close() : previous?.commit());
    const current = await TransactionalChannel.open(this.connection);
    const messages = await this.receiveMessages(current.channel, Math.min(this.batchSize, this.unreadCount));
    current.unacknowledgedCount = messages.length;
    this.channels.push(current);
    const maxBodyBytes = Math.max(1, ...messages.map(({ content }) => content.length));
    this.batchSize = Math.min(
      4 * this.batchSize,
      BATCH_LIMITS.messages,
      Math.ceil(BATCH_LIMITS.bytes / maxBodyBytes),
    );
    this.unreadCount = messages.length === 0 ? 0 : this.unreadCount - messages.length;
    this.lastWasRedelivered = messages.at(-1)?.fields.redelivered ?? false;
    return {
      messages,
      remove: (message) => current.remove(message),
      assertWithinTimeout: () => this.assertWithinTimeout(),
    };
  }

  /**
   * A quorum queue puts a requeued message behind those requeued earlier. To keep the order, this first consumes
   * all redelivered messages, then requeues one batch at a time.
   */
  async requeueMessages(): Promise<void> {
    const ordersByRequeue =
      this.queue.type === "quorum" &&
      this.channels.some(({ unacknowledgedCount }) => unacknowledgedCount > 0);
    while (ordersByRequeue && this.lastWasRedelivered && this.unreadCount > 0) await this.readBatch();
    for (const channel of this.channels) {
      const expectedCount = (await this.readReadyCount()) + channel.unacknowledgedCount;
      if (this.strategy.requeueMethod === "nack") channel.nackRemaining();
      await channel.close();
      await waitUntil(async () => (await this.readReadyCount()) >= expectedCount, {
        timeoutMs: REQUEUE_TIMEOUT_MS,
      });
    }
  }
}

/**
 * Passes the ready messages to `onBatch` in delivery order, until it returns false. Requeues those that it does not
 * remove, in the same order. Returns the number of messages that were ready.
 */
export async function readQueue(
  session: Session,
  queue: Queue,
  strategy: ReadStrategy,
  onBatch: (batch: MessageBatch) => boolean | Promise<boolean>,
): Promise<number> {
  const connection = await session.connect(queue.vhost);
  keepRawProperties(connection);
  let isClosed = false;
  connection.once("close", () => {
    isClosed = true;
  });
  try {
    const control = await openChannel(connection);
    const { messageCount } = await control.checkQueue(queue.name);
    const reader = new QueueReader(connection, control, queue, strategy, messageCount);
    try {
      while (reader.unreadCount > 0 && (await onBatch(await reader.readBatch())));
    } finally {
      await reader.requeueMessages();
    }
    return messageCount;
  } catch (error) {
    if (error instanceof UserError) throw error;
    const reason = isClosed ? "the connection was lost" : (error as Error).message;
    throw new UserError(
      `Stopped reading ${formatQueueName(queue)}: ${reason}. The remaining messages are still queued.`,
      { cause: error },
    );
  } finally {
    await connection.close().catch(() => {});
  }
}
