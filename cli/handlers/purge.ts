import { withSession } from "../../live/client/session.ts";
import { withMessageBrowser } from "../../live/messages/browser.ts";
import { readMessageCounts } from "../../live/messages/counts.ts";
import { listPurgeCandidates, purgeQueue } from "../../live/messages/purge.ts";
import { findQueue, listLiveQueues } from "../../live/messages/queues.ts";
import { assertPurgeable, describePurge } from "../../live/messages/safety.ts";
import { readSnapshot } from "../../live/state/snapshot.ts";
import { Refusal } from "../../util/errors.ts";
import { formatBytes, formatQueueCommand, formatQueueName, type QueueName } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import { serializePurge, serializePurgeCandidates } from "../../views/json/operations.ts";
import { formatTable } from "../../views/table.ts";
import { type BrokerContext, openBroker } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { canPrompt, loadExpectations, requireConsent, withInterruptibleSession } from "./shared.ts";

interface PurgeOptions extends LiveOptions {
  vhost?: string;
  save?: string;
  yes?: boolean;
  topology?: string[];
}

const MAX_LISTED_QUEUES = 20;

/** Prompts for a queue. Without a terminal, or with --json, prints the candidates and returns undefined. */
async function selectQueue(context: BrokerContext, options: PurgeOptions): Promise<QueueName | undefined> {
  const expected = await loadExpectations(context, options.topology ?? []);
  const { alarm, queues: all } = await withSession(context.connectionConfig, async ({ api }) => {
    const snapshot = await readSnapshot(api);
    return listPurgeCandidates(api, snapshot, expected.model?.(snapshot.version));
  });
  const queues = all.filter(({ vhost }) => vhost === (options.vhost ?? vhost));
  const listedQueues = queues.slice(0, MAX_LISTED_QUEUES);
  const rows = listedQueues.map((queue) => [
    queue.vhost,
    queue.name,
    queue.messages,
    formatBytes(queue.bytes),
    queue.sheddable ? "sheddable" : "",
  ]);
  const listing = formatTable([["VHOST", "QUEUE", "MESSAGES", "SIZE", ""], ...rows]);
  const preface = alarm ? "An alarm is on, so sheddable queues come first.\n" : "";
  const [first] = listedQueues;
  if (!first || options.json || !canPrompt()) {
    const text = first
      ? `${preface}${listing}\nName one to purge it, as in ${formatQueueCommand(first, "purge")}.`
      : "No queue has messages to purge.";
    printResult(options, serializePurgeCandidates(queues, alarm), () => text);
    return undefined;
  }
  const { select } = await import("@inquirer/prompts");
  const choices = listing
    .split("\n")
    .slice(1)
    .map((name, index) => ({ name, value: listedQueues[index] }));
  return select({ message: `${preface}Purge which queue?`, choices }, { output: process.stderr }).catch(
    () => {
      throw new Refusal("Nothing was done.");
    },
  );
}

export async function runPurge(queueName: string | undefined, options: PurgeOptions): Promise<void> {
  const context = await openBroker(options);
  const selectedQueue =
    queueName === undefined ? await selectQueue(context, options) : { name: queueName, vhost: options.vhost };
  if (!selectedQueue) return;
  await withInterruptibleSession(context.connectionConfig, async (session, executionContext) => {
    const queue = findQueue(
      listLiveQueues(await readSnapshot(session.api)),
      selectedQueue.name,
      selectedQueue.vhost,
    );
    assertPurgeable(queue);
    if (!options.yes)
      await requireConsent(describePurge(queue, await readMessageCounts(session, queue), options.save));
    const purged = await withMessageBrowser(session, executionContext, (browser) =>
      purgeQueue(browser, queue, options.save),
    );
    const copy = options.save ? `, after saving them in ${options.save}` : "";
    const result = serializePurge(queue, purged, options.save);
    printResult(
      options,
      result,
      () => `Purged ${formatCount(purged, "message")} from ${formatQueueName(queue)}${copy}.`,
    );
  });
}
