// Updates of several edits at once: a path exists before anything uses it, and is drained before it goes.
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, startBroker } from "../support/broker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { waitUntil } from "../support/wait.ts";

let broker;
beforeAll(async () => {
  broker = await startBroker();
});
afterAll(() => broker?.stop());

const bindKey = (key) => ({ bindings: [{ exchange: "amq.direct", key }] });

/** A vhost to which `section` has been applied. Its queues are classic unless they state a type. */
async function createFixture(section, mode = "disconnect") {
  const vhost = createUniqueName("order");
  const user = createOwnerClient(broker);
  const flags = mode === "pause" ? ["--container", broker.container] : [];
  const toTopology = (fields) => ({ vhosts: { [vhost]: { defaultQueueType: "classic", ...fields } } });
  async function withClient(callback) {
    const client = await createAmqpClient(broker.connect(vhost));
    return callback(client).finally(() => client.connection.close().catch(() => {}));
  }
  await user.apply(toTopology(section));
  return {
    vhost,
    user,
    withClient,
    apply: (fields) => user.apply(toTopology(fields), { flags }),
    tryApply: (fields) => user.tryApply(toTopology(fields), { flags }),
    plan: (fields) => user.plan(toTopology(fields), { flags }),
    applyWithFault: (fields, step, injectFault) =>
      applyWithFault(broker, { user, flags, firstStep: /./ }, toTopology(fields), step, injectFault),
    publish: (...args) => withClient((client) => client.publish(...args)),
    countMessages: (queue) => withClient((client) => client.count(queue)),
    listQueueNames: async () =>
      (await broker.api("GET", `queues/${vhost}?disable_stats=true`)).map(({ name }) => name).sort(),
    /** The vhost's objects, the owner's record and every temporary object. */
    readDefinitions: async () =>
      Object.values(await broker.api("GET", "definitions"))
        .filter(Array.isArray)
        .flat()
        // The broker keeps an empty parameter when a vhost's last limit is deleted.
        .filter(({ component, value }) => component !== "vhost-limits" || Object.keys(value).length > 0)
        .map((object) => JSON.stringify(object))
        .filter((line) => [vhost, user.name].some((name) => line.includes(name)))
        .sort(),
  };
}

/** Publishes numbered messages, and reconnects when it is disconnected. Returns a function that stops it and returns the confirmed numbers. */
function startPublisher({ withClient }, exchange, key) {
  const confirmed = [];
  let [number, isStopped] = [0, false];
  async function publishUntilStopped({ channel }) {
    while (!isStopped) {
      const body = String(number++);
      const { promise, resolve } = Promise.withResolvers();
      channel.publish(exchange, key, Buffer.from(body), { persistent: true }, resolve);
      if (!(await promise)) confirmed.push(body);
      await sleep(20);
    }
  }
  const loop = (async () => {
    while (!isStopped) await withClient(publishUntilStopped).catch(() => sleep(50));
  })();
  return async () => {
    isStopped = true;
    await loop;
    return confirmed;
  };
}

async function expectDelivered({ withClient }, queue, expectedBodies) {
  expect(expectedBodies.length).toBeGreaterThan(0);
  await withClient(async ({ channel }) => {
    const missing = new Set(expectedBodies);
    await channel.consume(queue, ({ content }) => missing.delete(String(content)), { noAck: true });
    await waitUntil(() => expect([...missing], queue).toEqual([]));
  });
}

const expectCount = (fixture, queue, expected) =>
  waitUntil(async () => expect(await fixture.countMessages(queue), queue).toBe(expected));

describe.each(["pause", "disconnect"])("in %s mode", (mode) => {
  test("renames keep dead letters, overflow, waiting retries and default-exchange messages", async () => {
    const buildQueues = ([failed, capped, retried, direct], maxLength) => ({
      expiring: { ttl: "300ms", deadLetter: { queue: failed }, ...bindKey("expiring") },
      [failed]: {},
      [capped]: { maxLength, deadLetter: true },
      [retried]: { retry: ["10s"] },
      [direct]: {},
    });
    const [oldNames, newNames] = [
      ["failed", "capped", "retried", "direct"],
      ["parked", "capped2", "retried2", "direct2"],
    ];
    const fixture = await createFixture({ queues: buildQueues(oldNames, 1000) }, mode);
    await fixture.publish("", "capped", 200);
    await fixture.withClient(async ({ channel, publish }) => {
      await publish("", "retried", 20);
      for (let index = 0; index < 20; index++) channel.reject(await channel.get("retried"), false);
      await channel.close();
    });
    const stopDeadLetters = startPublisher(fixture, "amq.direct", "expiring");
    const stopDirect = startPublisher(fixture, "", "direct");

    const retired = {
      ...Object.fromEntries(oldNames.map((name, index) => [name, { moveTo: newNames[index] }])),
      "capped.dead": { moveTo: "capped2.dead" },
      "retried.dead": { moveTo: "retried2.dead" },
    };
    const renamed = { queues: buildQueues(newNames, 50), retired };
    await fixture.apply(renamed);
    await sleep(500);
    await expectDelivered(fixture, "parked", await stopDeadLetters());
    await expectDelivered(fixture, "direct2", await stopDirect());
    await expectCount(fixture, "capped2", 50);
    await expectCount(fixture, "capped2.dead", 150);
    await expectCount(fixture, "retried2", 20);
  });

  test("an old name follows a second rename, and can be declared again", async () => {
    const fixture = await createFixture({ queues: { first: bindKey("k") } }, mode);
    const stopDirect = startPublisher(fixture, "", "first");
    const moveAll = (names, moveTo) => ({
      queues: { [moveTo]: bindKey("k") },
      retired: Object.fromEntries(names.map((name) => [name, { moveTo }])),
    });
    await fixture.apply(moveAll(["first"], "second"));
    await fixture.apply(moveAll(["first", "second"], "third"));
    await fixture.apply(moveAll(["second", "third"], "first"));
    await expectDelivered(fixture, "first", await stopDirect());
    expect(await fixture.plan(moveAll(["second", "third"], "first"))).toMatchObject({
      changes: [],
      exitCode: 0,
    });
  });
});

test("a forwarding queue outlasts its `retired` entry only while clients publish to it", async () => {
  const fixture = await createFixture({ queues: { old: {} } });
  const queues = { jobs: {} };
  await fixture.apply({ queues, retired: { old: { moveTo: "jobs" } } });
  const stopPublisher = startPublisher(fixture, "", "old");
  expect(await fixture.tryApply({ queues })).toMatchObject({
    exitCode: 1,
    output: expect.stringContaining('queue "old"'),
  });
  await expectDelivered(fixture, "jobs", await stopPublisher());
  await waitUntil(async () => (await fixture.tryApply({ queues })).exitCode === 0);
  expect((await fixture.readDefinitions()).filter((line) => /old|forward/.test(line))).toEqual([]);
});

test("a lowered limit overflows only after the dead-letter queue's rebuild has made room", async () => {
  const buildSection = (maxLength, deadMaxLength) => ({
    queues: {
      work: { settings: "policy", maxLength, deadLetter: { queue: "dead" } },
      dead: { maxLength: deadMaxLength },
    },
  });
  const fixture = await createFixture(buildSection(1000, 20));
  await fixture.publish("", "work", 200);
  await fixture.apply(buildSection(50, 1000));
  await expectCount(fixture, "dead", 150);
});

describe("a removal", () => {
  const before = {
    queues: { a: { type: "quorum", ...bindKey("a") }, b: { type: "quorum", ...bindKey("b") } },
  };

  test("is refused with nothing changed if a message arrives during its wait", async () => {
    const fixture = await createFixture(before);
    const definitions = await fixture.readDefinitions();
    const result = await fixture.applyWithFault({ queues: { c: {} } }, /^Waiting/, async () => {
      await fixture.publish("amq.direct", "b");
      await fixture.publish("amq.direct", "a", 20);
    });
    expect(result, result.output).toMatchObject({ exitCode: 1, wasInjected: true });
    expect(await fixture.readDefinitions()).toEqual(definitions);
    expect(await fixture.countMessages("a")).toBe(20);
  });

  test("keeps a queue, with its settings, that receives a message after the update has begun", async () => {
    const fixture = await createFixture({
      queues: { a: {}, b: { settings: "policy", ttl: "1h", deadLetter: true } },
    });
    const result = await fixture.applyWithFault(
      { queues: { c: {} } },
      /^PUT \/api\/queues\/order.*\/c$/,
      () => fixture.publish("", "b"),
    );
    expect(result, result.output).toMatchObject({
      exitCode: 0,
      output: expect.stringContaining('Kept the queue "b"'),
    });
    expect(await fixture.listQueueNames()).toEqual(["b", "b.dead", "c"]);
    await fixture.withClient(async ({ channel }) => {
      channel.reject(await channel.get("b"), false);
      await channel.close();
    });
    await expectDelivered(fixture, "b.dead", ["0"]);
    expect((await fixture.readDefinitions()).join()).not.toContain("warren.tmp.");
    await fixture.apply({ queues: { c: {} } });
    expect(await fixture.listQueueNames()).toEqual(["c"]);
  });

  test("of a vhost with deletion protection is refused with nothing changed", async () => {
    const fixture = await createFixture({ queues: { a: {} } });
    await broker.api("POST", `vhosts/${fixture.vhost}/deletion/protection`, {});
    expect(await fixture.plan({ queues: { a: {} } })).toMatchObject({ changes: [], exitCode: 0 });
    const definitions = await fixture.readDefinitions();
    for (const topology of [{}, { retired: { [fixture.vhost]: "discard" } }])
      expect(await fixture.user.tryApply(topology)).toMatchObject({
        exitCode: 1,
        output: expect.stringContaining("deletion protection"),
      });
    expect(await fixture.readDefinitions()).toEqual(definitions);
  });
});

describe("an update that stops part-way", () => {
  const buildSection = (ttl, work) => ({
    queues: { audit: { settings: "policy", ttl, deadLetter: { queue: "work" } }, work },
  });

  test("is undone after a late refusal", async () => {
    const fixture = await createFixture(buildSection("1h", {}));
    await fixture.publish("", "work", 5);
    const definitions = await fixture.readDefinitions();
    const after = buildSection("2h", { maxLength: 10, overflow: "drop-head" });
    const result = await fixture.applyWithFault(
      { queues: { ...after.queues, added: bindKey("k") } },
      /^PUT \/api\/policies\/order/,
      () => fixture.publish("", "work", 20),
    );
    expect(result, result.output).toMatchObject({ exitCode: 1, wasInjected: true });
    expect(await fixture.readDefinitions()).toEqual(definitions);
    expect(await fixture.countMessages("work")).toBe(25);
  });

  test.each(["SIGTERM", "SIGKILL"])("by %s leaves no override after a refused update", async (signal) => {
    const fixture = await createFixture(buildSection("1h", {}));
    await fixture.publish("", "audit");
    const after = buildSection("2h", { ttl: "1h" });
    const result = await fixture.applyWithFault(after, /^DELETE \/api\/policies\/order/, (child) =>
      child.kill(signal),
    );
    expect(result.wasInjected, result.output).toBe(true);
    const hasOverride = async () => (await fixture.readDefinitions()).join().includes("warren.tmp.");
    expect(await hasOverride()).toBe(signal === "SIGKILL");
    expect(await fixture.tryApply({})).toMatchObject({ exitCode: 1 });
    expect(await hasOverride()).toBe(false);
    await fixture.apply(after);
    expect(await fixture.plan(after)).toMatchObject({ changes: [], exitCode: 0 });
  });
});

test("a queue that expires during its update is declared again", async () => {
  const fixture = await createFixture({ queues: { idle: { expires: "1h", ...bindKey("k") } } });
  const after = { queues: { idle: bindKey("k"), brief: { expires: "1ms", ...bindKey("k") } } };
  const result = await fixture.applyWithFault(after, /^PUT \/api\/queues\/order.*\/brief$/, () =>
    broker.api("DELETE", `queues/${fixture.vhost}/idle`),
  );
  expect(result, result.output).toMatchObject({ exitCode: 0, wasInjected: true });
  await fixture.publish("amq.direct", "k");
  expect(await fixture.countMessages("idle")).toBe(1);
});
