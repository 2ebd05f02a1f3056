// Messages that can reach a queue or an exchange while it is replaced, and what stopping clients must not destroy.
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { callTransactionMethod } from "../../live/amqp/raw.ts";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { DeliveryTracker } from "../support/delivery-tracker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { buildQueueConfig, createRange, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";
import { waitUntil } from "../support/wait.ts";

const RATE = 40;
const AT_LEAST_ONCE = { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" };
const MOVE = { retired: { work: { moveTo: "jobs" } } };

let broker;
beforeAll(async () => {
  broker = await startBroker({ plugins: ["rabbitmq_federation", "rabbitmq_shovel"] });
});
afterAll(() => broker?.stop());

/** Runs `callback` with a client of `vhost`, and closes its connection. */
async function withClient(vhost, callback) {
  const client = await createAmqpClient(broker.connect(vhost));
  const result = await callback(client);
  await client.connection.close();
  return result;
}

/** Returns the current number of messages in each classic queue of `vhost`, by name. */
async function readTotals(vhost) {
  const queues = await broker.api("GET", `queues/${vhost}?disable_stats=true&enable_queue_totals=true`);
  return Object.fromEntries(queues.map(({ name, messages }) => [name, messages]));
}

const declareWaitQueue = (channel, name, type, options = {}) =>
  channel.assertQueue(name, {
    messageTtl: 100,
    deadLetterExchange: "",
    deadLetterRoutingKey: "work",
    ...options,
    arguments: { "x-queue-type": type, ...options.arguments },
  });

describe.each(["pause", "disconnect"])("%s", (mode) => {
  async function createDeadLetterFixture() {
    const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("quorum") });
    await withClient(fixture.vhost, async ({ channel, publish }) => {
      await declareWaitQueue(channel, "keyless", "classic", { deadLetterRoutingKey: undefined });
      await channel.bindQueue("keyless", "amq.direct", "work");
      await declareWaitQueue(channel, "auto-delete", "classic", { autoDelete: true });
      await declareWaitQueue(channel, "single", "quorum", {
        arguments: { "x-single-active-consumer": true },
      });
      await declareWaitQueue(channel, "at-least-once", "quorum", { arguments: AT_LEAST_ONCE });
      await declareWaitQueue(channel, "chained", "classic", { deadLetterRoutingKey: "single" });
      await declareWaitQueue(channel, "long", "quorum", { messageTtl: 3_600_000 });
      await publish("", "long", 40);
    });
    await Promise.all([
      fixture.tracker.publish({ exchange: "amq.direct", key: "work", rate: RATE }),
      fixture.tracker.publish({ key: ["auto-delete", "single", "at-least-once", "chained"], rate: 2 * RATE }),
    ]);
    return fixture;
  }

  test("dead letters through the default exchange survive a rebuild", async () => {
    const fixture = await createDeadLetterFixture();
    await fixture.tracker.consume("work");
    await fixture.apply({ work: buildQueueConfig("classic") });
    await fixture.apply({ work: buildQueueConfig("quorum") });
    const counts = await fixture.tracker.close();
    expect(counts).toMatchObject(mode === "pause" ? { lost: 0, duplicated: 0, reconnects: 0 } : { lost: 0 });
    expect(await fixture.readBodies("auto-delete")).toBeDefined();
    expect(await fixture.readBodies("long")).toEqual(createRange(40).map(String));
    await fixture.expectNoTemporaryObjects();
  });

  test("dead letters through the default exchange survive a move", async () => {
    const fixture = await createDeadLetterFixture();
    await fixture.apply({ jobs: buildQueueConfig("classic") }, MOVE);
    await fixture.tracker.consume("jobs");
    expect(await fixture.tracker.close()).toMatchObject({ lost: 0 });
    await fixture.expectNoTemporaryObjects();
  });
});

describe("a transaction", () => {
  async function openTransaction(vhost) {
    const connection = await broker.connect(vhost);
    onTestFinished(() => connection.close().catch(() => {}));
    const channel = (await connection.createChannel()).on("error", () => {});
    await callTransactionMethod(channel, "select");
    return {
      /** Publishes an even `number` through the default exchange, and an odd one through the named exchange. */
      publish: (number) =>
        channel.publish(
          number % 2 ? ROUTE.exchange : "",
          number % 2 ? ROUTE.key : "work",
          Buffer.from(`${number}`),
        ),
      flush: () => channel.checkExchange(ROUTE.exchange),
      commit: async () => callTransactionMethod(channel, "commit"),
    };
  }

  test.each([
    ["rebuild", "work", {}],
    ["move", "jobs", MOVE],
  ])("that spans a %s in Pause mode commits and is delivered", async (_, name, rest) => {
    const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("quorum") });
    const transaction = await openTransaction(fixture.vhost);
    let publishedCount = 0;
    const publishNext = () => transaction.publish(publishedCount++);
    createRange(5).forEach(publishNext);
    await transaction.flush();
    const timer = setInterval(publishNext, 50);
    await fixture.apply({ [name]: buildQueueConfig("classic") }, rest).finally(() => clearInterval(timer));
    await transaction.commit();
    await withClient(fixture.vhost, ({ reaches }) => reaches(name, publishedCount));
    const numbers = (await fixture.readBodies(name)).map(Number);
    // After a move, the old name is forwarded, which takes longer than the exchange.
    expect(name === "work" ? numbers : numbers.toSorted((a, b) => a - b)).toEqual(
      createRange(publishedCount),
    );
  });

  test("that is routed to the hold after a kill commits and is delivered after recovery", async () => {
    const queues = { work: buildQueueConfig("classic") };
    const fixture = await createRebuildFixture(broker, "pause", queues);
    const topology = fixture.topology({ work: buildQueueConfig("classic", 2) });
    const transaction = await openTransaction(fixture.vhost);
    await applyWithFault(broker, fixture, topology, /^Stashing/, (child) => child.kill("SIGKILL"));
    transaction.publish(1);
    await transaction.flush();
    const listChannels = () => broker.api("GET", `vhosts/${fixture.vhost}/channels`);
    await waitUntil(async () => (await listChannels()).some(({ transactional }) => transactional));
    expect((await fixture.apply(queues)).output).toContain("Recovering");
    await transaction.commit();
    expect(await fixture.readBodies("work")).toEqual(["1"]);
  });

  test("that spans a rebuild in Disconnect mode fails", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("quorum") });
    const transaction = await openTransaction(fixture.vhost);
    transaction.publish(0);
    await transaction.flush();
    await fixture.apply({ work: buildQueueConfig("classic") });
    await expect(transaction.commit()).rejects.toThrow("Channel closed");
  });
});

describe("stopping clients", () => {
  test.each([
    ["disconnect", { exclusive: true }],
    ["disconnect", { autoDelete: true }],
    ["pause", { exclusive: true }],
  ])("in %s mode rolls back if a queue with %j fills after the plan", async (mode, options) => {
    const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("classic") });
    const { channel, connection, publish } = await createAmqpClient(broker.connect(fixture.vhost));
    onTestFinished(() => connection.close());
    await channel.assertQueue("replies", options);
    await channel.prefetch(1);
    // These consumers never acknowledge, so Pause mode would close their connection.
    for (const name of ["work", "replies"]) await channel.consume(name, () => {});
    await publish("", "work", 5);
    const topology = fixture.topology({ work: buildQueueConfig("quorum") });
    const { exitCode, output } = await applyWithFault(broker, fixture, topology, 1, () =>
      publish("", "replies", 60),
    );
    expect(exitCode, output).not.toBe(0);
    expect(output).toMatch(/"replies".*closing its client's connection would delete it, with 60 messages/);
    expect(await readTotals(fixture.vhost)).toMatchObject({ work: 5, replies: 60 });
    expect(await fixture.queue("work")).toMatchObject({ type: "classic" });
    await fixture.expectNoTemporaryObjects();
  });

  test("in Disconnect mode does not let a classic queue expire while its consumer is disconnected", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    const { channel, publish } = await createAmqpClient(broker.connect(fixture.vhost));
    await channel.assertQueue("session", { arguments: { "x-queue-type": "classic" } });
    await channel.consume("session", () => {});
    await publish("", "session", 3);
    const policy = { pattern: "^session$", definition: { expires: 4000 } };
    await broker.api("PUT", `policies/${fixture.vhost}/expiry`, policy);
    const topology = fixture.topology({ work: buildQueueConfig("classic", 2) });
    const step = /^DELETE \/api\/queues\/.*\/work/;
    const { exitCode, output } = await applyWithFault(broker, fixture, topology, step, async () => {
      await sleep(5000);
      await broker.api("DELETE", `policies/${fixture.vhost}/expiry`);
    });
    expect(exitCode, output).toBe(0);
    expect(await fixture.readBodies("session")).toEqual(["0", "1", "2"]);
  });
});

describe("a kill in Disconnect mode", () => {
  const queues = { work: buildQueueConfig("classic", 1, { bindings: [{ exchange: "orders", key: "#" }] }) };

  test.each([
    ["queue", "", { work: { ...queues.work, type: "quorum" } }, {}, /^DELETE \/api\/queues\/.*\/work/],
    [
      "exchange",
      "orders",
      queues,
      { exchanges: { orders: { type: "fanout" } } },
      /^DELETE \/api\/exchanges\/.*\/orders/,
    ],
  ])("loses no message that expires while the %s is missing", async (_, exchange, newQueues, rest, step) => {
    const fixture = await createRebuildFixture(broker, "disconnect", queues);
    await withClient(fixture.vhost, ({ channel }) =>
      declareWaitQueue(channel, "wait", "classic", { messageTtl: 8000, deadLetterExchange: exchange }),
    );
    await fixture.tracker.publish({ key: "wait", rate: RATE });
    const topology = fixture.topology(newQueues, rest);
    const { wasInjected, output } = await applyWithFault(broker, fixture, topology, step, (child) =>
      child.kill("SIGKILL"),
    );
    expect(wasInjected, output).toBe(true);
    await waitUntil(async () => (await readTotals(fixture.vhost)).wait === 0);
    expect((await fixture.apply(newQueues, rest)).output).toContain(
      "Restoring messages that may have expired",
    );
    await fixture.tracker.consume("work");
    expect(await fixture.tracker.close()).toMatchObject({ lost: 0 });
    await fixture.expectNoTemporaryObjects();
  });
});

describe.each(["pause", "disconnect"])("replacing an exchange in %s mode", (mode) => {
  const queues = { work: buildQueueConfig("classic", 1, { bindings: [{ exchange: "orders", key: "#" }] }) };
  const FANOUT = { exchanges: { orders: { type: "fanout" } } };

  test("loses nothing that a shovel delivers to it, or that a federation link reads from it", async () => {
    const fixture = await createRebuildFixture(broker, mode, queues);
    const { vhost } = fixture;
    const otherVhost = await broker.vhost();
    const otherTracker = new DeliveryTracker(`${broker.amqpUrl}/${otherVhost}`);
    onTestFinished(async () => {
      await otherTracker.stop();
      await broker.api("DELETE", `vhosts/${otherVhost}`);
    });
    // A shovel feeds the exchange from the other vhost, and a federation link returns its messages there.
    await withClient(otherVhost, async ({ channel }) => {
      await Promise.all([channel.assertQueue("outbox"), channel.assertQueue("inbox")]);
      await channel.assertExchange("orders", "topic");
      await channel.bindQueue("inbox", "orders", "#");
    });
    await broker.api("PUT", `parameters/federation-upstream/${otherVhost}/origin`, {
      value: { uri: `amqp:///${vhost}`, "reconnect-delay": 1 },
    });
    await broker.api("PUT", `policies/${otherVhost}/federate`, {
      pattern: "^orders$",
      "apply-to": "exchanges",
      definition: { "federation-upstream": "origin" },
    });
    await broker.api("PUT", `parameters/shovel/${otherVhost}/feed`, {
      value: {
        "src-uri": `amqp:///${otherVhost}`,
        "src-queue": "outbox",
        "dest-uri": `amqp:///${vhost}`,
        "dest-exchange": "orders",
        "reconnect-delay": 1,
      },
    });
    await waitUntil(
      async () => (await broker.api("GET", `exchanges/${vhost}/orders/bindings/source`)).length === 2,
    );
    await otherTracker.consume("inbox");
    await otherTracker.publish({ key: "outbox", rate: RATE });
    await fixture.apply(queues, FANOUT);
    expect(await otherTracker.close()).toMatchObject({ lost: 0 });
  });
});
