import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, startBroker } from "../support/broker.ts";
import { waitUntil } from "../support/wait.ts";

describe("guards", () => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker();
  });
  afterAll(() => broker?.stop());

  /** Applies one vhost's topology, and returns a client and functions that change it. */
  async function deployVhost(initial) {
    const vhost = createUniqueName("guard");
    const owner = createOwnerClient(broker);
    const buildTopology = (content) => ({ vhosts: { [vhost]: content } });
    await owner.apply(buildTopology(initial));
    return {
      vhost,
      owner,
      app: await createAmqpClient(broker.connect(vhost)),
      apply: (content, options) => owner.apply(buildTopology(content), options),
      plan: (content) => owner.plan(buildTopology(content)),
      async expectRefusal(content, reason) {
        const result = await owner.tryApply(buildTopology(content));
        expect(result.output).toMatch(reason);
        expect(result.exitCode).toBe(1);
      },
      listNames: async (kind) => (await broker.api("GET", `${kind}/${vhost}`)).map(({ name }) => name),
    };
  }

  describe.each(["classic", "quorum"])("a %s queue", (type) => {
    const exchanges = { events: { type: "fanout" } };
    const withQueue = {
      exchanges,
      queues: { jobs: { type, maxLength: 100, bindings: [{ exchange: "events" }] } },
    };

    test("stays while it has ready messages, unacknowledged ones or a consumer", async () => {
      const { app, apply, expectRefusal, listNames } = await deployVhost(withQueue);
      await app.publish("events", "");
      await expectRefusal({ exchanges }, /queue "jobs".*1 message.*\n.*retired/);
      const held = await app.channel.get("jobs");
      await expectRefusal({ exchanges }, /queue "jobs"/);
      app.channel.ack(held);
      const { consumerTag } = await app.channel.consume("jobs", () => {});
      await expectRefusal({ exchanges }, /1 consumer/);
      await app.channel.cancel(consumerTag);
      await apply({ exchanges });
      expect(await listNames("queues")).toEqual(["unroutable"]);
    });

    test("is deleted with its messages only when it is retired as discard", async () => {
      const { app, apply, listNames } = await deployVhost(withQueue);
      await app.publish("events", "");
      await apply({ retired: { jobs: "discard" } });
      expect(await listNames("queues")).toEqual([]);
    });

    test("keeps its backlog when a policy adds a lower limit, and refuses new messages", async () => {
      const { app, apply } = await deployVhost({ queues: { jobs: { type, settings: "policy" } } });
      await app.publish("", "jobs", 30);
      await apply({ queues: { jobs: { type, settings: "policy", maxLength: 10 } } });
      await waitUntil(async () => (await app.publish("", "jobs")) === 0);
      expect(await app.count("jobs")).toBeGreaterThanOrEqual(30);
    });

    test("is never trimmed, expired or stripped of its dead-letter path by a policy", async () => {
      const buildJobsQueue = (fields) => ({
        queues: { jobs: { type, settings: "policy", maxLength: 100, ...fields }, dead: { type } },
      });
      const deadLetter = { queue: "dead" };
      const { app, apply, expectRefusal, listNames } = await deployVhost(
        buildJobsQueue({ ttl: "1h", deadLetter }),
      );
      await app.publish("", "jobs", 30);
      await expectRefusal(buildJobsQueue({ ttl: "1h" }), /would still expire/);
      await expectRefusal(
        buildJobsQueue({ ttl: "1h", deadLetter, expires: "1s" }),
        /would delete the idle queue/,
      );
      await expectRefusal(buildJobsQueue({ maxLength: 10, overflow: "drop-head" }), /would trim it/);
      expect(await app.count("jobs")).toBe(30);

      await apply(
        buildJobsQueue({
          ttl: "1h",
          maxLength: 10,
          deadLetter: { exchange: "new", routingKey: "k", queue: "dead" },
        }),
      );
      await app.reaches("jobs", 10);
      await app.reaches("dead", 20);
      expect((await listNames("policies")).filter((name) => name.includes("tmp"))).toEqual([]);
    });
  });

  test("dead letters that a queue holds count as its messages", async () => {
    const exchanges = { dlx: {} };
    const deadLetter = { exchange: "dlx", routingKey: "k", queue: "dead", strategy: "at-least-once" };
    const { vhost, app, expectRefusal } = await deployVhost({
      unroutable: "drop",
      exchanges,
      queues: { jobs: { ttl: "1ms", deadLetter } },
    });
    await broker.api("DELETE", `bindings/${vhost}/e/dlx/q/dead/k`);
    await app.publish("", "jobs");
    await app.reaches("jobs", 0);
    await expectRefusal({ unroutable: "drop", exchanges }, /queue "jobs".*1 message/);
  });

  test("an exchange stays while an application's queue is bound or dead-letters to it", async () => {
    const { app, apply, expectRefusal, listNames } = await deployVhost({
      unroutable: "drop",
      exchanges: { events: {} },
    });
    await app.channel.assertQueue("private", { exclusive: true, durable: false });
    await app.channel.bindQueue("private", "events", "k");
    await expectRefusal({}, /exchange "events".*binding "events" -> "private"/);
    await app.channel.deleteQueue("private");
    await app.channel.assertQueue("unmanaged", { deadLetterExchange: "events" });
    await expectRefusal({}, /exchange "events".*queue "unmanaged"/);
    await app.channel.deleteQueue("unmanaged");
    await apply({});
    expect(await listNames("exchanges")).not.toContain("events");
  });

  test("a vhost stays while anyone's queue is in it", async () => {
    const { vhost, owner, app, listNames } = await deployVhost({
      defaultQueueType: "classic",
      queues: { own: { maxLength: 1 } },
    });
    await app.channel.assertQueue("unmanaged");
    await app.publish("", "unmanaged");
    expect(await owner.tryApply({})).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining(`vhost "${vhost}": it would be deleted with 1 message`),
    });
    await app.channel.purgeQueue("unmanaged");
    await owner.apply({});
    expect(await listNames("queues")).toEqual(["unmanaged"]);
  });

  test("a changed key loses no message that both keys match", async () => {
    const buildBoundQueue = (key) => ({
      exchanges: { events: { type: "topic" } },
      queues: { jobs: { type: "classic", maxLength: 1e6, bindings: [{ exchange: "events", key }] } },
    });
    const { app, apply } = await deployVhost(buildBoundQueue("order.*"));
    let changed = false;
    const change = apply(buildBoundQueue("order.#")).finally(() => {
      changed = true;
    });
    let confirmed = 0;
    while (!changed && confirmed < 200_000) confirmed += await app.publish("events", "order.created");
    await change;
    expect(await app.count("jobs")).toBe(confirmed);
  });
});
