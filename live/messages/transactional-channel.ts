import type { Channel, ChannelModel, Message } from "amqplib";
import { openChannel } from "../amqp/connection-pair.ts";
import { callTransactionMethod } from "../amqp/raw.ts";

const COMMIT_INTERVAL_MS = 250;

/**
 * A channel that holds unacknowledged messages. The broker buffers a burst of acknowledgements to a quorum
 * queue, and discards them if the channel closes. A transaction turns them into one command, which is sent at once.
 */
export class TransactionalChannel {
  unacknowledgedCount = 0;
  readonly openedAt = Date.now();
  private uncommitted = false;
  private committedAt = Date.now();
  readonly channel: Channel;

  private constructor(channel: Channel) {
    this.channel = channel;
  }

  static async open(connection: ChannelModel): Promise<TransactionalChannel> {
    const channel = await openChannel(connection);
    await callTransactionMethod(channel, "select");
    return new TransactionalChannel(channel);
  }

  /** Acknowledges `message`. On a closed channel this does nothing, and the next commit fails. */
  remove(message: Message): void {
    this.uncommitted = true;
    try {
      this.channel.ack(message);
    } catch {
      return;
    }
    this.unacknowledgedCount--;
    if (Date.now() - this.committedAt > COMMIT_INTERVAL_MS) this.commit().catch(() => {});
  }

  /** Requeues every unacknowledged message at the next commit. */
  nackRemaining(): void {
    if (this.unacknowledgedCount === 0) return;
    this.uncommitted = true;
    this.channel.nackAll(true);
  }

  async commit(): Promise<void> {
    if (!this.uncommitted) return;
    this.uncommitted = false;
    this.committedAt = Date.now();
    await callTransactionMethod(this.channel, "commit");
  }

  /** Commits and closes the channel, which requeues its unacknowledged messages. */
  async close(): Promise<void> {
    await this.commit();
    await this.channel.close();
  }
}
