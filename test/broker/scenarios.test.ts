import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runWarren, startBroker } from "../support/broker.ts";
import { runExample } from "../support/example.ts";
import {
  CLOCK_TOLERANCE_MS,
  createTimedClient,
  getArrivalIntervals,
  waitForLength,
} from "../support/messages.ts";
import { waitUntil } from "../support/wait.ts";

const directory = mkdtempSync(join(tmpdir(), "warren-scenarios-"));
const files = readdirSync("config/topologies").map((file) => join("config/topologies", file));

const EXAMPLES = [
  {
    file: "php/site.php",
    vhost: "/",
    users: ["site", "site-worker"],
    queue: "task.email",
    dead: "dlx.email",
  },
  {
    file: "python/orders.py",
    vhost: "shop",
    users: ["billing", "billing"],
    queue: "order_queue",
    dead: "dead_letter_queue",
  },
  {
    file: "python/backpressure.py",
    vhost: "events",
    users: ["storefront", "events-worker"],
    queue: "payments",
    dead: "payments.dead",
  },
  {
    file: "typescript/pipeline.ts",
    vhost: "data",
    users: ["collector", "cleaner"],
    queue: "data.clean",
    dead: "data.clean.dead",
  },
];

function writeTemporaryFile(name, text) {
  writeFileSync(join(directory, name), text);
  return join(directory, name);
}

const users = [...EXAMPLES.flatMap(({ users }) => users), "checkout"];
const getPassword = (user) => `p@ss/${user}`;
const secrets = writeTemporaryFile(
  "secrets.json",
  JSON.stringify({ passwords: Object.fromEntries(users.map((user) => [user, getPassword(user)])) }),
);
// Five minutes are too long for a test.
const overridesFile = writeTemporaryFile(
  "quicker.yaml",
  "vhosts: { checkout: { queues: { order_delay_queue: { delay: 2s } } }, events: { queues: { payments: { maxLength: 20 } } } }",
);

let broker;
const running = [];
const applyFiles = (...paths) => runWarren(["apply", ...paths, "--secrets", secrets], { env: broker.env });

function startExample(file, vhost, user, ...args) {
  const [password, path] = [getPassword(user), vhost].map(encodeURIComponent);
  const example = runExample(
    file,
    args,
    `amqp://${user}:${password}@${new URL(broker.amqpUrl).host}/${path}`,
  );
  running.push(example);
  return example;
}
const startPublisher = ({ file, vhost, users }, ...ids) =>
  startExample(file, vhost, users[0], "publish", ...ids);
const startWorker = ({ file, vhost, users }) => startExample(file, vhost, users[1], "work");

async function expectSuccess(process) {
  const { exitCode, all } = await process;
  expect(exitCode, all).toBe(0);
}

beforeAll(async () => {
  broker = await startBroker();
  const { exitCode, stderr } = await applyFiles(...files, overridesFile);
  expect(exitCode, stderr).toBe(0);
});

afterAll(async () => {
  await Promise.all(running.map((example) => example.stop()));
  await broker?.stop();
});

describe.concurrent("the five topologies on one broker", () => {
  test("timeouts: mixed delays arrive in the order that they are due, none early", async () => {
    const client = await createTimedClient(broker, "checkout");
    const arrivals = await client.recordDeliveries("reminder_queue");
    for (const delay of [60_000, 30_000, 10_000]) {
      await client.send(String(delay), "reminders", "order.unpaid", { headers: { "x-delay": delay } });
    }
    await waitUntil(() => arrivals.some(({ id }) => id === "30000"), { timeout: 180_000 });
    const ownArrivals = arrivals.filter(({ id }) => client.sentAt.has(id));
    expect(ownArrivals.map(({ id }) => id)).toEqual(["10000", "30000", "60000"].slice(0, ownArrivals.length));
    await waitUntil(
      async () =>
        (await client.getDepth("warren.wait.reminders.60000ms")) === 1 ||
        arrivals.some(({ id }) => id === "60000"),
    );
    for (const { id, at } of ownArrivals)
      expect(at - client.sentAt.get(id)).toBeGreaterThan(Number(id) - CLOCK_TOLERANCE_MS);
    // The two that the example sends.
    await waitForLength(arrivals, 4);
  });

  test("timeouts: an order comes back after its delay; one that fails is tried three more times, then parked", async () => {
    const client = await createTimedClient(broker, "checkout");
    const parked = await client.recordDeliveries("order_process_queue.dead");
    const example = { file: "typescript/timeouts.ts", vhost: "checkout", users: ["checkout", "checkout"] };
    const consumer = startWorker(example);
    const started = Date.now();
    await expectSuccess(startPublisher(example, "unpaid", "broken").finished);
    await consumer.waitForOutput("done unpaid");
    await waitForLength(parked, 1);

    await consumer.waitForOutput("failed broken", 4);
    expect(consumer.countLines("failed broken")).toBe(4);
    expect(getArrivalIntervals([{ at: started }, ...parked])[0]).toBeGreaterThan(
      2000 + 5000 + 10_000 + 15_000,
    );
    expect(parked).toMatchObject([
      { key: "order_process", headers: { "x-first-death-queue": "order_delay_queue" } },
    ]);
  });

  test("timeouts: ha_order_queue dead-letters after ten redeliveries", async () => {
    const client = await createTimedClient(broker, "checkout");
    const deliveries = await client.recordDeliveries("ha_order_queue", "requeue");
    const dead = await client.recordDeliveries("ha_order_queue.dead");
    await client.send("poison", "order_process_exchange", "ha_order");
    await waitForLength(dead, 1);
    expect(deliveries).toHaveLength(11);
    expect(dead[0].headers["x-first-death-reason"]).toBe("delivery_limit");
  });

  test("pipeline: a binding with a missing * is refused, and routing stays as it was", async () => {
    const text = readFileSync("config/topologies/pipeline.yaml", "utf8");
    const mistyped = writeTemporaryFile("pipeline.yaml", text.replace('"*.order.*"', '"*.order"'));
    const { exitCode, stdout, stderr } = await applyFiles(
      ...files.filter((file) => !file.endsWith("pipeline.yaml")),
      mistyped,
    );
    expect(exitCode).toBe(1);
    expect(stdout + stderr).toMatch(/pipeline\.yaml:\d+: error: .*data\.warehouse/);

    const client = await createTimedClient(broker, "data");
    const warehouse = await client.recordDeliveries("data.warehouse");
    const unroutable = await client.recordDeliveries("unroutable");
    await client.send("routed", "data.pipeline", "shop.order.paid");
    await client.send("stray", "data.pipeline", "shop.order");
    await waitUntil(() => warehouse.some(({ id }) => id === "routed"));
    await waitForLength(unroutable, 1);
    expect(unroutable).toMatchObject([{ id: "stray" }]);
  });

  test("the examples publish safely, work once, and outlast a lost connection and an alarm", async () => {
    const mapExamples = (callback) => Promise.all(EXAMPLES.map(callback));
    await mapExamples((example) => expectSuccess(startPublisher(example, "a", "b", "a").finished));
    const clients = await mapExamples(({ vhost }) => createTimedClient(broker, vhost));
    await mapExamples(async ({ queue }, index) => {
      const first = await clients[index].channel.get(queue);
      expect(first.properties).toMatchObject({ messageId: "a", deliveryMode: 2 });
      clients[index].channel.nack(first);
    });

    const workers = EXAMPLES.map(startWorker);
    await mapExamples(async (example, index) => {
      const { queue, dead, vhost, users } = example;
      const [consumer, client] = [workers[index], clients[index]];
      await consumer.waitForOutput("done b");
      await expectSuccess(startPublisher(example, "b").finished);
      await consumer.waitForOutput("duplicate b");
      expect([consumer.countLines("done a"), consumer.countLines("done b")]).toEqual([1, 1]);

      await client.send("not JSON", "", queue, { messageId: "poison" });
      await consumer.waitForOutput("failed poison");
      await waitUntil(async () => (await client.getDepth(dead)) === 1);

      const { channel_details } = await waitUntil(async () => {
        const [details] = await broker
          .api("GET", `consumers/${encodeURIComponent(vhost)}`)
          .then((all) => all.filter((entry) => entry.queue.name === queue));
        expect(details).toMatchObject({
          ack_required: true,
          prefetch_count: 20,
          channel_details: { user: users[1] },
        });
        return details;
      });
      await broker.api("DELETE", `connections/${encodeURIComponent(channel_details.connection_name)}`);
      await consumer.waitForOutput("consuming", 2);
    });

    await broker.ctl("set_vm_memory_high_watermark", "0.0001");
    let blocked;
    try {
      await waitUntil(broker.inAlarm);
      blocked = EXAMPLES.map((example) => startPublisher(example, "late"));
      await Promise.all(blocked.map((example) => example.waitForOutput("blocked")));
      expect(blocked.map((example) => example.countLines("confirmed"))).toEqual([0, 0, 0, 0]);
    } finally {
      await broker.ctl("set_vm_memory_high_watermark", "0.6");
    }
    // The web request times out, and its caller repeats it. The others wait.
    expect((await blocked[0].finished).exitCode).toBe(1);
    await Promise.all(
      [startPublisher(EXAMPLES[0], "late"), ...blocked.slice(1)].map(({ finished }) =>
        expectSuccess(finished),
      ),
    );
    for (const consumer of workers) await consumer.waitForOutput("done late");
    await Promise.all(workers.map((consumer) => expectSuccess(consumer.stop())));
    expect(workers.map((consumer) => consumer.countLines("done late"))).toEqual([1, 1, 1, 1]);

    // A full queue slows its own publisher until a consumer is back.
    const payments = EXAMPLES[2];
    const burst = startPublisher(payments, ...Array.from({ length: 30 }, (_, index) => `burst-${index}`));
    await burst.waitForOutput("refused");
    await startWorker(payments).waitForOutput("done burst", 30);
    await expectSuccess(burst.finished);
  });
});
