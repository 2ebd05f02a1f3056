import amqp from "amqplib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, startBroker } from "../support/broker.ts";
import { waitUntil } from "../support/wait.ts";

const encodeName = encodeURIComponent;

describe("warren apply", () => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker();
  });
  afterAll(() => broker?.stop());

  const connectAs = (user, password, vhost) =>
    amqp
      .connect({
        port: Number(new URL(broker.amqpUrl).port),
        hostname: "127.0.0.1",
        username: user,
        password,
        vhost: encodeName(vhost),
      })
      .then((connection) => connection.on("error", () => {}));

  test("creates every kind of object under any name, finds nothing more to do, and removes it all", async () => {
    const vhost = "商店/a@b 100%";
    const names = ["a/b@c d", "订单.队列", 'x#?+%2F"\\', "(a|b)*$", "constructor"];
    const user = "ops@example.com/值";
    const topology = {
      vhosts: {
        [vhost]: {
          description: "Shop, 商店",
          tags: ["b", "a"],
          limits: { maxConnections: 50, maxQueues: 100 },
          defaults: { maxBytes: "1MiB" },
          exchanges: {
            ...Object.fromEntries(names.map((name) => [name, { type: "topic" }])),
            fallback: { type: "fanout", internal: true },
            sorted: { type: "headers", alternate: "fallback", bindings: [{ exchange: names[0], key: "#" }] },
          },
          queues: {
            ...Object.fromEntries(
              names.map((name) => [name, { bindings: [{ exchange: name, key: name.replace(/[#*]/g, "") }] }]),
            ),
            urgent: {
              type: "classic",
              maxPriority: 5,
              singleActiveConsumer: true,
              bindings: [{ exchange: "sorted", arguments: { "x-match": "all", level: 404, urgent: true } }],
            },
            log: { type: "stream", maxAge: "7d", bindings: [{ exchange: "fallback" }] },
            limited: { deliveryLimit: 3, ttl: "1h", deadLetter: true, settings: "policy" },
          },
          policies: { audit: { pattern: "^urgent$", applyTo: "queues", definition: { "max-length": 7 } } },
          operatorPolicies: { cap: { pattern: "^limited$", definition: { "max-length": 9 } } },
        },
      },
      users: {
        [user]: {
          tags: ["monitoring"],
          limits: { maxChannels: 9 },
          access: {
            [vhost]: {
              publish: names,
              consume: names,
              topics: { [names[0]]: { write: "^a" }, [names[1]]: { write: ".*" } },
            },
          },
        },
      },
    };
    const owner = createOwnerClient(broker);
    const before = await broker.api("GET", "definitions");
    await owner.apply(topology, { secrets: { passwords: { [user]: "pass:word@1" } } });
    expect(await owner.plan(topology)).toMatchObject({ changes: [], refusals: [], exitCode: 0 });

    expect(await broker.api("GET", `vhosts/${encodeName(vhost)}`)).toMatchObject({
      description: "Shop, 商店",
      default_queue_type: "quorum",
    });
    expect(await broker.api("GET", `vhost-limits/${encodeName(vhost)}`)).toMatchObject([
      { value: { "max-connections": 50, "max-queues": 100 } },
    ]);
    expect(await broker.api("GET", `user-limits/${encodeName(user)}`)).toMatchObject([
      { value: { "max-channels": 9 } },
    ]);
    const app = await createAmqpClient(connectAs(user, "pass:word@1", vhost));
    for (const name of names) {
      await app.publish(name, name.replace(/[#*]/g, ""));
      expect(await app.channel.get(name, { noAck: true }), name).toBeTruthy();
    }
    await app.connection.close();
    const policies = await broker.api("GET", `queues/${encodeName(vhost)}?disable_stats=true`);
    expect(
      policies.filter(({ name, policy }) => names.includes(name) && policy?.startsWith("warren.")),
    ).toHaveLength(names.length);

    await owner.apply({ retired: { [vhost]: "discard" } });
    const after = await broker.api("GET", "definitions");
    expect({ ...after, global_parameters: after.global_parameters.length }).toEqual({
      ...before,
      global_parameters: before.global_parameters.length,
    });
  });

  test("a policy for many queues covers each of them, and none with a similar name", async () => {
    const vhost = createUniqueName("many");
    const words = ["a", "a.", "b|c", "(d)-", "é/"];
    const names = words.flatMap((x) => words.flatMap((y) => words.map((z) => `${x}.${y}.${z}`)));
    const queues = Object.fromEntries(names.map((name) => [name, { type: "classic", maxLength: 1 }]));
    const owner = createOwnerClient(broker);
    await owner.apply({ vhosts: { [vhost]: { unroutable: "drop", queues } } });
    for (const name of ["a.", "a.a.", "a.a.b", "axa.a", "a.a.a.a"])
      await broker.api("PUT", `queues/${vhost}/${name}`, { durable: true });
    const [{ name, pattern }] = await broker.api("GET", `policies/${vhost}`);
    expect(pattern.length).toBeLessThan(names.join("|").length);
    const liveQueues = await broker.api("GET", `queues/${vhost}?disable_stats=true`);
    const covered = liveQueues.filter(({ policy }) => policy === name).map((queue) => queue.name);
    expect(covered.sort()).toEqual([...new Set(names)].sort());
    await owner.apply({ retired: { [vhost]: "discard" } });
  });

  test("defaults refuse when full, keep unroutable and redelivered messages, and include the user's policy", async () => {
    const vhost = createUniqueName("defaults");
    await createOwnerClient(broker).apply({
      vhosts: {
        [vhost]: {
          exchanges: { events: { type: "topic" } },
          queues: {
            full: { type: "classic", maxLength: 3 },
            byPolicy: { type: "classic" },
            redelivered: { maxLength: 100 },
          },
          policies: { own: { pattern: "^byPolicy$", definition: { "max-length": 2 } } },
        },
      },
    });
    const app = await createAmqpClient(broker.connect(vhost));
    expect(await app.publish("", "full", 5)).toBe(3);
    expect(await app.publish("", "byPolicy", 5)).toBe(2);
    await app.publish("events", "nobody.listens");
    await app.reaches("unroutable", 1);
    await app.publish("", "redelivered");
    for (let delivery = 0; delivery < 30; delivery++) {
      app.channel.reject(await waitUntil(() => app.channel.get("redelivered")), true);
    }
    await app.reaches("redelivered", 1);
    // No argument was added, so a client that states only what the user wrote is accepted.
    await app.channel.assertQueue("redelivered", { maxLength: 100 });
    await app.connection.close();
  });

  test("a user can do what its access lists, and nothing else", async () => {
    const vhost = createUniqueName("access");
    const queue = { maxLength: 10, deadLetter: true, bindings: [{ exchange: "a.b", key: "k" }] };
    await createOwnerClient(broker).apply(
      {
        vhosts: {
          [vhost]: {
            exchanges: { "a.b": {}, aXb: {} },
            queues: { own: queue, unmanaged: { maxLength: 10 } },
          },
        },
        users: {
          [vhost]: { access: { [vhost]: { publish: ["a.b"], consume: ["own"], declare: ["own"] } } },
        },
      },
      { secrets: { passwords: { [vhost]: "secret" } } },
    );
    const tryAction = async (action) => {
      const app = await createAmqpClient(connectAs(vhost, "secret", vhost));
      const outcome = await action(app).then(
        (result) => (result === 0 ? "refused" : "allowed"),
        (error) => (error.code === 403 ? "refused" : error),
      );
      await app.connection.close();
      return outcome;
    };
    const declaration = {
      maxLength: 10,
      deadLetterExchange: "warren.dead-letters",
      deadLetterRoutingKey: "own.dead",
    };
    expect(await tryAction((app) => app.publish("a.b", "k"))).toBe("allowed");
    expect(await tryAction((app) => app.channel.get("own"))).toBe("allowed");
    expect(await tryAction((app) => app.channel.assertQueue("own", declaration))).toBe("allowed");
    expect(await tryAction((app) => app.channel.bindQueue("own", "a.b", "k"))).toBe("allowed");
    expect(await tryAction((app) => app.publish("aXb", "k"))).toBe("refused");
    expect(await tryAction((app) => app.publish("", "unmanaged"))).toBe("refused");
    expect(await tryAction((app) => app.channel.get("unmanaged"))).toBe("refused");
    expect(await tryAction((app) => app.channel.deleteQueue("unmanaged"))).toBe("refused");
    expect(await tryAction((app) => app.channel.assertQueue("new"))).toBe("refused");
  });

  test("shows and repairs drift, and leaves an application's objects alone", async () => {
    const vhost = createUniqueName("drift");
    const topology = {
      vhosts: {
        [vhost]: {
          exchanges: { events: {} },
          queues: {
            jobs: { maxLength: 5, bindings: [{ exchange: "events", key: "job" }] },
            gone: { maxLength: 5 },
          },
          policies: { ttl: { pattern: "^audit", definition: { "message-ttl": 1000 } } },
        },
      },
    };
    const owner = createOwnerClient(broker);
    await owner.apply(topology);
    await broker.api("DELETE", `bindings/${vhost}/e/events/q/jobs/job`);
    await broker.api("DELETE", `queues/${vhost}/gone`);
    await broker.api("PUT", `policies/${vhost}/ttl`, { pattern: "^audit", definition: { "message-ttl": 5 } });
    await broker.api("PUT", `queues/${vhost}/unmanaged`, { durable: true });

    const plan = await owner.plan(topology);
    expect(plan.exitCode).toBe(1);
    expect(plan.changes.map(({ action, kind, details }) => [action, kind, ...details]).sort()).toEqual([
      ["create", "binding"],
      ["create", "queue"],
      ["update", "policy", "message-ttl: 5 -> 1000"],
    ]);
    expect(plan.notes.join()).toContain('queue "unmanaged"');
    await owner.apply(topology);
    expect((await owner.plan(topology)).changes).toEqual([]);
    expect(await broker.api("GET", `queues/${vhost}/unmanaged`)).toMatchObject({ name: "unmanaged" });
  });

  test("adopts what is equal with its password and settings, and takes over the rest only with consent", async () => {
    const vhost = await broker.vhost();
    await broker.api("PUT", `vhosts/${vhost}`, { description: "Theirs", default_queue_type: "classic" });
    await broker.api("PUT", `users/${vhost}`, { password: "their-own", tags: "" });
    await broker.api("PUT", `queues/${vhost}/kept`, { durable: true, arguments: { "x-max-length": 5 } });
    await broker.api("PUT", `policies/${vhost}/ttl`, {
      pattern: "^kept$",
      definition: { "message-ttl": 60_000 },
    });
    await broker.api("PUT", `policies/${vhost}/other`, {
      pattern: "^other$",
      definition: { "message-ttl": 1 },
    });
    const topology = {
      vhosts: {
        [vhost]: {
          queues: { kept: { type: "classic", maxLength: 5 } },
          policies: { other: { pattern: "^other$", definition: { "message-ttl": 2 } } },
        },
      },
      users: { [vhost]: { access: { [vhost]: { consume: ["kept"] } } } },
    };
    const owner = createOwnerClient(broker);
    const refused = await owner.tryApply(topology);
    expect(refused).toMatchObject({
      exitCode: 1,
      output: expect.stringMatching(/policy "other".*message-ttl: 1 -> 2.*--take-over/s),
    });
    await expect(broker.api("GET", `permissions/${vhost}/${vhost}`)).rejects.toMatchObject({ status: 404 });

    await owner.apply(topology, { flags: ["--take-over", "other"] });
    await (await connectAs(vhost, "their-own", vhost)).close();
    expect(await broker.api("GET", `vhosts/${vhost}`)).toMatchObject({
      description: "Theirs",
      default_queue_type: "classic",
    });
    await waitUntil(async () =>
      expect((await broker.api("GET", `queues/${vhost}/kept`)).effective_policy_definition).toEqual({
        "message-ttl": 60_000,
        overflow: "reject-publish",
      }),
    );

    await owner.apply({});
    expect(await broker.api("GET", `queues/${vhost}`)).toMatchObject([{ name: "kept" }]);
    expect(await broker.api("GET", `users/${vhost}`)).toMatchObject({ name: vhost });
  });

  test("two stacks share a vhost and its generated objects, but not each other's queues", async () => {
    const vhost = createUniqueName("shared");
    const buildTopology = (name) => ({
      vhosts: {
        [vhost]: {
          exchanges: { [name]: {} },
          queues: { [name]: { type: "classic", maxLength: 5, deadLetter: true } },
          defaultQueueType: "classic",
        },
      },
    });
    const [first, second] = [createOwnerClient(broker), createOwnerClient(broker)];
    await first.apply(buildTopology("a"));
    expect(await second.tryApply(buildTopology("a"))).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining(`belongs to stack "${first.name}"`),
    });
    await second.apply(buildTopology("b"));
    expect((await first.plan(buildTopology("a"))).changes).toEqual([]);

    await first.apply({});
    expect((await second.plan(buildTopology("b"))).changes).toEqual([]);
    expect((await broker.api("GET", `queues/${vhost}`)).map(({ name }) => name).sort()).toEqual([
      "b",
      "b.dead",
      "unroutable",
    ]);
    await second.apply({});
    await expect(broker.api("GET", `vhosts/${vhost}`)).rejects.toMatchObject({ status: 404 });
  });

  test("reports missing permissions before it changes anything", async () => {
    const vhost = await broker.vhost();
    const applyWithTags = async (tags) => {
      await broker.api("PUT", `users/${vhost}`, { password: "secret", tags });
      const env = Object.fromEntries(
        Object.entries(broker.env).map(([name, url]) => [name, url.replace(/\/\/.*@/, `//${vhost}:secret@`)]),
      );
      return createOwnerClient(broker).tryApply(
        { vhosts: { [vhost]: { queues: { jobs: { maxLength: 1 } } } } },
        { env },
      );
    };
    expect(await applyWithTags("policymaker")).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("needs the administrator tag"),
    });
    expect(await applyWithTags("administrator")).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("configure, write and read"),
    });
    expect(await broker.api("GET", `policies/${vhost}`)).toEqual([]);
  });

  test("refuses a second run while one holds the lock", async () => {
    await broker.api("PUT", "vhosts/warren.tmp.lock", {});
    const lockOwner = await createAmqpClient(broker.connect("warren.tmp.lock"));
    await lockOwner.channel.assertQueue("lock", {
      exclusive: true,
      durable: false,
      arguments: { "x-queue-type": "classic" },
    });
    const topology = { vhosts: { [createUniqueName("locked")]: {} } };
    expect(await createOwnerClient(broker).tryApply(topology)).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("Another Warren run"),
    });
    await lockOwner.connection.close();
    await createOwnerClient(broker).apply(topology);
    await expect(broker.api("GET", "vhosts/warren.tmp.lock")).rejects.toMatchObject({ status: 404 });
  });
});
