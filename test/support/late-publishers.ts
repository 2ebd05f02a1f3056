import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";
import { onTestFinished } from "vitest";
import { waitUntil } from "./wait.ts";

const MAX_PUBLISHERS = 300;
const MAX_MESSAGES_PER_PUBLISHER = 200;

/**
 * Opens a new connection every second, which publishes to `queueName` through the default exchange for about four
 * seconds. No connection is therefore old enough for the broker's statistics to be sure to list it.
 */
export async function startLatePublishers(url, queueName) {
  const confirmedBodies = new Set();
  const publishers = [];
  let isStopped = false;

  async function runPublisher(publisherIndex) {
    const connection = (await amqp.connect(url, { noDelay: true })).on("error", () => {});
    const channel = (await connection.createConfirmChannel()).on("error", () => {});
    for (let index = 0; index < MAX_MESSAGES_PER_PUBLISHER && !isStopped; index++) {
      const body = `late-${publisherIndex} ${index}`;
      channel.sendToQueue(queueName, Buffer.from(body), { persistent: true }, (error) => {
        if (!error) confirmedBodies.add(body);
      });
      await sleep(20);
    }
    await connection.close();
  }

  const starting = (async () => {
    while (!isStopped && publishers.length < MAX_PUBLISHERS) {
      // A publisher fails when Warren closes or refuses its connection.
      publishers.push(runPublisher(publishers.length).catch(() => {}));
      await sleep(1000);
    }
  })();

  /** Returns the bodies of the messages that the broker confirmed. */
  async function stop() {
    isStopped = true;
    await starting;
    await Promise.all(publishers);
    return confirmedBodies;
  }
  onTestFinished(async () => void (await stop()));
  await waitUntil(() => confirmedBodies.size > 0);
  return { stop };
}
