// Saves messages to a file of JSON lines, and restores them.
import { type FileHandle, open, rm } from "node:fs/promises";
import { parseMessageRecord, serializeMessage } from "../../topology/rabbitmq/message-records.ts";
import type { Consent } from "../../topology/safety/types.ts";
import { Refusal, UserError } from "../../util/errors.ts";
import { formatQueueName, formatWarrenCommand } from "../../util/format.ts";
import { createRateLimiter } from "../../util/rate-limiter.ts";
import { formatCount } from "../../util/text.ts";
import { PublishRejectedError } from "../amqp/publisher.ts";
import { type MessageBrowser, type MessageSelection, toQueuedMessage } from "./browser.ts";
import { withDestinations } from "./destinations.ts";
import type { LiveQueue } from "./queues.ts";
import { canRejectPublishes } from "./safety.ts";

function openFile(file: string, flags: "r" | "wx"): Promise<FileHandle> {
  // Bodies may be private, so only the owner may read them.
  return open(file, flags, 0o600).catch(({ code, message }) => {
    throw new UserError(
      code === "EEXIST" ? `${file} exists. Name a new file.` : `Cannot open ${file}: ${message}`,
    );
  });
}

/** With `remove`, acknowledges each message after its line is synced to disk. Returns the number saved. */
export async function saveMessages(
  browser: MessageBrowser,
  queue: LiveQueue,
  file: string,
  options: MessageSelection & { remove?: boolean },
): Promise<number> {
  await using handle = await openFile(file, "wx");
  let savedCount = 0;
  try {
    await browser.selectMessages(queue, options, async (batch) => {
      const records = batch.map((selected) => serializeMessage(toQueuedMessage(queue, selected)));
      await handle.appendFile(records.map((record) => `${JSON.stringify(record)}\n`).join(""));
      await handle.sync();
      savedCount += batch.length;
      if (options.remove) for (const { remove } of batch) remove();
    });
    return savedCount;
  } catch (error) {
    if (savedCount === 0) await rm(file);
    throw error;
  }
}

export async function* readMessageFile(file: string) {
  await using handle = await openFile(file, "r");
  let lineNumber = 0;
  try {
    for await (const line of handle.readLines()) {
      lineNumber++;
      if (line.trim()) yield parseMessageRecord(line.trim());
    }
  } catch (error) {
    if (lineNumber === 0) throw new UserError(`Cannot read ${file}: ${(error as Error).message}`);
    throw new UserError(`${file}:${lineNumber} is not a message that Warren saved. Nothing was restored.`);
  }
}

export interface RestoreOptions {
  /** Messages per second; 0 for no limit. */
  rate: number;
  /** The number of leading messages that an earlier run restored. */
  skip: number;
  consent: Consent;
  /** Arguments that select the same broker in the command that resumes. */
  brokerArguments?: string[];
}

/** Validates the whole file, then publishes its messages to `queue` in order. Returns the number published. */
export async function restoreMessages(
  browser: MessageBrowser,
  queue: LiveQueue,
  file: string,
  { rate, skip, consent, brokerArguments = [] }: RestoreOptions,
): Promise<number> {
  const guard = browser.createPublishGuard(consent);
  let messageCount = 0;
  let risk: string | undefined;
  for await (const { content } of readMessageFile(file))
    if (++messageCount > skip) risk ??= await guard.admitMessage([queue], content.length, true);
  if (risk) throw new Refusal(`Nothing was restored, because ${risk}.`);
  if (skip > messageCount)
    throw new UserError(`--skip is ${skip}, but ${file} has ${formatCount(messageCount, "message")}.`);

  const waitForRateLimit = createRateLimiter(rate);
  const fullMessage = `${formatQueueName(queue)} is full.`;
  let restoredCount = 0;
  await withDestinations(browser, queue.vhost, async (destinations) => {
    let index = 0;
    try {
      for await (const { routingKey, ...message } of readMessageFile(file)) {
        if (index++ < skip) continue;
        browser.context.signal.throwIfAborted();
        if (!(await destinations.send(queue, routingKey, message, () => restoredCount++)))
          throw new Refusal(fullMessage);
        // After a nack the queue may accept a later message, and the restored ones would not be a prefix of the file.
        if (canRejectPublishes(queue)) await destinations.publisher.flush();
        await waitForRateLimit();
      }
    } finally {
      await destinations.publisher.flush();
    }
  }).catch((cause) => {
    const error =
      cause instanceof PublishRejectedError && canRejectPublishes(queue) ? new Refusal(fullMessage) : cause;
    if (!(error instanceof UserError)) throw error;
    const offset = skip + restoredCount;
    const options = ["--vhost", queue.vhost, "--skip", String(offset), ...brokerArguments];
    const command = formatWarrenCommand(["dlq", "restore"], [queue.name, file], options);
    error.message += ` Restored the first ${offset.toLocaleString("en")} of ${formatCount(messageCount, "message")}. Resume with ${command}.`;
    throw error;
  });
  return restoredCount;
}
