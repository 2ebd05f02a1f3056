// How late delayed messages arrive under steady load.  npm run bench -- delays [RATE] [SECONDS]
import { setTimeout as sleep } from "node:timers/promises";
import { delayHeaders } from "../dist/delay.js";
import { createOwnerClient } from "../test/support/apply.ts";
import { startBroker } from "../test/support/broker.ts";
import { waitUntil } from "../test/support/wait.ts";

const [rate = 500, seconds = 10] = process.argv.slice(2).map(Number);
const TICKS_PER_SECOND = 20;
const BODY = Buffer.alloc(1024);

const PATTERNS = {
  listed: { delays: ["1s", "3s", "7s"], choices: [1000, 3000, 7000] },
  upTo: { delays: { upTo: "1h" }, choices: [1000, 2000, 3000, 4000, 5000, 6000, 7000] },
};

async function measureLateness(broker, vhost, choices) {
  const connection = await broker.connect(vhost);
  const [publisher, consumer] = [await connection.createConfirmChannel(), await connection.createChannel()];
  const lateness = [];
  await consumer.prefetch(500);
  await consumer.consume("due", (message) => {
    lateness.push(Date.now() - message.properties.headers.dueAt);
    consumer.ack(message);
  });

  const startTime = Date.now();
  let sentCount = 0;
  for (let tick = 1; tick <= seconds * TICKS_PER_SECOND; tick++) {
    for (; sentCount < (tick * rate) / TICKS_PER_SECOND; sentCount++) {
      const delay = choices[sentCount % choices.length];
      const headers = delayHeaders(delay, { dueAt: Date.now() + delay });
      publisher.publish("later", "", BODY, { persistent: true, headers });
    }
    await sleep(startTime + (tick * 1000) / TICKS_PER_SECOND - Date.now());
  }
  await publisher.waitForConfirms();
  await waitUntil(() => lateness.length >= sentCount, { timeout: 300_000 });
  await connection.close();

  lateness.sort((a, b) => a - b);
  const getQuantile = (quantile) => lateness[Math.floor((lateness.length - 1) * quantile)];
  return {
    sent: sentCount,
    "min ms": getQuantile(0),
    "median ms": getQuantile(0.5),
    "p99 ms": getQuantile(0.99),
    "max ms": getQuantile(1),
  };
}

const broker = await startBroker();
try {
  const vhosts = Object.entries(PATTERNS).map(([name, { delays }]) => [
    name,
    {
      exchanges: { later: { type: "fanout", delays } },
      queues: { due: { bindings: [{ exchange: "later" }] } },
    },
  ]);
  await createOwnerClient(broker).apply({ vhosts: Object.fromEntries(vhosts) });
  const results = {};
  for (const [name, { choices }] of Object.entries(PATTERNS))
    results[name] = await measureLateness(broker, name, choices);
  console.log(
    `Lateness at ${rate} messages of 1 KiB a second, for ${seconds} s, on RabbitMQ ${broker.version}`,
  );
  console.table(results);
} finally {
  await broker.stop();
}
