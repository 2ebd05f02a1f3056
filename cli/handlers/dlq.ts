import * as z from "zod";
import { duration } from "../../config/units.ts";
import * as archive from "../../live/messages/archive.ts";
import { type MessageBrowser, toQueuedMessage, withMessageBrowser } from "../../live/messages/browser.ts";
import { findQueue, type LiveQueue } from "../../live/messages/queues.ts";
import { replayMessages } from "../../live/messages/replay.ts";
import {
  findNonEmptyDeadLetterQueues,
  summariseDeadLetterQueues,
  summariseQueue,
} from "../../live/messages/summary.ts";
import type { QueuedMessage, ReplayResult } from "../../topology/model/reports.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { formatQueueName } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import {
  serializeReplay,
  serializeRestore,
  serializeSave,
  serializeSummaries,
} from "../../views/json/operations.ts";
import {
  formatMessage,
  formatReplay,
  formatSummaries,
  serializeMessages,
} from "../../views/operations/messages.ts";
import { openBroker } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";
import { readOptions } from "../read-options.ts";
import { withInterruptibleSession } from "./shared.ts";

const text = z.string().optional();
const flag = z.boolean().optional();
const dlqOptions = z.object({
  vhost: text,
  from: text,
  reason: z.enum(["rejected", "expired", "maxlen", "delivery_limit", "unroutable", "unknown"]).optional(),
  key: text,
  contains: text,
  olderThan: duration.optional(),
  newerThan: duration.optional(),
  limit: z.coerce.number().int().min(1).optional(),
  rate: z.coerce.number().min(0).default(0),
  to: text,
  dryRun: z.boolean().default(false),
  skip: z.coerce.number().int().min(0).default(0),
  remove: flag,
  spendDelivery: flag,
});
type DlqOptions = z.output<typeof dlqOptions>;

async function withBrowser<Result>(
  options: LiveOptions,
  callback: (browser: MessageBrowser, parsedOptions: DlqOptions) => Promise<Result>,
) {
  const parsedOptions = readOptions(dlqOptions, options);
  const { connectionConfig } = await openBroker(options);
  return withInterruptibleSession(connectionConfig, (session, context) =>
    withMessageBrowser(session, context, (browser) => callback(browser, parsedOptions)),
  );
}

async function selectQueues(
  browser: MessageBrowser,
  name: string | undefined,
  { vhost }: DlqOptions,
): Promise<LiveQueue[]> {
  if (name !== undefined) return [findQueue(browser.queues, name, vhost)];
  return (await findNonEmptyDeadLetterQueues(browser, vhost)).flatMap(({ queue, readyCount, refusal }) => {
    if (!refusal) return [queue];
    console.error(refusal);
    if (readyCount > 0) process.exitCode = EXIT.findings;
    return [];
  });
}

export const runDlqList = (name: string | undefined, options: LiveOptions) =>
  withBrowser(options, async (browser, parsedOptions) => {
    const queues =
      name === undefined
        ? await summariseDeadLetterQueues(browser, parsedOptions, parsedOptions.vhost)
        : [
            await summariseQueue(
              browser,
              findQueue(browser.queues, name, parsedOptions.vhost),
              parsedOptions,
            ),
          ];
    printResult(options, serializeSummaries(queues), () => formatSummaries(queues, parsedOptions.limit));
  });

export const runDlqShow = (name: string | undefined, options: LiveOptions) =>
  withBrowser(options, async (browser, parsedOptions) => {
    const messages: QueuedMessage[] = [];
    for (const queue of await selectQueues(browser, name, parsedOptions)) {
      await browser.selectMessages(queue, parsedOptions, (batch) =>
        messages.push(...batch.map((selected) => toQueuedMessage(queue, selected))),
      );
    }
    printResult(
      options,
      serializeMessages(messages),
      () => messages.map(formatMessage).join("\n") || "No messages.",
    );
  });

export const runDlqReplay = (name: string | undefined, options: LiveOptions) =>
  withBrowser(options, async (browser, parsedOptions) => {
    const queues: ReplayResult[] = [];
    const consent = parseDiscardConsent(process.env.WARREN_DISCARD);
    try {
      for (const queue of await selectQueues(browser, name, parsedOptions)) {
        // Unroutable messages need a new binding first, so they are replayed only when their queue is named.
        if (name !== undefined || queue.purpose === "deadLetter")
          queues.push(await replayMessages(browser, queue, { ...parsedOptions, consent }));
      }
    } catch (error) {
      for (const line of queues.flatMap((queue) => formatReplay(queue, parsedOptions.dryRun)))
        console.error(line);
      throw error;
    }
    const lines = queues.flatMap((queue) => formatReplay(queue, parsedOptions.dryRun));
    printResult(
      options,
      serializeReplay(queues, parsedOptions.dryRun),
      () => lines.join("\n") || "Nothing to replay.",
    );
    if (queues.some(({ skipped }) => skipped.length > 0)) process.exitCode = EXIT.findings;
  });

export const runDlqSave = (name: string, file: string, options: LiveOptions) =>
  withBrowser(options, async (browser, parsedOptions) => {
    const saved = await archive.saveMessages(
      browser,
      findQueue(browser.queues, name, parsedOptions.vhost),
      file,
      parsedOptions,
    );
    printResult(
      options,
      serializeSave(saved, file),
      () => `${parsedOptions.remove ? "Moved" : "Copied"} ${formatCount(saved, "message")} to ${file}.`,
    );
  });

export const runDlqRestore = (name: string, file: string, options: LiveOptions) =>
  withBrowser(options, async (browser, { vhost, rate, skip }) => {
    const queue = findQueue(browser.queues, name, vhost);
    const brokerArguments = options.stack ? ["--stack", options.stack] : [];
    const consent = parseDiscardConsent(process.env.WARREN_DISCARD);
    const restored = await archive.restoreMessages(browser, queue, file, {
      rate,
      skip,
      consent,
      brokerArguments,
    });
    printResult(
      options,
      serializeRestore(restored),
      () => `Restored ${formatCount(restored, "message")} to ${formatQueueName(queue)}.`,
    );
  });
