// Updates with a step that the broker refuses: they work, are refused before any change, or are rolled back.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { buildQueueConfig, createRange, createRebuildFixture } from "../support/rebuild-fixture.ts";
import { waitUntil } from "../support/wait.ts";

const MAX_MESSAGE_BYTES = 32 * 1024;
const CLASSIC = { work: buildQueueConfig("classic") };
const QUORUM = { work: buildQueueConfig("quorum") };

let broker;
beforeAll(async () => {
  broker = await startBroker({
    config: `max_message_size = ${MAX_MESSAGE_BYTES}`,
    plugins: ["rabbitmq_consistent_hash_exchange"],
  });
});
afterAll(() => broker?.stop());

const connectClient = (vhost) => createAmqpClient(broker.connect(vhost));
const readLimits = async (vhost) => (await broker.api("GET", `vhost-limits/${vhost}`))[0]?.value ?? {};
const readBindingKeys = async (vhost) =>
  (await broker.api("GET", `bindings/${vhost}/e/orders/q/work`)).map(({ routing_key }) => routing_key).sort();
const readDefinitions = () => broker.api("GET", "definitions");

/** Returns the numbers in a queue's messages, in order. `basic.get` fails on a quorum queue with a single active consumer. */
async function consumeNumbers(vhost, queue, expectedCount) {
  const { connection, channel, count } = await connectClient(vhost);
  const numbers = [];
  await channel.consume(queue, ({ content }) => numbers.push(Number(content)), { noAck: true });
  await waitUntil(async () => numbers.length >= expectedCount && (await count(queue)) === 0, {
    timeout: 20_000,
  });
  await connection.close();
  return numbers;
}

async function publishNumbers(vhost, queue, count, getBytes = (_number) => 1) {
  const { connection, channel } = await connectClient(vhost);
  for (const number of createRange(count))
    channel.sendToQueue(queue, Buffer.from(String(number).padEnd(getBytes(number))), { persistent: true });
  await channel.waitForConfirms();
  await connection.close();
}

const buildFullQueues = (maxLength) => ({
  work: {
    type: "quorum",
    maxLength,
    overflow: "reject-publish",
    singleActiveConsumer: true,
    deadLetter: true,
  },
});

describe.each(["pause", "disconnect"])("in %s mode", (mode) => {
  test("a rebuild and a move work at the vhost's limits, with unusual binding keys and a small message size limit", async () => {
    const vhostConfig = { unroutable: "drop", limits: { maxQueues: 2, maxConnections: 1 } };
    const fixture = await createRebuildFixture(
      broker,
      mode,
      { ...CLASSIC, old: { type: "classic" } },
      vhostConfig,
    );
    const { vhost } = fixture;
    await publishNumbers(vhost, "work", 200, () => 1000);
    await waitUntil(() => publishNumbers(vhost, "old", 3));
    const { connection, channel } = await waitUntil(() => connectClient(vhost));
    const keys = [".", "..", "null", "undefined"];
    for (const key of keys) await channel.bindQueue("work", "orders", key);
    await fixture.apply(
      { ...QUORUM, new: { type: "quorum" } },
      { ...vhostConfig, retired: { old: { moveTo: "new" } }, limits: { maxQueues: 3, maxConnections: 1 } },
    );
    await connection.close().catch(() => {});
    expect(await readLimits(vhost)).toEqual({ "max-queues": 3, "max-connections": 1 });
    expect(await readBindingKeys(vhost)).toEqual([...keys, "order.#"].sort());
    await fixture.expectNoTemporaryObjects();
    await broker.api("DELETE", `vhost-limits/${vhost}/max-connections`);
    expect(await consumeNumbers(vhost, "work", 200)).toEqual(createRange(200));
    expect(await consumeNumbers(vhost, "new", 3)).toEqual(createRange(3));
  });

  test("a quorum queue with a single active consumer keeps a backlog over its limit, in order", async () => {
    const fixture = await createRebuildFixture(broker, mode, buildFullQueues(100));
    await publishNumbers(fixture.vhost, "work", 60);
    await fixture.apply(buildFullQueues(10));
    await fixture.expectNoTemporaryObjects();
    expect(await consumeNumbers(fixture.vhost, "work", 60)).toEqual(createRange(60));
  });

  test("an exchange type that the broker lacks, or that refuses an application's binding, changes nothing", async () => {
    const fixture = await createRebuildFixture(broker, mode, { work: { type: "classic" } });
    await broker.api("POST", `bindings/${fixture.vhost}/e/orders/q/work`, { routing_key: "own" });
    const definitions = await readDefinitions();
    for (const [type, expectedText] of [
      ["x-topic", "x-topic"],
      ["x-consistent-hash", 'binding "orders" -> "work" by "own"'],
    ]) {
      const result = await fixture.tryApply(
        { work: { type: "classic" }, added: {} },
        { exchanges: { orders: { type } } },
      );
      expect(result).toMatchObject({ exitCode: 1, output: expect.stringContaining(expectedText) });
      expect(await readDefinitions()).toEqual(definitions);
    }
  });
});

test("in Pause mode, a slow single active consumer of a full queue is disconnected, and no message is lost", async () => {
  const fixture = await createRebuildFixture(broker, "pause", buildFullQueues(100));
  await publishNumbers(fixture.vhost, "work", 90);
  const { connection, channel } = await connectClient(fixture.vhost);
  const consumed = [];
  let timer;
  connection.on("close", () => clearTimeout(timer));
  await channel.prefetch(1);
  await channel.consume("work", (message) => {
    consumed.push(Number(message.content));
    timer = setTimeout(() => channel.ack(message), 2000);
  });
  await fixture.apply(buildFullQueues(10));
  await fixture.expectNoTemporaryObjects();
  const remaining = await consumeNumbers(fixture.vhost, "work", 90 - consumed.length);
  expect(new Set([...consumed, ...remaining])).toEqual(new Set(createRange(90)));
});

test("bindings with the keys that the HTTP API misreads are removed", async () => {
  const bindings = [".", "..", "null", "undefined"].map((key) => ({ exchange: "orders", key }));
  const fixture = await createRebuildFixture(broker, "disconnect", { work: { type: "classic", bindings } });
  await fixture.apply({ work: { type: "classic" } });
  expect(await readBindingKeys(fixture.vhost)).toEqual([]);
});

test("a stored message above a lowered size limit is refused, and the backlog keeps its order", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", CLASSIC);
  const setLimit = (bytes) => broker.ctl("eval", `persistent_term:put(max_message_size, ${bytes}).`);
  await setLimit(2 * MAX_MESSAGE_BYTES);
  await publishNumbers(fixture.vhost, "work", 50, (number) => (number === 30 ? MAX_MESSAGE_BYTES + 1 : 1));
  await setLimit(MAX_MESSAGE_BYTES);
  const definitions = await readDefinitions();
  expect(await fixture.tryApply(QUORUM)).toMatchObject({
    exitCode: 1,
    output: expect.stringContaining("above the broker's maximum of 32768 bytes"),
  });
  expect(await readDefinitions()).toEqual(definitions);
  expect(await consumeNumbers(fixture.vhost, "work", 50)).toEqual(createRange(50));
});

test("SIGHUP while the queue is missing reopens the vhost and restores its limits", async () => {
  const vhostConfig = { limits: { maxQueues: 5 } };
  const fixture = await createRebuildFixture(broker, "disconnect", CLASSIC, vhostConfig);
  await publishNumbers(fixture.vhost, "work", 5);
  const { exitCode, output } = await applyWithFault(
    broker,
    fixture,
    fixture.topology(QUORUM, vhostConfig),
    /^DELETE .*queues\/[^/]+\/work$/,
    (child) => child.kill("SIGHUP") && child.kill("SIGHUP"),
  );
  expect([exitCode, output]).toEqual([2, expect.stringContaining("Interrupted")]);
  expect(await readLimits(fixture.vhost)).toEqual({ "max-queues": 5 });
  await fixture.apply(QUORUM, vhostConfig);
  expect(await consumeNumbers(fixture.vhost, "work", 5)).toEqual(createRange(5));
});

test("after a kill, a journal that cannot be recovered blocks only its own vhost", async () => {
  const vhostConfig = { limits: { maxQueues: 5 } };
  const fixture = await createRebuildFixture(broker, "disconnect", CLASSIC, vhostConfig);
  const { vhost } = fixture;
  await publishNumbers(vhost, "work", 5);
  await applyWithFault(
    broker,
    fixture,
    fixture.topology(QUORUM, vhostConfig),
    /^DELETE .*queues\/[^/]+\/work$/,
    (child) => child.kill("SIGKILL"),
  );
  expect((await fixture.plan(QUORUM, vhostConfig)).unfinished.join()).toContain('rebuild of queue "work"');
  // Without this permission, neither form of the queue can be declared.
  const setPermission = (configure) =>
    broker.api("PUT", `permissions/${vhost}/admin`, { configure, write: ".*", read: ".*" });
  await setPermission("^warren");
  const other = await createRebuildFixture(broker, "disconnect", CLASSIC);
  expect((await other.apply(QUORUM)).output).toMatch(/is unfinished.*\n.*Way forward/);
  await setPermission(".*");
  await fixture.apply(QUORUM, vhostConfig);
  expect(await readLimits(vhost)).toEqual({ "max-queues": 5 });
  expect(await consumeNumbers(vhost, "work", 5)).toEqual(createRange(5));
  await fixture.expectNoTemporaryObjects();
});

describe("a journal that version 0.1.0 could not finish", () => {
  /** Imports the definitions that the failed run left, and returns a function that runs another owner's update. */
  async function importStuckVhost(vhost) {
    const text = readFileSync(new URL(`../fixtures/0.1.0/stuck-${vhost}.json`, import.meta.url), "utf8");
    const { parameters, ...definitions } = JSON.parse(text);
    await broker.api("POST", "definitions", definitions);
    await broker.api("PUT", `permissions/${vhost}/admin`, { configure: ".*", write: ".*", read: ".*" });
    onTestFinished(() => broker.api("DELETE", `vhosts/${vhost}`));
    return async () => {
      await broker.api("POST", "definitions", { parameters });
      const { output } = await createOwnerClient(broker).apply({ vhosts: {} });
      expect(output).not.toContain("unfinished");
      expect(
        JSON.stringify(await readDefinitions()).match(
          /warren\.(tmp\.rebuild|tmp\.limit|journal)\.|"max-connections":0/g,
        ),
      ).toBeNull();
    };
  }

  async function fillStash(vhost, count) {
    const queues = await broker.api("GET", `queues/${vhost}?disable_stats=true`);
    const { name } = queues.find((queue) => queue.name.endsWith(".stash"));
    await publishNumbers(vhost, name, count);
  }

  test("a queue that was deleted at the queue limit is declared, and gets its backlog", async () => {
    const recover = await importStuckVhost("queue-limit");
    await fillStash("queue-limit", 5);
    await recover();
    expect(await readLimits("queue-limit")).toEqual({ "max-queues": 3 });
    expect(await readBindingKeys("queue-limit")).toEqual(["order.#"]);
    expect(await consumeNumbers("queue-limit", "work", 5)).toEqual(createRange(5));
  });

  test("a full queue gets its backlog although its single active consumer acknowledges nothing", async () => {
    const vhost = "single-active-consumer";
    const recover = await importStuckVhost(vhost);
    await fillStash(vhost, 25);
    const { channel } = await connectClient(vhost);
    await channel.prefetch(1);
    await channel.consume("work", () => {});
    await recover();
    expect(await consumeNumbers(vhost, "work", 25)).toEqual(createRange(25));
  });

  test("an unknown exchange type is rolled back, with the application's binding", async () => {
    const vhost = "unknown-exchange-type";
    await (await importStuckVhost(vhost))();
    expect(await broker.api("GET", `exchanges/${vhost}/orders`)).toMatchObject({ type: "topic" });
    expect(await readBindingKeys(vhost)).toEqual(["order.#", "own"]);
  });

  test("a binding with the key '.' is kept", async () => {
    await (await importStuckVhost("dot-binding-key"))();
    expect(await readBindingKeys("dot-binding-key")).toEqual([".", "order.#"]);
  });
});
