// The few frames of RabbitMQ's stream protocol that lead to its permission check for publishers.
import { connect } from "node:net";

const COMMAND = {
  declarePublisher: 0x01,
  peerProperties: 0x11,
  handshake: 0x12,
  authenticate: 0x13,
  tune: 0x14,
  open: 0x15,
};
export const STREAM_RESPONSE = { ok: 0x01, accessRefused: 0x10 };

function encodeInteger(value: number, byteCount: number) {
  const bytes = Buffer.alloc(byteCount);
  bytes.writeUIntBE(value, 0, byteCount);
  return bytes;
}

const encodeText = (text: string, lengthBytes = 2) =>
  Buffer.concat([encodeInteger(Buffer.byteLength(text), lengthBytes), Buffer.from(text)]);

/** Logs in, declares a publisher on `stream`, and returns the broker's response code. */
export async function declareStreamPublisher({ port, username, password, vhost, stream }) {
  const socket = connect(port, "127.0.0.1");
  const chunks = socket[Symbol.asyncIterator]();
  let buffer = Buffer.alloc(0);

  async function readFrame() {
    while (buffer.length < 4 || buffer.length < 4 + buffer.readUInt32BE())
      buffer = Buffer.concat([buffer, (await chunks.next()).value]);
    const frame = buffer.subarray(4, 4 + buffer.readUInt32BE());
    buffer = buffer.subarray(4 + frame.length);
    return frame;
  }

  function writeFrame(command: number, ...fields: Buffer[]) {
    const body = Buffer.concat([encodeInteger(command, 2), encodeInteger(1, 2), ...fields]);
    socket.write(Buffer.concat([encodeInteger(body.length, 4), body]));
  }

  async function sendRequest(command: number, ...fields: Buffer[]) {
    writeFrame(command, encodeInteger(1, 4), ...fields);
    return (await readFrame()).readUInt16BE(8);
  }

  try {
    await sendRequest(COMMAND.peerProperties, encodeInteger(0, 4));
    await sendRequest(COMMAND.handshake);
    await sendRequest(COMMAND.authenticate, encodeText("PLAIN"), encodeText(`\0${username}\0${password}`, 4));
    writeFrame(COMMAND.tune, (await readFrame()).subarray(4));
    await sendRequest(COMMAND.open, encodeText(vhost));
    return await sendRequest(
      COMMAND.declarePublisher,
      encodeInteger(1, 1),
      encodeText(""),
      encodeText(stream),
    );
  } finally {
    socket.destroy();
  }
}
