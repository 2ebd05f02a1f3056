import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import amqp from "amqplib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { DISPOSABLE_PREFIX } from "../../live/rebuild/names.ts";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { runWarren, startBroker, startWarren } from "../support/broker.ts";
import { getBrokerVersion } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const classic = { type: "classic" };
const dropping = { ...classic, safeDefaults: false, alerts: { noConsumer: false } };
const topology = {
  vhosts: {
    v: {
      exchanges: { events: { type: "topic" } },
      queues: {
        busy: { maxLength: 5000, bindings: [{ exchange: "events", key: "busy" }] },
        "busy.classic": { ...classic, ttl: "1h" },
        later: { delay: "1h", deadLetter: { queue: "busy" } },
        log: { type: "stream" },
        nightly: { alerts: { noConsumer: false } },
        "task.email": { ...classic, ttl: "24h", deadLetter: true, alerts: { depth: 5, depthCritical: 500 } },
        clicks: { ...classic, sheddable: true, alerts: { depth: 5, depthCritical: 10, noConsumer: false } },
        slow: {},
        surge: classic,
        stuck: {},
        "stuck.one": { ...classic, alerts: { stuckAfter: "15s" } },
        "long.job": { ...classic, alerts: { stuckAfter: "9m" } },
        hoarded: { ...classic, alerts: { unacknowledgedShare: 0.3, stuckAfter: "9m" } },
        poison: {},
        filling: { ...classic, maxLength: 60_000, alerts: { noConsumer: false } },
        full: { ...classic, maxLength: 3, alerts: { noConsumer: false } },
        overflowing: { ...dropping, maxLength: 10 },
        expiring: { ...dropping, ttl: "100ms" },
        rejecting: classic,
        orders: { ...classic, maxLength: 2, deadLetter: true, alerts: { noConsumer: false } },
        careless: classic,
        greedy: classic,
        transient: { ...classic, alerts: { noConsumer: false } },
        deleted: classic,
      },
    },
  },
};

describe("status", () => {
  const directory = mkdtempSync(join(tmpdir(), "warren-status-"));
  const file = join(directory, "topology.yaml");
  const timers = [];
  let broker, app;

  const runCommand = (...args) => runWarren(args, { env: broker.env });
  const readFindings = async (...files) =>
    JSON.parse((await runCommand("status", "--json", ...files)).stdout).findings;
  const waitForFinding = (rule, ...files) =>
    waitUntil(async () => (await readFindings(...files)).find((finding) => finding.rule === rule) ?? false, {
      interval: 1000,
    });
  const publishMessages = (queue, count, options = {}) => {
    for (let index = 0; index < count; index++) {
      app.channel.sendToQueue(queue, Buffer.alloc(100), { persistent: true, ...options });
    }
  };
  const startPublishing = (queue, perSecond) =>
    timers.push(setInterval(() => publishMessages(queue, perSecond / 5), 200));
  const stopPublishing = () => timers.splice(0).forEach(clearInterval);

  async function consume(queue, prefetch, handle, options = {}) {
    const channel = await app.connection.createChannel();
    await channel.prefetch(prefetch);
    await channel.consume(queue, (message) => message && handle(channel, message), options);
  }
  const withDelay = (ms, settle) => async (channel, message) => {
    await sleep(ms);
    if (broker) settle(channel, message);
  };
  const ack = (channel, message) => channel.ack(message);

  beforeAll(async () => {
    writeFileSync(file, stringify(topology));
    broker = await startBroker({ nofile: 400 });
    await createOwnerClient(broker).apply(topology);
    app = await createAmqpClient(broker.connect("v"));
  });
  afterAll(async () => {
    stopPublishing();
    const stopping = broker;
    broker = undefined;
    await stopping?.stop();
  });

  test("a healthy, busy broker raises nothing", async () => {
    for (const queue of ["busy", "busy.classic"]) {
      await consume(queue, 200, withDelay(20, ack));
      startPublishing(queue, 150);
    }
    await consume("surge", 4, withDelay(100, ack));
    startPublishing("surge", 10);
    for (const queue of ["later", "log", "nightly"]) publishMessages(queue, 200);
    for (let attempt = 0; attempt < 3; attempt++) {
      await sleep(5000);
      expect(await runCommand("status", file)).toEqual({ exitCode: 0, stdout: "", stderr: "" });
    }
  });

  test("--watch posts a fault once, and then the recovery", async () => {
    const posts = [];
    const hook = createServer(async (request, response) =>
      response.end(String(posts.push((await json(request)).text))),
    );
    await once(hook.listen(0, "127.0.0.1"), "listening");
    const env = { ...broker.env, WARREN_SLACK_WEBHOOK: `http://127.0.0.1:${hook.address().port}` };
    await broker.api("DELETE", "queues/v/deleted");
    const watch = startWarren(["status", "--watch", "--notify", "--json", file], { env });
    let reportCount = 0;
    watch.stdout.on("data", () => reportCount++);
    await waitUntil(() => reportCount >= 2);
    await app.channel.assertQueue("deleted", { arguments: { "x-queue-type": "classic" } });
    await waitUntil(() => posts.length >= 2).finally(() => watch.kill());
    hook.close();
    expect(posts).toEqual([
      expect.stringContaining("queue-missing"),
      expect.stringContaining("is well again"),
    ]);
  });

  test("each fault is distinguished from the others", async () => {
    await broker.api("DELETE", "queues/v/deleted");
    await app.channel.assertQueue(`${DISPOSABLE_PREFIX}left`);
    await app.channel.assertQueue("misaddressed", {
      messageTtl: 0,
      deadLetterExchange: "absent",
      arguments: { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" },
    });
    publishMessages("misaddressed", 2);
    await consume("slow", 1, withDelay(200, ack));
    await consume("stuck", 150, () => {});
    await consume("stuck.one", 1, () => {});
    await consume("long.job", 1, () => {});
    await consume("hoarded", 700, () => {});
    await consume(
      "poison",
      1,
      withDelay(50, (channel, message) => channel.nack(message)),
    );
    await consume("rejecting", 10, (channel, message) => channel.reject(message, false));
    await consume("careless", 10, () => {}, { noAck: true });
    await consume("greedy", 0, ack);
    const bursts = {
      "task.email": 6,
      clicks: 11,
      stuck: 300,
      "stuck.one": 1,
      "long.job": 1,
      hoarded: 1200,
      poison: 1,
    };
    for (const [queue, count] of Object.entries({
      ...bursts,
      full: 3,
      overflowing: 50,
      expiring: 30,
      rejecting: 20,
      orders: 7,
    })) {
      publishMessages(queue, count);
    }
    publishMessages("transient", 4, { persistent: false });
    app.channel.publish("events", "misspelt", Buffer.from("kept"));
    for (const queue of ["slow", "surge", "filling"]) startPublishing(queue, 100);
    timers.push(setInterval(() => publishMessages("nowhere", 1), 1000));
    // amqplib takes the broker's heartbeat unless told otherwise.
    const leaky = await amqp.connect(`${broker.amqpUrl}/v?heartbeat=0`, {
      clientProperties: { connection_name: "importer" },
    });
    leaky.on("error", () => {});
    for (let index = 0; index < 120; index++) await leaky.createChannel();

    // A discard is reported for a minute, which on a slow machine may end before the other faults show.
    const discards = new Map();
    const all = await waitUntil(
      async () => {
        const now = await readFindings(file);
        for (const finding of now) if (finding.rule === "discards") discards.set(finding.queue, finding);
        const all = [...discards.values(), ...now.filter(({ rule }) => rule !== "discards")];
        expect(all.map(({ rule, queue }) => [rule, queue].join(" ").trim()).sort()).toEqual([
          "auto-ack careless",
          "channel-leak",
          "dead-letters orders.dead",
          "dead-letters-held misaddressed",
          "depth clicks",
          "depth task.email",
          "discards expiring",
          "discards overflowing",
          "discards rejecting",
          "filling filling",
          "full full",
          "full orders",
          "full overflowing",
          "no-consumer task.email",
          "no-heartbeat",
          "no-prefetch greedy",
          "poison-loop poison",
          "queue-missing deleted",
          "slow-consumers slow",
          "stuck-acks stuck",
          "stuck-acks stuck.one",
          "surge surge",
          "transient transient",
          "unacknowledged hoarded",
          "unfinished-rebuild",
          "unroutable unroutable",
          "unroutable-dropped",
        ]);
        return all;
      },
      { interval: 2000, timeout: 120_000 },
    );
    const getFinding = (rule, queue) =>
      all.find((finding) => finding.rule === rule && finding.queue === queue);
    expect(all.map(({ severity }) => severity).join(" ")).toMatch(/^(critical )+(warning )+(advice ?)+$/);
    expect(getFinding("depth", "clicks").severity).toBe("critical");
    expect(getFinding("depth", "task.email").severity).toBe("warning");
    expect(getFinding("discards", "overflowing").message).toContain(
      "lost about 40 messages in the last minute: they overflowed",
    );
    expect(getFinding("discards", "expiring").message).toContain(
      "30 messages in the last minute: they expired",
    );
    expect(getFinding("discards", "rejecting").message).toContain(
      "20 messages in the last minute: they were rejected",
    );
    expect(getFinding("filling", "filling").message).toMatch(
      /limit of 60,000 messages in \d+m.*refuses new messages/,
    );
    expect(getFinding("dead-letters", "orders.dead").next).toContain(
      "`warren dlq show orders.dead --vhost v`",
    );
    expect(getFinding("channel-leak").message).toMatch(/"importer".* 120 channels/);
  });

  test("without a topology, a backlog with no consumer is a finding only in a work queue", async () => {
    await broker.api("PUT", "queues/v/order_delay_queue", {
      durable: true,
      arguments: { "x-message-ttl": 300_000, "x-dead-letter-exchange": "events", "x-queue-type": "classic" },
    });
    for (const queue of ["later", `${DISPOSABLE_PREFIX}left`])
      await broker.api("DELETE", `queues/v/${queue}`);
    await app.publish("", "order_delay_queue");
    const unattended = (await readFindings())
      .filter(({ rule }) => rule === "no-consumer")
      .map(({ queue }) => queue);
    expect(unattended.sort()).toEqual([
      "clicks",
      "filling",
      "full",
      "nightly",
      "orders",
      "overflowing",
      "task.email",
      "transient",
    ]);
    const { exitCode, stdout } = await runCommand("status");
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(
      /^CRITICAL no-consumer: "filling" in "v" has no consumer: [\d,]+ messages waiting, arriving at/,
    );
    expect(stdout).toContain("And 5 more like this");
  });

  test("memory over the threshold, descriptors, connection churn and a disk near its limit", async () => {
    stopPublishing();
    const strict = join(directory, "strict.yaml");
    writeFileSync(strict, stringify({ alerts: { memory: "10MB", connectionChurn: 2 } }));
    const idle = await Promise.all(Array.from({ length: 290 }, () => broker.connect("v")));
    timers.push(
      setInterval(
        () =>
          broker.connect("v").then(
            (brief) => brief.close(),
            () => {},
          ),
        150,
      ),
    );
    expect((await waitForFinding("memory", strict)).message).toContain("over its threshold of 10 MB");
    expect((await waitForFinding("descriptors")).message).toContain("of its 400 file descriptors");
    await waitForFinding("connection-churn", strict);
    await broker.ctl(
      "eval",
      "rabbit_disk_monitor:set_disk_free_limit(rabbit_disk_monitor:get_disk_free() * 4 div 5).",
    );
    await waitForFinding("disk-near-alarm");
    stopPublishing();
    await Promise.all(idle.map((connection) => connection.close()));
  });

  test("an alarm names its kind, who is blocked and what to shed, and purging works during it", async () => {
    const [{ mem_used: used }] = await broker.api("GET", "nodes");
    await broker.ctl(
      "eval",
      `vm_memory_monitor:set_vm_memory_high_watermark({absolute, ${used >> 2}}), rabbit_disk_monitor:set_disk_free_limit(1 bsl 60).`,
    );
    const shop = await amqp.connect(`${broker.amqpUrl}/v`, { clientProperties: { connection_name: "shop" } });
    const channel = await shop.on("error", () => {}).createChannel();
    timers.push(setInterval(() => channel.sendToQueue("busy", Buffer.from("x")), 200));
    await waitUntil(
      async () => {
        const [memory, disk] = await readFindings(file);
        expect([memory.rule, disk.rule]).toEqual(["memory-alarm", "disk-alarm"]);
        expect(memory.message).toMatch(
          /Blocked now: .*"shop" as user "admin".*Holding the most: "(filling|slow|surge)"/,
        );
        expect(disk.next).toMatch(/^Do not restart.*`warren purge clicks --vhost v`/);
      },
      { interval: 1000 },
    );
    const candidates = JSON.parse((await runCommand("purge", "--json", "--topology", file)).stdout);
    expect(candidates.alarm).toBe(true);
    expect(candidates.queues[0]).toMatchObject({ name: "clicks", messages: 11, sheddable: true });
    expect(candidates.queues[1].bytes).toBeGreaterThan(candidates.queues[0].bytes);
    expect(
      (await runCommand("purge", "clicks", "--yes", "--save", join(directory, "clicks.jsonl"))).stdout,
    ).toContain("Purged 11 messages");
    stopPublishing();
  });

  test("missing and stale metrics are unknown, not healthy", async () => {
    await broker.ctl(
      "eval",
      "vm_memory_monitor:set_vm_memory_high_watermark(0.6), rabbit_disk_monitor:set_disk_free_limit(1000), sys:suspend(rabbit_mgmt_metrics_collector:name(queue_coarse_metrics)).",
    );
    await app.channel.assertQueue("new", { arguments: { "x-queue-type": "classic" } });
    await app.channel.purgeQueue("transient");
    const findings = (await readFindings(file)).filter(({ queue }) => ["new", "transient"].includes(queue));
    expect(findings).toMatchObject(Array(2).fill({ severity: "unknown", rule: "no-figures" }));
  });
});

test("on RabbitMQ 3.13, connections near the socket limit are a finding", async ({ onTestFinished }) => {
  const broker = await startBroker({ version: getBrokerVersion("3.13"), nofile: 400 });
  onTestFinished(() => broker.stop());
  await Promise.all(Array.from({ length: 225 }, () => broker.connect()));
  await waitUntil(
    async () =>
      expect((await runWarren(["status"], { env: broker.env })).stdout).toMatch(
        /descriptors: .* 225 connections of the \d+ that they allow/,
      ),
    { interval: 1000 },
  );
});
