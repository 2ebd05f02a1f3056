import { connect } from "node:net";
import { waitUntil } from "./wait.ts";

const [AMQP_FRAME, SASL_FRAME] = [0, 1];
const [OPEN, BEGIN, SASL_INIT, SASL_OUTCOME] = [0x10, 0x11, 0x41, 0x44];
const [BINARY, STRING, SYMBOL, NULL, UINT_ZERO, SMALL_UINT] = [0xa0, 0xa1, 0xa3, 0x40, 0x43, 0x52];

const encodeText = (typeCode: number, text: string) => [
  typeCode,
  Buffer.byteLength(text),
  ...Buffer.from(text),
];
const encodeDescriptor = (code: number) => Buffer.from([0, 0x53, code]);

/** Encodes a frame of less than 256 bytes on channel 0. */
function encodeFrame(frameType: number, code: number, fields: number[][]) {
  const body = [...encodeDescriptor(code), 0xc0, fields.flat().length + 1, fields.length, ...fields.flat()];
  return Buffer.from([0, 0, 0, body.length + 8, 2, frameType, 0, 0, ...body]);
}

/** Opens an idle AMQP 1.0 connection with one session in `vhost`, and returns its socket. */
export async function openAmqp10Connection(amqpUrl: string, vhost: string) {
  const { hostname, port, username, password } = new URL(amqpUrl);
  const chunks: Buffer[] = [];
  const socket = connect(Number(port), hostname).on("data", (chunk: Buffer) => chunks.push(chunk));
  const waitForFrame = (code: number) =>
    waitUntil(() => Buffer.concat(chunks).includes(encodeDescriptor(code)));
  socket.write("AMQP\x03\x01\x00\x00");
  const credentials = encodeText(BINARY, `\0${username}\0${password}`);
  socket.write(encodeFrame(SASL_FRAME, SASL_INIT, [encodeText(SYMBOL, "PLAIN"), credentials]));
  await waitForFrame(SASL_OUTCOME);
  socket.write("AMQP\x00\x01\x00\x00");
  socket.write(
    encodeFrame(AMQP_FRAME, OPEN, [encodeText(STRING, "test"), encodeText(STRING, `vhost:${vhost}`)]),
  );
  await waitForFrame(OPEN);
  socket.write(encodeFrame(AMQP_FRAME, BEGIN, [[NULL], [UINT_ZERO], [SMALL_UINT, 1], [SMALL_UINT, 1]]));
  await waitForFrame(BEGIN);
  return socket;
}
