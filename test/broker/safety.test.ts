import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, startBroker } from "../support/broker.ts";

let broker;
beforeAll(async () => {
  broker = await startBroker({ config: "deprecated_features.permit.global_qos = true" });
});
afterAll(() => broker?.stop());

/** Applies one vhost's topology. Returns a client, and functions that update the vhost in `mode`. */
async function deployVhost(mode, initial) {
  const vhost = createUniqueName("safety");
  const owner = createOwnerClient(broker);
  const flags = mode === "pause" ? ["--container", broker.container] : [];
  const buildTopology = (content) => ({ vhosts: { [vhost]: { unroutable: "drop", ...content } } });
  const readDefinitions = async () => {
    const { queues, exchanges, bindings, policies } = await broker.api("GET", `definitions/${vhost}`);
    return [queues, exchanges, bindings, policies]
      .flat()
      .map((object) => JSON.stringify(object))
      .sort();
  };
  const runApply = (content, env = {}) => owner.tryApply(buildTopology(content), { flags, env });
  async function apply(content, env = {}) {
    const { exitCode, output } = await runApply(content, env);
    expect(exitCode, output).toBe(0);
  }
  await apply(initial);
  const app = await createAmqpClient(broker.connect(vhost));
  app.connection.on("error", () => {});
  return {
    app,
    apply,
    connect: () => createAmqpClient(broker.connect(vhost)),
    async expectRefusal(content, reason) {
      const before = await readDefinitions();
      const { exitCode, output } = await runApply(content);
      expect(output).toMatch(reason);
      expect(exitCode).toBe(1);
      expect(await readDefinitions()).toEqual(before);
    },
  };
}

describe.each(["pause", "disconnect"])("in %s mode", (mode) => {
  test("`expires` or a TTL over a backlog is refused, as an argument or through a move", async () => {
    const { app, expectRefusal } = await deployVhost(mode, { queues: { jobs: {}, audit: {}, old: {} } });
    for (const name of ["jobs", "audit", "old"]) await app.publish("", name, 100);
    await expectRefusal(
      {
        queues: { jobs: { expires: "8s" }, audit: { ttl: "8s" }, next: { expires: "8s" } },
        retired: { old: { moveTo: "next" } },
      },
      /^(?=.*"jobs"[^\n]*`expires` would delete)(?=.*"audit"[^\n]*expire after 8000 ms)(?=.*"old"[^\n]*100 messages would be lost in "next")/s,
    );
    expect(await app.count("jobs")).toBe(100);
  });

  test("overflow into a full dead-letter queue is refused, until the user accepts the loss", async () => {
    const build = (maxLength) => ({
      queues: {
        work: { type: "classic", maxLength, deadLetter: { queue: "dead" } },
        dead: { type: "classic", maxLength: 20 },
      },
    });
    const { app, apply, connect, expectRefusal } = await deployVhost(mode, build(1000));
    await app.publish("", "work", 200);
    await expectRefusal(build(50), /"work".*130 messages would be lost in "dead": max-length 20/);
    await apply(build(50), { WARREN_DISCARD: "work" });
    const client = await connect();
    await client.reaches("work", 50);
    await client.reaches("dead", 20);
  });
});

test("a quorum dead-letter queue with reject-publish keeps overflow beyond its limit", async () => {
  const build = (maxLength) => ({
    queues: {
      work: { settings: "policy", maxLength, deadLetter: { queue: "dead" } },
      dead: { type: "quorum", maxLength: 20 },
    },
  });
  const { app, apply } = await deployVhost("disconnect", build(1000));
  await app.publish("", "work", 200);
  await apply(build(50));
  await app.reaches("work", 50);
  await app.reaches("dead", 150);
});

test("a queue stays while an application's wait queue holds messages for it", async () => {
  const { app, apply, expectRefusal } = await deployVhost("disconnect", {
    queues: { jobs: { type: "classic" } },
  });
  await app.channel.assertQueue("wait", {
    messageTtl: 3_600_000,
    deadLetterExchange: "",
    deadLetterRoutingKey: "jobs",
    arguments: { "x-queue-type": "classic" },
  });
  await app.publish("", "wait", 30);
  await expectRefusal({}, /queue "jobs".*on their way to it from "wait", which has 30 messages/);
  await app.channel.purgeQueue("wait");
  await apply({});
});

test("Disconnect mode is refused while it would delete clients' queues with their messages", async () => {
  const build = (maxLength) => ({ queues: { jobs: { type: "classic", maxLength } } });
  const { app, expectRefusal } = await deployVhost("disconnect", build(1));
  await app.channel.assertQueue("private", { exclusive: true, durable: false });
  await app.channel.assertQueue("temporary", { autoDelete: true, arguments: { "x-queue-type": "classic" } });
  await app.channel.consume("temporary", () => {});
  for (const name of ["private", "temporary"]) await app.publish("", name, 30);
  await expectRefusal(
    build(2),
    /"temporary".*is auto-delete.*30 messages.*\n.*\n.*"private".*is exclusive.*30 messages/,
  );
  expect(await app.count("private")).toBe(30);
});

test("a classic queue does not become quorum under an exclusive consumer or global prefetch", async () => {
  const build = (type) => ({ queues: { sole: { type }, shared: { type } } });
  const { app, connect, expectRefusal } = await deployVhost("pause", build("classic"));
  await app.channel.consume("sole", () => {}, { exclusive: true, consumerTag: "leader" });
  const { channel } = await connect();
  await channel.prefetch(10, true);
  await channel.consume("shared", () => {}, { consumerTag: "celery" });
  await expectRefusal(
    build("quorum"),
    /"sole".*exclusive: consumer "leader" of user.*\n.*singleActiveConsumer.*\n.*"shared".*global prefetch: consumer "celery"/,
  );
});

test("the size of a new backlog is awaited when a byte limit depends on it", async () => {
  const build = (maxLength) => ({
    queues: {
      work: { type: "classic", settings: "policy", maxLength, deadLetter: { queue: "dead" } },
      dead: { type: "classic", maxBytes: 10_000 },
    },
  });
  const { app, expectRefusal } = await deployVhost("disconnect", build(100));
  for (let count = 0; count < 50; count++) app.channel.sendToQueue("work", Buffer.alloc(1000));
  await app.channel.waitForConfirms();
  await expectRefusal(build(10), /30 messages would be lost in "dead": max-length-bytes 10000/);
});
