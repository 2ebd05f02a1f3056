// The stored format of a message: one line of a `dlq save` file, and one element of `dlq show --json`.
import { isUtf8 } from "node:buffer";
import * as z from "zod";
import { shortText } from "../../config/fields.ts";
import type { QueuedMessage } from "../model/reports.ts";

export function serializeMessage({ vhost, queue, metadata, ...message }: QueuedMessage) {
  const { reason, source, routingKey, count, time } = metadata;
  const encoding: BufferEncoding = isUtf8(message.content) ? "utf8" : "base64";
  return {
    vhost,
    queue,
    reason,
    source: source && { kind: source.kind, name: source.name },
    routingKey,
    count,
    time: time?.toISOString(),
    properties: message.properties,
    rawProperties: message.rawProperties.toString("base64"),
    encoding,
    body: message.content.toString(encoding),
  };
}

const recordSchema = z.object({
  routingKey: shortText,
  rawProperties: z.base64().min(4),
  encoding: z.enum(["utf8", "base64"]),
  body: z.string(),
});

/** Returns the fields that publishing needs. Throws if `line` is not a record. */
export function parseMessageRecord(line: string) {
  const { routingKey, rawProperties, encoding, body } = recordSchema.parse(JSON.parse(line));
  return {
    routingKey,
    properties: Buffer.from(rawProperties, "base64"),
    content: Buffer.from(body, encoding),
  };
}
