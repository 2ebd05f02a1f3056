// A client for ../delivery-tracker.ts. Like most applications, it reconnects and ignores basic.cancel.
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";

const { url, role, id, queue, exchange, key, rate, prefetch, bind } = JSON.parse(process.env.APP);
const keys = [key].flat();
const unconfirmed = new Set();
let nextNumber = 0;

async function runPublisher(channel, closed) {
  const publishMessage = (number) => {
    unconfirmed.add(number);
    const keyIndex = number % keys.length;
    channel.publish(
      exchange,
      keys[keyIndex],
      Buffer.from(`${id} ${number} ${keyIndex}`),
      { persistent: true },
      (error) => {
        if (error && error.message !== "message nacked") return;
        unconfirmed.delete(number);
        console.log(error ? "refused" : "confirmed", number, Date.now());
      },
    );
  };
  for (const number of unconfirmed) {
    console.log("resent", number);
    publishMessage(number);
  }
  for (let nextPublishTime = performance.now(); !closed.aborted; await sleep(4)) {
    // After a stall publishing resumes at `rate`, without a burst.
    nextPublishTime = Math.max(nextPublishTime, performance.now() - 50);
    for (; nextPublishTime <= performance.now() && unconfirmed.size < 100; nextPublishTime += 1000 / rate)
      publishMessage(nextNumber++);
    if (bind) await Promise.all([channel.bindQueue(queue, exchange, key), sleep(50)]);
  }
}

async function runConsumer(channel, closed) {
  await channel.prefetch(prefetch);
  const handleDelivery = (message) => {
    if (!message) return;
    console.log("received", message.content.toString("latin1", 0, 64).trim());
    channel.ack(message);
  };
  for (const name of [queue].flat()) await channel.consume(name, handleDelivery);
  while (!closed.aborted) await sleep(4);
}

for (;;) {
  let connection;
  try {
    const closed = new AbortController();
    connection = (await amqp.connect(url, { noDelay: true, timeout: 10_000 })).on("error", () => {});
    const channel = (await connection.createConfirmChannel()).on("error", () => {});
    channel.on("close", () => closed.abort());
    console.log("connected");
    await (role === "publisher" ? runPublisher : runConsumer)(channel, closed.signal);
  } catch {
    // The broker is unreachable, or the vhost is closed.
  }
  connection?.close().catch(() => {});
  await sleep(100);
}
