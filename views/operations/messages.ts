// The output of `warren dlq`.
import type { QueuedMessage, QueueSummary, ReplayResult } from "../../topology/model/reports.ts";
import { serializeMessage } from "../../topology/rabbitmq/message-records.ts";
import { formatBytes, formatDuration, formatQueueName } from "../../util/format.ts";
import { escapeControlCharacters, formatCount, quoteName } from "../../util/text.ts";
import { formatTable } from "../table.ts";

const MAX_BODY_CHARACTERS = 500;

const formatAge = (time?: Date) => (time ? `${formatDuration(Date.now() - time.getTime())} ago` : "-");

function* listSummaryNotes(summary: QueueSummary, limit: number): Generator<string> {
  const { vhost, queue, readyCount, unavailableCount, groups, refusal } = summary;
  const label = formatQueueName({ vhost, name: queue });
  if (refusal) yield refusal;
  if (readyCount > limit && groups.reduce((sum, group) => sum + group.messages, 0) === limit)
    yield `${label} holds ${formatCount(readyCount, "message")}; --limit counts more of them.`;
  if (unavailableCount > 0)
    yield `${label} holds ${formatCount(unavailableCount, "message")} that cannot be read now: delayed, or waiting to be dead-lettered.`;
}

export function formatSummaries(summaries: QueueSummary[], limit = Infinity): string {
  const rows = summaries.flatMap(({ vhost, queue, readyCount, groups, refusal }) =>
    refusal
      ? [[vhost, queue, "-", "not read", readyCount, "-", "-"]]
      : groups.map(({ source, reason, messages, oldest, newest }) => [
          vhost,
          queue,
          source?.name ?? "-",
          reason,
          messages,
          formatAge(oldest),
          formatAge(newest),
        ]),
  );
  const heading = ["VHOST", "QUEUE", "FROM", "REASON", "MESSAGES", "OLDEST", "NEWEST"];
  const table = rows.length > 0 ? [formatTable([heading, ...rows])] : [];
  const notes = summaries.flatMap((summary) => [...listSummaryNotes(summary, limit)]);
  return [...table, ...notes].join("\n") || "No dead letters.";
}

export const serializeMessages = (messages: QueuedMessage[]) => ({
  messages: messages.map(serializeMessage),
});

export function formatMessage(message: QueuedMessage): string {
  const { reason, source, routingKey, count = 1, time } = message.metadata;
  const { body, encoding } = serializeMessage(message);
  const origin = source ? ` ${source.kind === "queue" ? "in" : "at exchange"} ${quoteName(source.name)}` : "";
  const summary = [
    reason + origin,
    count > 1 && `${count} times`,
    time && formatAge(time),
    `key ${quoteName(routingKey)}`,
  ];
  const { headers = {}, ...properties } = message.properties;
  const applicationHeaders = Object.entries(headers).filter(
    ([header]) => !/^x-((first-|last-)?death|(delivery|acquired)-count)/.test(header),
  );
  const suffix =
    body.length > MAX_BODY_CHARACTERS
      ? `... (${formatBytes(message.content.length)}; --json has it all)`
      : "";
  return [
    `${formatQueueName({ vhost: message.vhost, name: message.queue })}: ${summary.filter(Boolean).join(", ")}`,
    `  ${JSON.stringify({ ...properties, headers: applicationHeaders.length > 0 ? Object.fromEntries(applicationHeaders) : undefined })}`,
    `  ${encoding === "base64" ? "base64: " : ""}${body.slice(0, MAX_BODY_CHARACTERS)}${suffix}`,
  ]
    .map(escapeControlCharacters)
    .join("\n");
}

export function formatReplay(
  { vhost, queue, destinations, skipped }: ReplayResult,
  dryRun: boolean,
): string[] {
  const source = formatQueueName({ vhost, name: queue });
  return [
    ...destinations.map(
      ({ kind, name, messages }) =>
        `${dryRun ? "Would replay" : "Replayed"} ${formatCount(messages, "message")} from ${source} to ${kind} ${quoteName(name)}.`,
    ),
    ...skipped.map(
      ({ reason, messages }) =>
        `${dryRun ? "Would leave" : "Left"} ${formatCount(messages, "message")} in ${source}: ${reason}.`,
    ),
  ];
}
