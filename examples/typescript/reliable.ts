// A publisher and a consumer that lose nothing, on amqplib.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import amqp, { type ChannelModel, type ConfirmChannel, type Message, type Options } from "amqplib";

const { AMQP_URL, AMQP_URL_FILE, STATE_DIR = "state" } = process.env;
const PREFETCH = 20;
const RETRY_DELAY_MS = 1000;

const stopping = new AbortController();

async function connect(): Promise<ChannelModel> {
  // Read on every attempt, so that a new password needs no restart.
  const address = AMQP_URL_FILE ? readFileSync(AMQP_URL_FILE, "utf8").trim() : AMQP_URL;
  if (!address) throw new Error("set AMQP_URL or AMQP_URL_FILE");
  const connection = await amqp.connect(address, { noDelay: true, timeout: 10_000 });
  connection.on("error", (error) => console.log(`connection lost: ${error.message}`));
  // During an alarm the broker stops reading. Nothing fails: confirms only come late.
  connection.on("blocked", (reason) => console.log(`blocked: ${reason}`));
  connection.on("unblocked", () => console.log("unblocked"));
  return connection;
}

/** Runs `useChannel` on a channel until it succeeds, with a new connection after each failure. */
async function runWithReconnect(useChannel: (channel: ConfirmChannel) => Promise<void>): Promise<void> {
  while (!stopping.signal.aborted) {
    let connection: ChannelModel | undefined;
    try {
      connection = await connect();
      const channel = await connection.createConfirmChannel();
      channel.on("error", (error) => console.log(`channel closed: ${error.message}`));
      return await useChannel(channel);
    } catch (error) {
      console.log(`trying again: ${(error as Error).message}`);
    } finally {
      await connection?.close().catch(() => {});
    }
    await sleep(RETRY_DELAY_MS);
  }
}

export interface OutgoingMessage {
  /** The same on every attempt, so that consumers can recognise a repeat. */
  id: string;
  exchange: string;
  key: string;
  body: unknown;
  headers?: Options.Publish["headers"];
}

/** Returns once the broker has confirmed every message. What it refused or never answered is sent again. */
export async function publish(messages: OutgoingMessage[]): Promise<void> {
  const unconfirmed = new Set(messages);
  const sendMessage = (channel: ConfirmChannel, message: OutgoingMessage) =>
    new Promise<void>((resolve) => {
      const { id, exchange, key, body, headers } = message;
      const options = { messageId: id, persistent: true, contentType: "application/json", headers };
      channel.publish(exchange, key, Buffer.from(JSON.stringify(body)), options, (error) => {
        if (!error && unconfirmed.delete(message)) console.log(`confirmed ${id}`);
        resolve();
      });
    });
  await runWithReconnect(async (channel) => {
    const pending = [...unconfirmed];
    // Batches bound what is in flight, without waiting for each confirm in turn.
    for (let start = 0; start < pending.length; start += 200) {
      await Promise.all(pending.slice(start, start + 200).map((message) => sendMessage(channel, message)));
    }
    if (unconfirmed.size > 0) throw new Error(`${unconfirmed.size} messages are unconfirmed`);
  });
}

/** Skips a message that was handled before. In a real service, record the id in the transaction that does the work. */
async function handleOnce(
  message: Message,
  handle: (body: unknown) => Promise<void> | void,
): Promise<string> {
  const id = message.properties.messageId ?? message.content;
  const receiptFile = join(STATE_DIR, createHash("sha256").update(id).digest("hex"));
  if (existsSync(receiptFile)) return "duplicate";
  await handle(JSON.parse(message.content.toString()));
  writeFileSync(receiptFile, "");
  return "done";
}

/** Consumes until SIGTERM or SIGINT, then finishes the current message. A failure rejects the message, which dead-letters or retries it. */
export async function consume(queue: string, handle: (body: unknown) => Promise<void> | void): Promise<void> {
  mkdirSync(STATE_DIR, { recursive: true });
  for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => stopping.abort());
  await runWithReconnect(async (channel) => {
    const consumerEnded = new AbortController();
    const stopSignal = AbortSignal.any([consumerEnded.signal, stopping.signal]);
    const stopped = once(stopSignal, "abort");
    channel.once("close", () => consumerEnded.abort());

    async function settleMessage(message: Message) {
      if (stopSignal.aborted) return;
      const outcome = await handleOnce(message, handle).catch(() => "failed");
      // To requeue instead, use reject(message, true): from RabbitMQ 4.3, nack does not count towards `deliveryLimit`.
      if (outcome === "failed") channel.reject(message, false);
      else channel.ack(message);
      console.log(`${outcome} ${message.properties.messageId}`);
    }

    let inProgress = Promise.resolve();
    await channel.prefetch(PREFETCH);
    await channel.consume(queue, (message) => {
      // The broker cancels consumers when their queue is rebuilt.
      if (message === null) consumerEnded.abort();
      else inProgress = inProgress.then(() => settleMessage(message)).catch(() => consumerEnded.abort());
    });
    console.log(`consuming ${queue}`);
    if (!stopSignal.aborted) await stopped;
    await inProgress;
    // Closing the channel first makes sure that the last acknowledgements are sent.
    await channel.close();
    if (!stopping.signal.aborted) throw new Error("the consumer was cancelled");
  });
}
