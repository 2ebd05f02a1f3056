import { expect, onTestFinished, test } from "vitest";
import { ConnectionPair } from "../../live/amqp/connection-pair.ts";
import { Mover } from "../../live/amqp/mover.ts";
import { WINDOW } from "../../live/amqp/publisher.ts";
import { PERSISTENT } from "../../live/amqp/raw.ts";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";

const BATCH_COUNT = 40;
const MESSAGES_PER_BATCH = 100;
/** The deliveries that fill the mover's first two windows, and so make it subscribe anew. */
const RESIZES = [1, 26];

test("at most 600 copies are ahead of their acknowledgements, even under read backpressure", async () => {
  const broker = await startBroker();
  onTestFinished(() => broker.stop());
  const app = await createAmqpClient(broker.connect());
  for (const type of ["classic", "quorum"]) {
    const [from, to] = [`${type}.batches`, `${type}.unpacked`];
    for (const name of [from, to])
      await app.channel.assertQueue(name, { arguments: { "x-queue-type": type } });
    await app.publish("", from, BATCH_COUNT);

    const connections = new ConnectionPair(...(await Promise.all([broker.connect(), broker.connect()])));
    const addBufferedBytes = connections.addBufferedBytes.bind(connections);
    let received = 0;
    connections.addBufferedBytes = (bytes) => {
      addBufferedBytes(bytes);
      if (bytes <= 0 || !RESIZES.includes(++received)) return;
      addBufferedBytes(WINDOW.bytes);
      setTimeout(addBufferedBytes, 1000, -WINDOW.bytes);
    };
    const copy = { exchange: "", key: to, properties: PERSISTENT, content: Buffer.of(1) };
    let sent = 0;
    let lead = 0;
    let mover;
    mover = await Mover.start(connections, {
      sourceQueue: from,
      buildBatches: (deliveries) =>
        deliveries.map(() => ({ deliveryCount: 1, messages: Array(MESSAGES_PER_BATCH).fill(copy) })),
      reserveCapacity() {
        lead = Math.max(lead, sent++ - MESSAGES_PER_BATCH * (mover?.moved.messages ?? 0));
      },
      signal: new AbortController().signal,
    });
    await mover.waitUntilCaughtUp();

    expect(received).toBe(BATCH_COUNT);
    expect(lead).toBeLessThanOrEqual(600);
    expect(await app.count(to)).toBe(BATCH_COUNT * MESSAGES_PER_BATCH);
  }
});
