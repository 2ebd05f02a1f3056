import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { isServing } from "../../live/cluster/containers.ts";
import { checkRestart, resumeStoppedNode, stopNode } from "../../live/cluster/restart.ts";
import { startStopScript } from "../../live/cluster/stop-script.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { Refusal } from "../../util/errors.ts";
import { createAmqpClient } from "../support/apply.ts";
import { createUniqueName, runDocker, runWarren, startBroker } from "../support/broker.ts";
import { waitUntil } from "../support/wait.ts";

const context = { log: () => {}, signal: new AbortController().signal };
const NO_CONSENT = parseDiscardConsent();
const REJECT = { "x-overflow": "reject-publish" };
const network = createUniqueName("warren-test");
/** The node that restarts, and another member of its cluster. */
let broker;
let peer;

beforeAll(async () => {
  await runDocker("network", "create", network);
  const password = createUniqueName("password");
  const options = { network, password, environment: [`RABBITMQ_ERLANG_COOKIE=${password}`] };
  [broker, peer] = await Promise.all(["one", "two"].map((hostname) => startBroker({ ...options, hostname })));
  await peer.ctl("eval", "rabbit:stop(), ok = rabbit_db_cluster:join(rabbit@one, disc), rabbit:start().");
});
afterAll(async () => {
  await Promise.all([broker?.stop(), peer?.stop()]);
  await runDocker("network", "rm", network);
});

async function createVhostClient() {
  const vhost = await broker.vhost();
  onTestFinished(() => broker.api("DELETE", `vhosts/${vhost}`));
  return { vhost, ...(await createAmqpClient(broker.connect(vhost))) };
}

/** Publishes one message at a time until `stop`, which returns the bodies that the broker confirmed. */
async function startPublisher(connect, queue, { intervalMs = 0, persistent = true } = {}) {
  const { channel } = await createAmqpClient(connect);
  const confirmed: string[] = [];
  let isRunning = true;
  channel.on("close", () => (isRunning = false));
  void (async () => {
    for (let index = 0; isRunning; index++) {
      const body = `${channel.connection.stream.localPort}-${index}`;
      const error = await new Promise((resolve) =>
        channel.sendToQueue(queue, Buffer.from(body), { persistent }, resolve),
      );
      if (!error) confirmed.push(body);
      await sleep(intervalMs);
    }
  })();
  return { confirmed, stop: () => (isRunning = false) };
}

test("a restart is refused for each queue that it would lose messages from, and clients keep working", async () => {
  const { vhost, channel, publish, count } = await createVhostClient();
  const policy = { pattern: "^bytes$", definition: { "max-length-bytes": 10, overflow: "reject-publish" } };
  await broker.api("PUT", `policies/${vhost}/bytes`, policy);
  await channel.assertQueue("length", { maxLength: 10, arguments: REJECT });
  await channel.assertQueue("fits", { maxLength: 20, arguments: REJECT });
  await channel.assertQueue("priority", { maxPriority: 3 });
  await channel.assertQueue("exclusive", { exclusive: true });
  await channel.assertQueue("empty", { exclusive: true });
  await channel.assertQueue("auto-delete", { autoDelete: true });
  await channel.assertQueue("bytes");
  await (await createAmqpClient(peer.connect(vhost))).channel.assertQueue("remote", { autoDelete: true });
  await channel.prefetch(10);
  for (const queue of ["length", "fits", "bytes", "auto-delete", "remote"]) {
    await channel.consume(queue, () => {});
    expect(await publish("", queue, 10)).toBe(10);
    expect(await publish("", queue, 10)).toBe(10);
  }
  await publish("", "exclusive");
  await publish("", "priority", 2, { persistent: false, priority: 2 });

  for (const attempt of [checkRestart, stopNode]) {
    const refusal = await attempt(broker, NO_CONSENT, context).catch((error) => error);
    expect(refusal).toBeInstanceOf(Refusal);
    const names = refusal.errors.map(({ object }) => object.name).sort();
    expect(names).toEqual(["auto-delete", "bytes", "exclusive", "length", "priority", "remote"]);
  }
  const drill = await runWarren(["drill", "restart", "--yes", "--container", broker.container], {
    env: broker.env,
  });
  expect(drill).toMatchObject({ exitCode: 1, stderr: expect.stringContaining('queue "length"') });
  expect(await publish("", "priority")).toBe(1);
  await channel.assertQueue("new");
  expect([await count("length"), await count("priority")]).toEqual([10, 3]);
});

test("suspended queues resume when Warren's process ends", async () => {
  const { channel, publish } = await createVhostClient();
  await channel.assertQueue("jobs");
  const script = startStopScript(broker);
  await script.runCommand("suspend");
  const publishing = publish("", "jobs");
  expect(await Promise.race([publishing, sleep(300, "waiting")])).toBe("waiting");
  await script[Symbol.asyncDispose]();
  expect(await publishing).toBe(1);
});

test("a stop under traffic from two nodes loses no confirmed message or dead letter, and the node starts by itself", async () => {
  const { vhost, channel } = await createVhostClient();
  const received = new Set();
  let isOpen = true;
  channel.on("close", () => (isOpen = false));
  await channel.assertQueue("transient");
  await channel.assertQueue("expired");
  await channel.assertQueue("waiting", {
    messageTtl: 20,
    deadLetterExchange: "",
    deadLetterRoutingKey: "expired",
  });
  await channel.consume("transient", (message) => {
    // The queue is never empty while its publishers run.
    setTimeout(() => {
      if (!isOpen) return;
      received.add(String(message.content));
      channel.ack(message);
    }, 100);
  });
  const publishers = await Promise.all(
    [broker, peer].flatMap((node) => [
      startPublisher(node.connect(vhost), "transient", { persistent: false, intervalMs: 5 }),
      startPublisher(node.connect(vhost), "waiting", { intervalMs: 20 }),
    ]),
  );
  await waitUntil(() => publishers.every(({ confirmed }) => confirmed.length > 10));

  await checkRestart(broker, NO_CONSENT, context);
  const counts = publishers.map(({ confirmed }) => confirmed.length);
  await waitUntil(() => publishers.every(({ confirmed }, index) => confirmed.length > counts[index] + 10));
  await stopNode(broker, NO_CONSENT, context, 1000);
  expect(await isServing(broker)).toBe(false);
  for (const { stop } of publishers) stop();
  await broker.start();

  const after = await createAmqpClient(broker.connect(vhost));
  await after.channel.consume("expired", ({ content }) => received.add(String(content)), { noAck: true });
  const listMissing = () =>
    publishers.flatMap(({ confirmed }) => confirmed).filter((body) => !received.has(body));
  await waitUntil(() => expect(listMissing()).toEqual([]), { timeout: 15_000 });
});

test("the next run starts a node that an unfinished one stopped", async () => {
  expect(await resumeStoppedNode(broker, context)).toBe(false);
  await stopNode(broker, NO_CONSENT, context, 3_600_000);
  expect(await resumeStoppedNode(broker, context)).toBe(true);
  expect(await isServing(broker)).toBe(true);
});
