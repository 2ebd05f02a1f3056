// The stored format of the messages in a stash. The broker's cost is per message, so small messages are packed into
// batches, which nearly halves the time of a rebuild. A large message is a batch of one. No batch has a priority or a
// delivery time, so a stash of any queue type returns its messages at once and in order.
//
// A record is four fields, each preceded by its length as a 32-bit big-endian integer: exchange name, routing key,
// AMQP properties and body. The body of a batch is a sequence of records. A batch of one large message keeps that
// message's body, so as not to exceed `max_message_size`, and has the rest of its record in `ENVELOPE_HEADER`.
import type { OutgoingMessage, PublishBatch } from "../amqp/mover.ts";
import { encodeBinaryHeaderProperties, PERSISTENT } from "../amqp/raw.ts";

const MAX_BATCH_MESSAGES = 100;
export const MAX_BATCH_BYTES = 48 * 1024;
const LENGTH_BYTES = 4;
const ENVELOPE_HEADER = "warren-envelope";

const getRecordBytes = ({ exchange, key, properties, content }: OutgoingMessage) =>
  4 * LENGTH_BYTES +
  Buffer.byteLength(exchange) +
  Buffer.byteLength(key) +
  properties.length +
  content.length;

function encodeRecords(messages: OutgoingMessage[]): Buffer {
  const buffer = Buffer.allocUnsafeSlow(messages.reduce((sum, message) => sum + getRecordBytes(message), 0));
  let offset = 0;
  for (const { exchange, key, properties, content } of messages) {
    for (const field of [exchange, key, properties, content]) {
      const start = offset + LENGTH_BYTES;
      const length = typeof field === "string" ? buffer.write(field, start) : field.copy(buffer, start);
      offset = buffer.writeUInt32BE(length, offset) + length;
    }
  }
  return buffer;
}

function decodeRecords(buffer: Buffer): OutgoingMessage[] {
  let offset = 0;
  const readField = () => {
    const start = offset + LENGTH_BYTES;
    offset = start + buffer.readUInt32BE(offset);
    return buffer.subarray(start, offset);
  };
  const messages: OutgoingMessage[] = [];
  while (offset < buffer.length)
    messages.push({
      exchange: String(readField()),
      key: String(readField()),
      properties: readField(),
      content: readField(),
    });
  return messages;
}

/** Packs as many of the leading `messages` as fit, and at least one, into one message for `exchange`. */
export function packBatch(
  messages: OutgoingMessage[],
  exchange: string,
  maxBytes = MAX_BATCH_BYTES,
): PublishBatch {
  const isSmall = (message: OutgoingMessage) => getRecordBytes(message) <= maxBytes / 2;
  const first = messages[0] as OutgoingMessage;
  if (!isSmall(first)) {
    const envelope = encodeRecords([{ ...first, content: Buffer.alloc(0) }]);
    const properties = encodeBinaryHeaderProperties(ENVELOPE_HEADER, envelope);
    return { deliveryCount: 1, messages: [{ exchange, key: "", properties, content: first.content }] };
  }
  const packed: OutgoingMessage[] = [];
  let batchBytes = 0;
  for (const message of messages.slice(0, MAX_BATCH_MESSAGES)) {
    batchBytes += getRecordBytes(message);
    if (!isSmall(message) || batchBytes > maxBytes) break;
    packed.push(message);
  }
  const content = encodeRecords(packed);
  return { deliveryCount: packed.length, messages: [{ exchange, key: "", properties: PERSISTENT, content }] };
}

export function unpackBatch(content: Buffer, headers: Record<string, unknown> = {}): OutgoingMessage[] {
  const envelope = headers[ENVELOPE_HEADER] as Buffer | undefined;
  return envelope
    ? decodeRecords(envelope).map((message) => ({ ...message, content }))
    : decodeRecords(content);
}
