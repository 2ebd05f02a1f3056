// Publishes one confirmed message and consumes it. The AMQP URI is read from standard input,
// because it contains a password.
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import amqp from "amqplib";

const connection = await amqp.connect(await text(process.stdin));
const channel = await connection.createConfirmChannel();
// The vhost's default type may be quorum, which cannot be exclusive.
const { queue } = await channel.assertQueue("", {
  exclusive: true,
  durable: false,
  arguments: { "x-queue-type": "classic" },
});
const payload = randomUUID();
channel.sendToQueue(queue, Buffer.from(payload));
await channel.waitForConfirms();
const received = await channel.get(queue, { noAck: true });
await connection.close();
if (received.content?.toString() !== payload) throw new Error("The published message was not received.");
