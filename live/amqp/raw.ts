// amqplib decodes headers into JavaScript values, which loses integer widths and binary strings. This file
// keeps the bytes instead, and is the only one that relies on amqplib's internals.
import type { Channel, ChannelModel, ConfirmChannel, Message } from "amqplib";

interface Internals {
  unparsed: { bytes: Buffer };
  stream: NodeJS.EventEmitter;
  frameMax: number;
  sentSinceLastCheck: boolean;
  channels: { buffer: NodeJS.WritableStream }[];
  recvFrame(): false | { size?: number; content?: Buffer; fields: object };
}

const getInternals = (holder: ChannelModel | Channel) => holder.connection as unknown as Internals;

const [METHOD, HEADER, BODY] = [1, 2, 3];
const FRAME_END = Buffer.of(0xce);
const FRAME_START_BYTES = 7;
/** A header frame's class, weight and body size, which come before its properties. */
const HEADER_START_BYTES = 12;
const BASIC_CLASS = 60;
const BASIC_PUBLISH = Buffer.of(0, BASIC_CLASS, 0, 40, 0, 0);
const BASIC_CANCEL = (BASIC_CLASS << 16) + 30;
const TX_CLASS = 90;
const TX_METHODS = { select: 10, commit: 20, rollback: 30 };
const MANDATORY = Buffer.of(1);
/** Larger writes are not concatenated, to avoid the copy. */
const MAX_CONCATENATED_BYTES = 2 ** 20;
const HEADERS_AND_DELIVERY_MODE_FLAGS = Buffer.of(0x30, 0);
const PERSISTENT_DELIVERY_MODE = Buffer.of(2);
const BYTE_ARRAY_TYPE = Buffer.from("x");
const RAW = Symbol("raw properties");

/** The `properties` of a persistent message with nothing else set. */
export const PERSISTENT = Buffer.of(0x10, 0, 2);

/** A message in wire format: `properties` is AMQP's property flags and list. */
export interface RawMessage {
  properties: Buffer;
  content: Buffer;
}

/** Makes `toRawMessage` work on what this connection receives from now on, by `consume` or `get`. */
export function keepRawProperties(connection: ChannelModel): void {
  const inner = getInternals(connection);
  const receive = inner.recvFrame;
  inner.recvFrame = () => {
    const { bytes } = inner.unparsed;
    const frame = receive.call(inner);
    // recvFrame calls itself after each read, and only the innermost call saw the frame's bytes.
    if (frame && frame.size !== undefined && !(RAW in frame.fields)) {
      const end = FRAME_START_BYTES + bytes.readUInt32BE(3);
      const value = bytes.subarray(FRAME_START_BYTES + HEADER_START_BYTES, end);
      Object.defineProperty(frame.fields, RAW, { value });
    }
    return frame;
  };
}

export function toRawMessage({ properties, content }: Pick<Message, "properties" | "content">): RawMessage {
  if (!(RAW in properties)) throw new Error("keepRawProperties was not called on this message's connection");
  return { properties: properties[RAW] as Buffer, content };
}

/** Calls `callback` each time that another `intervalBytes` of one message's body have been received. */
export function watchMessageProgress(
  connection: ChannelModel,
  intervalBytes: number,
  callback: () => void,
): void {
  const inner = getInternals(connection);
  const receive = inner.recvFrame;
  let bodyBytes = 0;
  let lastFrame: unknown;
  inner.recvFrame = () => {
    const frame = receive.call(inner);
    // recvFrame calls itself after each read, so one frame passes here several times.
    if (!frame || frame === lastFrame) return frame;
    lastFrame = frame;
    bodyBytes = frame.content ? bodyBytes + frame.content.length : 0;
    if (bodyBytes >= intervalBytes) {
      bodyBytes = 0;
      callback();
    }
    return frame;
  };
}

/** Leaves the socket unread while `isFull`. Call the result whenever that may have changed. */
export function applyReadBackpressure(connection: ChannelModel, isFull: () => boolean): () => void {
  const inner = getInternals(connection);
  const receive = inner.recvFrame;
  let waiting = false;
  inner.recvFrame = () => {
    waiting = isFull();
    return !waiting && receive.call(inner);
  };
  return () => {
    if (waiting && !isFull()) inner.stream.emit("readable");
  };
}

/** amqplib's `cancel` is queued behind other calls, so a later acknowledgement could overtake it. */
export function cancelConsumerImmediately(channel: Channel, consumerTag: string): void {
  const channelInternals = channel as unknown as { sendImmediately(method: number, fields: object): void };
  channelInternals.sendImmediately(BASIC_CANCEL, { consumerTag, nowait: true });
}

/** Calls a method of AMQP's `tx` class, which amqplib encodes but does not expose. Each reply is the next method. */
export async function callTransactionMethod(channel: Channel, name: keyof typeof TX_METHODS): Promise<void> {
  const channelInternals = channel as unknown as {
    rpc(method: number, fields: object, reply: number): Promise<unknown>;
  };
  const method = (TX_CLASS << 16) + TX_METHODS[name];
  await channelInternals.rpc(method, {}, method + 1);
}

function encodeFrame(type: number, channel: number, ...payload: Buffer[]): Buffer[] {
  const start = Buffer.allocUnsafe(FRAME_START_BYTES);
  const size = payload.reduce((sum, part) => sum + part.length, 0);
  start.writeUInt32BE(size, start.writeUInt16BE(channel, start.writeUInt8(type)));
  return [start, ...payload, FRAME_END];
}

function encodeShortString(text: string): Buffer {
  const bytes = Buffer.from(` ${text}`);
  bytes.writeUInt8(bytes.length - 1);
  return bytes;
}

/** Encodes the `properties` of a persistent message whose only header is the byte array `value`. */
export function encodeBinaryHeaderProperties(headerName: string, value: Buffer): Buffer {
  const prefixLength = (bytes: Buffer) => {
    const length = Buffer.alloc(4);
    length.writeUInt32BE(bytes.length);
    return Buffer.concat([length, bytes]);
  };
  const table = prefixLength(
    Buffer.concat([encodeShortString(headerName), BYTE_ARRAY_TYPE, prefixLength(value)]),
  );
  return Buffer.concat([HEADERS_AND_DELIVERY_MODE_FLAGS, table, PERSISTENT_DELIVERY_MODE]);
}

const pendingWrites = new WeakMap<NodeJS.WritableStream, Buffer[]>();

/** Concatenates what is published in one tick, since a packet for each message costs both ends more than the message. */
function writeCoalesced(stream: NodeJS.WritableStream, parts: Buffer[]): void {
  const waiting = pendingWrites.get(stream);
  if (waiting) return void waiting.push(...parts);
  pendingWrites.set(stream, parts);
  process.nextTick(() => {
    pendingWrites.delete(stream);
    if (!stream.writable) return;
    const isSmall = parts.reduce((sum, part) => sum + part.length, 0) < MAX_CONCATENATED_BYTES;
    for (const part of isSmall ? [Buffer.concat(parts)] : parts) stream.write(part);
  });
}

/** Publishes as mandatory. `confirmed` is called as by amqplib's own `publish`. */
export function publishRaw(
  channel: ConfirmChannel,
  exchange: string,
  key: string,
  { properties, content }: RawMessage,
  confirmed: (error: Error | null) => void,
): void {
  const inner = getInternals(channel);
  const channelInternals = channel as unknown as {
    ch: number;
    pushConfirmCallback(callback: typeof confirmed): void;
  };
  const header = Buffer.alloc(HEADER_START_BYTES);
  header.writeUInt16BE(BASIC_CLASS);
  header.writeUInt32BE(content.length, 8);
  const parts = [
    ...encodeFrame(
      METHOD,
      channelInternals.ch,
      BASIC_PUBLISH,
      encodeShortString(exchange),
      encodeShortString(key),
      MANDATORY,
    ),
    ...encodeFrame(HEADER, channelInternals.ch, header, properties),
  ];
  const maxBodyBytes = inner.frameMax - FRAME_START_BYTES - FRAME_END.length;
  for (let offset = 0; offset < content.length; offset += maxBodyBytes) {
    parts.push(...encodeFrame(BODY, channelInternals.ch, content.subarray(offset, offset + maxBodyBytes)));
  }
  writeCoalesced(inner.channels[channelInternals.ch]?.buffer as NodeJS.WritableStream, parts);
  inner.sentSinceLastCheck = true;
  channelInternals.pushConfirmCallback(confirmed);
}
