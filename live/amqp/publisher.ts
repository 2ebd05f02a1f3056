import type { ChannelModel, ConfirmChannel, Message } from "amqplib";
import { Refusal, UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { buildOversizedMessageRefusal, parseMessageSizeLimit } from "./message-size.ts";
import { publishRaw, type RawMessage } from "./raw.ts";

/** The maximum that is unconfirmed at any time, which bounds what an interruption can duplicate. */
export const WINDOW = { messages: 500, bytes: 4 * 1024 * 1024 };
const ALARM_TIMEOUT_MS = 5000;

/** A queue answered a message with a nack. */
export class PublishRejectedError extends UserError {}

/** No queue matched a message, which the broker returned. */
export class UnroutableError extends UserError {}

function toPublishError(error: Error): UserError {
  const limitBytes = parseMessageSizeLimit(error);
  if (limitBytes === undefined) return new UserError(`Cannot publish a message. ${error.message}`);
  const { reason, fix } = buildOversizedMessageRefusal(limitBytes);
  return new Refusal(`Cannot copy the backlog: ${reason}. ${fix}`);
}

/** Calls `report` if an alarm blocks `connection` for `ALARM_TIMEOUT_MS`. Returns a function that stops watching. */
export function watchResourceAlarm(connection: ChannelModel, report: (error: UserError) => void): () => void {
  let timer: NodeJS.Timeout | undefined;
  const handleUnblocked = () => clearTimeout(timer);
  const handleBlocked = (reason: string) => {
    const error = new UserError(
      `The broker is ${reason} and blocks publishers. Clear the alarm, then retry.`,
    );
    timer = setTimeout(report, ALARM_TIMEOUT_MS, error);
  };
  connection.setMaxListeners(0).on("blocked", handleBlocked).on("unblocked", handleUnblocked);
  return () => {
    handleUnblocked();
    connection.off("blocked", handleBlocked).off("unblocked", handleUnblocked);
  };
}

/** Publishes messages unchanged and in order. After the first that is nacked or returned, every call fails. */
export class Publisher {
  failure?: Error;
  private unconfirmedCount = 0;
  private unconfirmedBytes = 0;
  private waiters: (() => void)[] = [];
  readonly channel: ConfirmChannel;

  static async open(connection: ChannelModel): Promise<Publisher> {
    return new Publisher(connection, await connection.createConfirmChannel());
  }

  private constructor(connection: ChannelModel, channel: ConfirmChannel) {
    this.channel = channel;
    const stopWatching = watchResourceAlarm(connection, (error) => this.recordFailure(error));
    channel.on("error", (error) => this.recordFailure(toPublishError(error)));
    channel.on("return", ({ fields }: Message) => {
      this.recordFailure(
        new UnroutableError(
          `Message is unroutable: exchange ${quoteName(fields.exchange)} has no binding that matches routing key ${quoteName(fields.routingKey)}.`,
        ),
      );
    });
    channel.prependListener("close", () => {
      stopWatching();
      this.recordFailure(new UserError("The connection to the broker was lost."));
    });
  }

  /** Waits for capacity in `WINDOW`, then writes the message. Await each call. */
  async send(exchange: string, key: string, message: RawMessage, onConfirm?: () => void): Promise<void> {
    await this.waitUntil(
      () => this.unconfirmedCount < WINDOW.messages && this.unconfirmedBytes < WINDOW.bytes,
    );
    const size = message.content.length;
    publishRaw(this.channel, exchange, key, message, (nackError) => {
      this.unconfirmedCount--;
      this.unconfirmedBytes -= size;
      if (nackError)
        this.recordFailure(new PublishRejectedError("A queue refused a message: it is full or unavailable."));
      // A returned message is confirmed too, so no confirm after a failure can be trusted.
      if (!this.failure) onConfirm?.();
      this.notifyWaiters();
    });
    this.unconfirmedCount++;
    this.unconfirmedBytes += size;
  }

  /** Resolves once everything sent is confirmed. */
  flush(): Promise<void> {
    return this.waitUntil(() => this.unconfirmedCount === 0);
  }

  private async waitUntil(condition: () => boolean): Promise<void> {
    while (!this.failure && !condition()) await new Promise<void>((resolve) => this.waiters.push(resolve));
    if (this.failure) throw this.failure;
  }

  private recordFailure(error: Error): void {
    this.failure ??= error;
    this.notifyWaiters();
  }

  private notifyWaiters(): void {
    for (const resolve of this.waiters.splice(0)) resolve();
  }
}
