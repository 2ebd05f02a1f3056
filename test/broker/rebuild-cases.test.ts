import amqp from "amqplib";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { keepRawProperties, toRawMessage } from "../../live/amqp/raw.ts";
import { withSession } from "../../live/client/session.ts";
import { assertBacklogsCopyable } from "../../live/rebuild/preflight.ts";
import { withLock } from "../../live/state/lock.ts";
import { readSnapshot } from "../../live/state/snapshot.ts";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { NO_DELIVERY_ERRORS } from "../support/delivery-tracker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { peakMemory } from "../support/peak-memory.ts";
import { buildQueueConfig, createRange, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

let broker;
beforeAll(async () => {
  broker = await startBroker({ plugins: ["rabbitmq_consistent_hash_exchange"] });
});
afterAll(() => broker?.stop());

const connectClient = ({ vhost }) => createAmqpClient(broker.connect(vhost));

async function consumeAll(fixture, queue) {
  const { connection, channel } = await connectClient(fixture);
  keepRawProperties(connection);
  const messages = [];
  for (let message = await channel.get(queue); message; message = await channel.get(queue))
    messages.push(message);
  channel.ackAll();
  await channel.close();
  await connection.close();
  return messages;
}
const consumeNumbers = async (fixture, queue) =>
  (await consumeAll(fixture, queue)).map(({ content }) => Number(content));

test("properties survive byte for byte, with another user's id, under policies that would limit a copy", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", {
    work: buildQueueConfig("classic"),
    witness: buildQueueConfig("classic"),
  });
  const { vhost } = fixture;
  await broker.api("PUT", "users/author", { password: "author", tags: "" });
  await broker.api("PUT", `permissions/${vhost}/author`, { configure: "", write: ".*", read: "" });
  for (const kind of ["policies", "operator-policies"]) {
    await broker.api("PUT", `${kind}/${vhost}/tight`, { pattern: "tmp", definition: { "max-length": 1 } });
  }
  const url = Object.assign(new URL(`${broker.amqpUrl}/${vhost}`), {
    username: "author",
    password: "author",
  });
  const { channel } = await createAmqpClient(
    amqp.connect(url.href).then((connection) => connection.on("error", () => {})),
  );
  const createTypedValue = (type, value) => ({ "!": type, value });
  const headers = {
    wide: createTypedValue("long", 1),
    single: createTypedValue("float", 0.5),
    whole: createTypedValue("double", 2),
    time: createTypedValue("timestamp", 1_700_000_000),
    nested: { list: [createTypedValue("short", 1), null, Buffer.of(0xff, 0)], 键: "值" },
  };
  const properties = {
    headers,
    userId: "author",
    // A quorum queue gives this priority to a message without one, so the order matches the classic witness.
    priority: 4,
    expiration: "86400000",
    messageId: "m",
    timestamp: 1,
  };
  channel.publish(ROUTE.exchange, ROUTE.key, Buffer.alloc(300_000, 7), properties);
  channel.publish(ROUTE.exchange, "order.small", Buffer.of(0, 255), properties);
  channel.publish(ROUTE.exchange, "order.empty", Buffer.alloc(0));
  channel.publish("", "work", Buffer.from("copied"), { CC: ["witness"] });
  await channel.waitForConfirms();

  await fixture.apply({ work: buildQueueConfig("quorum"), witness: buildQueueConfig("classic") });
  const readRawMessages = async (queue) =>
    (await consumeAll(fixture, queue)).map((message) => [
      message.fields.routingKey,
      toRawMessage(message).properties.toString("hex"),
      message.content.toString("base64"),
    ]);
  const originals = await readRawMessages("witness");
  expect(originals).toHaveLength(4);
  expect(await readRawMessages("work")).toEqual(originals);
  await fixture.expectNoTemporaryObjects();
});

test("unused queues are swapped with no temporary queue, and keep applications' bindings", async () => {
  const fixture = await createRebuildFixture(broker, "pause", {
    work: buildQueueConfig("classic"),
    other: buildQueueConfig("quorum"),
  });
  await broker.api("POST", `bindings/${fixture.vhost}/e/amq.direct/q/work`, { routing_key: "own" });
  const next = { work: buildQueueConfig("quorum"), other: buildQueueConfig("classic") };
  const { changes } = await fixture.plan(next);
  expect(changes.filter(({ mode }) => mode === "unused")).toHaveLength(2);
  expect((await fixture.apply(next)).output).not.toContain("Stashing");
  const { publish, count } = await connectClient(fixture);
  await publish("amq.direct", "own");
  await publish(ROUTE.exchange, ROUTE.key);
  expect([await count("work"), await count("other")]).toEqual([2, 1]);
  await fixture.expectNoTemporaryObjects();
});

test("a backlog over a lowered limit is dead-lettered or kept, never dropped", async () => {
  const queues = (maxLength) => ({
    spills: { type: "classic", maxLength, deadLetter: true },
    keeps: { type: "quorum", maxLength, overflow: "reject-publish", deadLetter: true },
    "keeps too": { type: "classic", maxLength, overflow: "reject-publish", deadLetter: true },
  });
  const fixture = await createRebuildFixture(broker, "disconnect", queues(100));
  const { publish } = await connectClient(fixture);
  await Promise.all(Object.keys(queues(0)).map((name) => publish("", name, 60)));
  await fixture.apply(queues(10));
  expect(await consumeNumbers(fixture, "spills")).toEqual(createRange(60, 50));
  expect(await consumeNumbers(fixture, "spills.dead")).toEqual(createRange(50));
  expect(await consumeNumbers(fixture, "keeps")).toEqual(createRange(60));
  expect(await consumeNumbers(fixture, "keeps too")).toEqual(createRange(60));
});

test("a wait queue and the queue that it dead-letters into are rebuilt together", async () => {
  const queues = (type, delay) => ({
    work: buildQueueConfig(type),
    wait: { type: "quorum", delay, deadLetter: { exchange: "orders", routingKey: ROUTE.key } },
  });
  const fixture = await createRebuildFixture(broker, "pause", queues("classic", "300ms"));
  await fixture.tracker.consume("work");
  await fixture.tracker.publish({ key: "wait", rate: 200 });
  await fixture.apply(queues("quorum", "200ms"));
  expect(await fixture.tracker.close()).toMatchObject({ lost: 0, duplicated: 0, reconnects: 0 });
  await fixture.expectNoTemporaryObjects();
});

test("consumers are detached without noticing, and one that never acknowledges is disconnected", async () => {
  const queues = (type) => ({
    work: buildQueueConfig(type, 1, { singleActiveConsumer: true }),
    stuck: { type },
  });
  const fixture = await createRebuildFixture(broker, "pause", queues("quorum"));
  await fixture.tracker.consume("work", "php");
  await fixture.tracker.consume("work", "pika");
  await fixture.tracker.publish({ ...ROUTE, rate: 50 });
  const { channel, publish } = await connectClient(fixture);
  await publish("", "stuck", 5);
  const held = [];
  await channel.consume("stuck", (message) => held.push(message));
  await waitUntil(() => held.length === 5);
  expect((await fixture.apply(queues("classic"))).output).toContain("did not acknowledge");
  expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
  expect(await consumeNumbers(fixture, "stuck")).toEqual(createRange(5));
});

test("each refusal comes at preview with the way forward, and nothing is touched", async () => {
  const queues = (revision) => ({
    full: { type: "quorum", maxLength: revision === 1 ? 100 : 2, overflow: "drop-head" },
    log: { type: "stream", maxAge: `${revision}d` },
    hashed: { type: "classic", maxLength: revision },
  });
  const fixture = await createRebuildFixture(broker, "pause", queues(1));
  const { channel, publish, count } = await connectClient(fixture);
  await publish("", "full", 5);
  await channel.assertExchange("shards", "x-consistent-hash");
  await channel.bindQueue("hashed", "shards", "1");
  const { exitCode, output } = await fixture.tryApply(queues(2));
  expect(exitCode).toBe(1);
  expect(output).toMatch(/has 5 messages.*max-length 2 with drop-head would trim it.*\n.*raise the limit/);
  expect(output).toMatch(/offsets cannot be copied.*\n.*new name/);
  expect(output).toMatch(/x-consistent-hash exchange "shards".*\n.*Unbind it/);
  expect(await count("full")).toBe(5);
  await fixture.expectNoTemporaryObjects();
});

test("messages delayed beyond the timeout are refused by name, and the queue keeps them", async () => {
  const work = buildQueueConfig("quorum", 1, {
    arguments: { "x-delayed-retry-type": "all", "x-delayed-retry-min": 600_000 },
  });
  const fixture = await createRebuildFixture(broker, "disconnect", { work });
  const { channel, publish } = await connectClient(fixture);
  await publish("", "work", 8);
  for (const _ of createRange(5)) await channel.get("work");
  const expectRefusal = async (...topology) => {
    const { exitCode, output } = await fixture.tryApply(...topology);
    expect(exitCode).toBe(1);
    expect(output).toContain("5 delayed messages");
    return output;
  };
  // Only Warren's disconnection delays the five, so the first refusal comes after the copy has started.
  expect(await expectRefusal({ work: buildQueueConfig("classic") })).toContain("Starting");
  expect(await expectRefusal({ work: buildQueueConfig("classic") })).not.toContain("Starting");
  expect(
    await expectRefusal({ jobs: buildQueueConfig("quorum") }, { retired: { work: { moveTo: "jobs" } } }),
  ).not.toContain("Starting");
  await fixture.expectNoTemporaryObjects();
  expect(await consumeNumbers(fixture, "work")).toEqual(createRange(8, 5));
  expect(await fixture.tryApply({})).toMatchObject({
    exitCode: 1,
    output: expect.stringContaining("5 messages"),
  });
  expect((await (await connectClient(fixture)).channel.purgeQueue("work")).messageCount).toBe(5);
});

test.each(["pause", "disconnect"])("a move in %s mode includes delayed messages", async (mode) => {
  const work = buildQueueConfig("quorum", 1, {
    arguments: { "x-delayed-retry-type": "all", "x-delayed-retry-min": 20_000 },
  });
  const fixture = await createRebuildFixture(broker, mode, { work });
  const { channel, publish } = await connectClient(fixture);
  await publish("", "work", 5);
  for (const _ of createRange(5)) channel.nack(await channel.get("work"));
  await fixture.apply({ jobs: buildQueueConfig("classic") }, { retired: { work: { moveTo: "jobs" } } });
  expect(await consumeNumbers(fixture, "jobs")).toEqual(createRange(5));
});

test.each(["pause", "disconnect"])(
  "an exchange replaced in %s mode keeps its topic permissions",
  async (mode) => {
    const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("classic") });
    const permission = { exchange: "orders", write: "^order", read: "^order" };
    await broker.api("PUT", `users/reader-${mode}`, { password: "reader", tags: "" });
    const path = `topic-permissions/${fixture.vhost}/reader-${mode}`;
    await broker.api("PUT", path, permission);
    const { output } = await fixture.apply(
      { work: buildQueueConfig("classic") },
      { exchanges: { orders: { type: "direct" } } },
    );
    expect(output).toContain(`(${mode})`);
    expect(await broker.api("GET", path)).toMatchObject([permission]);
  },
);

test("a declaration that the broker refuses is found before the old queue is touched", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
  await fixture.tracker.fill({ ...ROUTE, count: 3 });
  const invalid = await fixture.tryApply({
    work: buildQueueConfig("quorum", 1, { arguments: { "x-queue-leader-locator": "far" } }),
  });
  expect(invalid).toMatchObject({ exitCode: 1, output: expect.stringContaining("leader-locator") });
  expect(await fixture.queue("work")).toMatchObject({ type: "classic" });
  await fixture.expectNoTemporaryObjects();
});

test("a backlog that the disk could not hold twice is refused", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
  await fixture.tracker.fill({ ...ROUTE, count: 100, bytes: 1024 });
  const { username, password, origin } = new URL(broker.managementUrl);
  await withSession(
    { managementUrl: origin, amqpUrl: broker.amqpUrl, username, password, nodes: [] },
    async (session) => {
      const snapshot = await readSnapshot(session.api);
      const from = snapshot.objects.find(({ vhost, name }) => vhost === fixture.vhost && name === "work");
      // The real disk is shared with other tests, so only the broker's value for it is replaced.
      const get = session.api.get.bind(session.api);
      const runPreflightWithFreeBytes = (free) => {
        const nodes = [{ name: "rabbit", disk_free: 1e9 + free, disk_free_limit: 1e9 }];
        session.api.get = async (path) => (path.startsWith("nodes") ? nodes : get(path));
        const rebuild = { from, to: { ...from, type: "quorum" }, settings: {} };
        return withLock(session, () => assertBacklogsCopyable(session, [rebuild]));
      };
      await expect(runPreflightWithFreeBytes(200_000)).rejects.toThrow("needs 246 kB of disk");
      await expect(runPreflightWithFreeBytes(300_000)).resolves.toBeUndefined();
    },
  );
});

test("a message that expires while it is held dead-letters with its own routing key", async () => {
  const queues = (maxLength) => ({
    work: { type: "classic", maxLength, deadLetter: { exchange: "orders" } },
    dead: { type: "classic", bindings: ["work", "named"].map((key) => ({ exchange: "orders", key })) },
  });
  const fixture = await createRebuildFixture(broker, "pause", queues(10));
  const { channel, publish, reaches } = await connectClient(fixture);
  await channel.bindQueue("work", "amq.direct", "named");
  const { exitCode, output } = await applyWithFault(
    broker,
    fixture,
    fixture.topology(queues(20)),
    /^POST .*outlet\/q\/work/,
    async () => {
      await publish("", "work", 1, { expiration: 1 });
      await publish("amq.direct", "named", 1, { expiration: 1 });
      await reaches("dead", 2);
    },
  );
  expect(exitCode, output).toBe(0);
  expect((await consumeAll(fixture, "dead")).map(({ fields }) => fields.routingKey).sort()).toEqual([
    "named",
    "work",
  ]);
  await fixture.expectNoTemporaryObjects();
});

test("a busy queue with a small limit neither refuses nor drops", async () => {
  const queues = (type, extra) => ({
    work: buildQueueConfig(type, 1, { maxLength: 1000 + extra, deadLetter: true }),
    strict: buildQueueConfig(type, 1, { maxLength: 1000 + extra, bindings: [] }),
  });
  const fixture = await createRebuildFixture(broker, "pause", queues("classic", 0));
  await fixture.tracker.consume(["work", "strict"]);
  await fixture.tracker.publish({ ...ROUTE, rate: 20 });
  const { exitCode, output } = await applyWithFault(
    broker,
    fixture,
    fixture.topology(queues("quorum", 1)),
    /^POST .*outlet\/q\/work/,
    () => Promise.all(["work", "strict"].map((key) => fixture.tracker.fill({ key, count: 2500 }))),
  );
  expect(exitCode, output).toBe(0);
  expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
});

test.each([DEFAULT_BROKER_VERSION, "3.13.7"])(
  "Pause finds a %s node with a long name and its own cookie",
  async (version) => {
    const environment = ["USE_LONGNAME=true", "NODENAME=hare@127.0.0.1", "ERLANG_COOKIE=carrot"];
    const other = await startBroker({
      version,
      environment: environment.map((entry) => `RABBITMQ_${entry}`),
    });
    onTestFinished(() => other.stop());
    const fixture = await createRebuildFixture(other, "pause", { work: buildQueueConfig("classic") });
    await fixture.tracker.consume("work");
    await fixture.publish();
    expect((await fixture.apply({ work: buildQueueConfig("quorum") })).output).toContain("(pause)");
    expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
  },
);

test("a journal of a newer format is refused", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
  await broker.api("PUT", "global-parameters/warren.journal.future", { value: { format: 4 } });
  const result = await fixture.tryApply({ work: buildQueueConfig("quorum") });
  await broker.api("DELETE", "global-parameters/warren.journal.future");
  expect(result).toMatchObject({ exitCode: 1, output: expect.stringContaining("format 4") });
});

test("memory stays under 200 MB with messages of 16 MiB", async () => {
  const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
  await fixture.tracker.fill({ ...ROUTE, count: 16, bytes: 16 * 2 ** 20 });
  const { output } = await fixture.user.apply(fixture.topology({ work: buildQueueConfig("classic", 2) }), {
    env: peakMemory.env,
  });
  expect(peakMemory.of(output)).toBeLessThan(200e6);
  await fixture.tracker.consume("work");
  expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
});
