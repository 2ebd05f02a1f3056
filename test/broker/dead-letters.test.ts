import { existsSync, mkdtempSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { keepRawProperties, toRawMessage } from "../../live/amqp/raw.ts";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { runWarren, startBroker, startWarren } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { DEFAULT_BROKER_VERSION, getBrokerVersion } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const buildExpiringQueue = (type) => ({ type, ttl: "0ms", deadLetter: { queue: `${type}.kept` } });
const bindToEvents = (key) => ({ bindings: [{ exchange: "events", key }] });
const topology = {
  vhosts: {
    v: {
      exchanges: { events: { type: "topic" } },
      queues: {
        classic: buildExpiringQueue("classic"),
        quorum: buildExpiringQueue("quorum"),
        "classic.kept": { type: "classic" },
        "quorum.kept": {},
        mail: { type: "classic", deadLetter: { queue: "failed" }, ...bindToEvents("mail.#") },
        sms: { deadLetter: { queue: "failed" } },
        audit: bindToEvents("mail.#"),
        jobs: { retry: ["50ms", "100ms"], ...bindToEvents("job.*") },
        orders: { type: "classic", maxLength: 5, deadLetter: true },
        bulk: { deadLetter: true },
        limited: { deliveryLimit: 1 },
        stale: { type: "classic" },
        late: {},
        log: { type: "stream" },
      },
    },
  },
};
const buildSequence = (count) => Array.from({ length: count }, (_, index) => String(index));

describe.each([DEFAULT_BROKER_VERSION, getBrokerVersion("3.13")])("dead letters on %s", (version) => {
  const directory = mkdtempSync(join(tmpdir(), "warren-dlq-"));
  let broker, app;

  const runCommand = (...args) => runWarren(args, { env: broker.env, cwd: directory });
  const runJson = async (...args) => JSON.parse(expectSuccess(await runCommand(...args, "--json")));
  async function publishBodies(queue, bodies, options = {}) {
    for (const body of bodies)
      app.channel.sendToQueue(queue, Buffer.from(body), { persistent: true, ...options });
    await app.channel.waitForConfirms();
  }
  /** Consumes `count` messages, acknowledging or rejecting each. */
  async function consumeMessages(queue, count, outcome = "ack") {
    const messages = [];
    const { consumerTag } = await app.channel.consume(queue, (message) => {
      messages.push(message);
      app.channel[outcome](message, false);
    });
    await waitUntil(() => messages.length >= count);
    await app.channel.cancel(consumerTag);
    return messages;
  }
  const getBodies = (messages) => messages.map(({ content }) => content.toString());
  const drainQueue = async (queue) => getBodies(await consumeMessages(queue, await app.count(queue)));

  beforeAll(async () => {
    broker = await startBroker({ version });
    await createOwnerClient(broker).apply(topology);
    app = await createAmqpClient(broker.connect("v"));
    keepRawProperties(app.connection);
  });
  afterAll(() => broker?.stop());

  test.each(["classic", "quorum"])("reading a %s queue keeps its order", async (type) => {
    const kept = `${type}.kept`;
    await publishBodies(type, buildSequence(1500));
    await app.reaches(kept, 1500);
    for (const limit of [100, 3, 1500, 20]) {
      const { messages } = await runJson("dlq", "show", kept, "--limit", String(limit));
      expect(messages.map(({ body }) => body)).toEqual(buildSequence(limit));
      expect(messages[0]).toMatchObject({ reason: "expired", source: { name: type }, routingKey: type });
    }
    expect(
      (await runJson("dlq", "replay", kept, "--contains", "77", "--to", "late")).queues[0].replayed,
    ).toBe(24);
    expect(await drainQueue(kept)).toEqual(buildSequence(1500).filter((body) => !body.includes("77")));
    await drainQueue("late");
  });

  test("a summary by source, reason and age, then a filtered replay to that queue alone", async () => {
    const headers = {
      big: { "!": "int64", value: 5 },
      small: { "!": "int8", value: 5 },
      blob: Buffer.of(255, 0),
      CC: ["audit"],
    };
    app.channel.publish("events", "mail.welcome", Buffer.of(255, 1), {
      headers,
      messageId: "m1",
      priority: 4,
      persistent: true,
    });
    await consumeMessages("mail", 1, "reject");
    await publishBodies("mail", ["old"], { expiration: 1 });
    await app.reaches("failed", 2);
    await publishBodies("sms", ["a", "b"]);
    await consumeMessages("sms", 2, "reject");
    await app.reaches("failed", 4);
    await drainQueue("audit");

    const { queues } = await runJson("dlq");
    expect(queues).toMatchObject([{ queue: "failed", messages: 4 }]);
    expect(queues[0].groups.map(({ source, reason, messages }) => [source.name, reason, messages])).toEqual([
      ["sms", "rejected", 2],
      ["mail", "rejected", 1],
      ["mail", "expired", 1],
    ]);
    expect((await runCommand("dlq")).stdout).toMatch(/v +failed +sms +rejected +2 +(\d+m )?\d+s ago/);
    expect((await runCommand("dlq", "show", "-n", "1")).stdout).toMatch(
      /rejected in "mail", .* key "mail.welcome"\n.*"m1".*\n {2}base64: \/wE=/,
    );
    expect((await runCommand("dlq", "replay", "--older-than", "1h")).stdout).toBe("Nothing to replay.");

    const filter = ["--from", "mail", "--reason", "rejected", "--newer-than", "1h"];
    expect((await runCommand("dlq", "replay", ...filter, "--dry-run")).stdout).toBe(
      'Would replay 1 message from "failed" in "v" to queue "mail".',
    );
    expect([await app.count("mail"), await app.count("failed")]).toEqual([0, 4]);
    await runJson("dlq", "replay", ...filter);
    const [replayedMessage] = await consumeMessages("mail", 1);
    expect(replayedMessage.fields.routingKey).toBe("mail.welcome");
    expect(replayedMessage.content).toEqual(Buffer.of(255, 1));
    expect(replayedMessage.properties).toMatchObject({
      messageId: "m1",
      priority: 4,
      deliveryMode: 2,
      headers: { blob: Buffer.of(255, 0) },
    });
    expect(toRawMessage(replayedMessage).properties.includes(Buffer.from("\x03bigl\0\0\0\0\0\0\0\x05"))).toBe(
      true,
    );
    expect([await app.count("audit"), await app.count("sms")]).toEqual([0, 0]);
    expect(await drainQueue("failed")).toEqual(["old", "a", "b"]);
    const names = (await broker.api("GET", "exchanges/v")).map(({ name }) => name);
    expect(names.filter((name) => name.startsWith("warren.tmp."))).toEqual([]);
  });

  test("a dead-lettered message gets all its retries again", async () => {
    await app.publish("events", "job.resize");
    for (let round = 0; round < 2; round++) {
      const attempts = await consumeMessages("jobs", 3, "reject");
      await app.reaches("jobs.dead", 1);
      expect(attempts.map(({ fields }) => fields.routingKey)).toEqual(Array(3).fill("job.resize"));
      expect((await runJson("dlq", "replay", "jobs.dead")).queues[0].destinations).toEqual([
        { kind: "queue", name: "jobs", messages: 1 },
      ]);
    }
  });

  test("a replay keeps to its rate; interrupted it duplicates nothing, and killed it loses nothing", async () => {
    await publishBodies("bulk", buildSequence(3000));
    await consumeMessages("bulk", 3000, "reject");
    await app.reaches("bulk.dead", 3000);
    for (const signal of ["SIGINT", "SIGKILL"]) {
      const [before, started] = [await app.count("bulk"), Date.now()];
      const replay = startWarren(["dlq", "replay", "bulk.dead", "--rate", "100"], { env: broker.env });
      await waitUntil(async () => (await app.count("bulk")) > before + 50);
      replay.kill(signal);
      await replay;
      expect((await app.count("bulk")) - before).toBeLessThan(20 + (Date.now() - started) / 10);
      if (signal === "SIGINT") await app.reaches("bulk.dead", 3000 - (await app.count("bulk")));
    }
    await waitUntil(async () => (await app.count("bulk")) + (await app.count("bulk.dead")) >= 3000);
    await waitUntil(() => runJson("dlq", "replay", "bulk.dead", "--rate", "0"));
    expect(await app.count("bulk.dead")).toBe(0);
    expect(new Set(await drainQueue("bulk"))).toEqual(new Set(buildSequence(3000)));
  });

  test("reading never uses up a delivery limit", async () => {
    await publishBodies("limited", buildSequence(40));
    for (const _ of [1, 2, 3]) {
      const result = await runCommand("dlq", "show", "limited", "-n", "30");
      if (version === DEFAULT_BROKER_VERSION) expectSuccess(result);
      else
        expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("delivery limit of 1") });
    }
    expect(await drainQueue("limited")).toEqual(buildSequence(40));
  });

  // The rest is the same on every version, or needs RabbitMQ 4.3.
  if (version !== DEFAULT_BROKER_VERSION) return;

  const declareQuorumQueue = (name, settings = {}) =>
    app.channel.assertQueue(name, { arguments: { "x-queue-type": "quorum", ...settings } });
  const buildDelayedRetry = (type) => ({
    "x-delayed-retry-type": type,
    "x-delayed-retry-min": 600_000,
    "x-delayed-retry-max": 600_000,
  });
  const showBodies = async (queue) => (await runJson("dlq", "show", queue)).messages.map(({ body }) => body);

  test("show, save, restore and replay keep the order of strict priorities", async () => {
    for (const name of ["ranked", "ranked.restored", "ranked.replayed"]) await declareQuorumQueue(name);
    for (const [body, priority] of [["low", 1], ["none"], ["high.1", 9], ["high.2", 9], ["medium", 5]])
      await publishBodies("ranked", [body], { priority });
    const expected = ["high.1", "high.2", "medium", "none", "low"];
    await runJson("dlq", "show", "ranked", "-n", "2");
    expect(await showBodies("ranked")).toEqual(expected);
    await runJson("dlq", "save", "ranked", "ranked.jsonl");
    await runJson("dlq", "restore", "ranked.restored", "ranked.jsonl");
    await runJson("dlq", "replay", "ranked", "--to", "ranked.replayed");
    expect([await drainQueue("ranked.restored"), await drainQueue("ranked.replayed")]).toEqual([
      expected,
      expected,
    ]);
  });

  test.each(["failed", "returned"])("reading delays no message under delayed-retry-type %s", async (type) => {
    await declareQuorumQueue(`${type}.retry`, { ...buildDelayedRetry(type), "x-delivery-limit": -1 });
    await publishBodies(`${type}.retry`, buildSequence(3));
    expect(await showBodies(`${type}.retry`)).toEqual(buildSequence(3));
    expect(await app.count(`${type}.retry`)).toBe(3);
  });

  test("dlq and purge count delayed messages, and --save leaves them", async () => {
    await declareQuorumQueue("delayed", buildDelayedRetry("all"));
    await publishBodies("delayed", buildSequence(5));
    expect(await runCommand("dlq", "show", "delayed")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("reading delays each message"),
    });
    for (const _ of [1, 2]) app.channel.nack(await app.channel.get("delayed"));
    await waitUntil(async () =>
      expect((await runCommand("purge", "delayed")).stderr).toContain("has 3 messages ready, and 2 delayed"),
    );
    expect((await runJson("purge")).queues).toContainEqual(
      expect.objectContaining({ name: "delayed", messages: 5 }),
    );
    expect(await runJson("purge", "delayed", "--yes", "--save", "delayed.jsonl")).toMatchObject({
      purged: 3,
    });
    expect((await runJson("dlq", "list", "delayed", "--spend-delivery")).queues).toMatchObject([
      { messages: 0, unavailable: 2 },
    ]);
    expect(await runJson("purge", "delayed", "--yes")).toMatchObject({ purged: 2 });
  });

  test("a slow replay stops before the consumer timeout, and duplicates nothing", async () => {
    await declareQuorumQueue("timed", { "x-consumer-timeout": 4000 });
    await publishBodies("timed", buildSequence(16));
    const { stderr } = await runCommand("dlq", "replay", "timed", "--to", "late", "--rate", "2");
    expect(stderr).toContain("before its consumer timeout of 4s");
    await runJson("dlq", "replay", "timed", "--to", "late");
    expect(await drainQueue("late")).toEqual(buildSequence(16));
  });

  test("replay and restore refuse a quorum queue with reject-publish-dlx, which drops its head", async () => {
    await declareQuorumQueue("dropping", { "x-overflow": "reject-publish-dlx", "x-max-length-bytes": 300 });
    await publishBodies("dropping", buildSequence(20));
    await publishBodies("stale", buildSequence(25));
    const refusal = expect.stringContaining('publishing to "dropping" could lose messages');
    expect(await runCommand("dlq", "replay", "stale", "--to", "dropping")).toMatchObject({
      exitCode: 1,
      stdout: refusal,
    });
    expect(await runJson("dlq", "save", "stale", "overflow.jsonl", "--remove")).toMatchObject({ saved: 25 });
    expect(await runCommand("dlq", "restore", "dropping", "overflow.jsonl")).toMatchObject({
      exitCode: 1,
      stderr: refusal,
    });
    expect(await drainQueue("dropping")).toEqual(buildSequence(20));
  });

  test("replay and restore leave messages that would expire, or overflow a dead-letter queue", async () => {
    await app.channel.assertQueue("expiring", { messageTtl: 60_000 });
    await app.channel.assertQueue("idle", { expires: 600_000 });
    await app.channel.assertQueue("capped", { maxLength: 5 });
    await app.channel.assertQueue("chained", {
      maxLength: 10,
      messageTtl: 0,
      deadLetterExchange: "",
      deadLetterRoutingKey: "capped",
    });
    await publishBodies("stale", buildSequence(8));
    await runJson("dlq", "save", "stale", "eight.jsonl");
    for (const queue of ["expiring", "idle", "chained"]) {
      const { exitCode, stderr } = await runCommand("dlq", "restore", queue, "eight.jsonl");
      expect([exitCode, stderr]).toEqual([1, expect.stringContaining("Nothing was restored")]);
      expect(await runCommand("dlq", "replay", "stale", "--to", queue)).toMatchObject({
        exitCode: 1,
        stdout: expect.stringContaining(`publishing to "${queue}" could lose messages`),
      });
    }
    expect(await drainQueue("capped")).toEqual(buildSequence(5));
    const consuming = consumeMessages("expiring", 3);
    await runJson("dlq", "replay", "stale", "--to", "expiring");
    expect(getBodies(await consuming)).toEqual(["5", "6", "7"]);
  });

  test("without a queue name, a vhost without permission is reported and the others are read", async () => {
    await createOwnerClient(broker).apply({ vhosts: { denied: { queues: { jobs: { deadLetter: true } } } } });
    await broker.api("DELETE", "permissions/denied/admin");
    await publishBodies("orders.dead", ["kept"]);
    expect((await runJson("dlq")).queues).toEqual(
      expect.arrayContaining([
        expect.objectContaining({ vhost: "denied", refusal: expect.stringContaining("has permissions") }),
        expect.objectContaining({ queue: "orders.dead", messages: 1 }),
      ]),
    );
    expect(await runCommand("dlq", "show", "--contains", "kept")).toMatchObject({
      stdout: expect.stringContaining("orders.dead"),
      stderr: expect.stringContaining('"jobs.dead" in "denied" was not read'),
    });
    await broker.api("DELETE", "vhosts/denied");
    await drainQueue("orders.dead");
  });

  test.each([
    ["classic", "x-max-length", 12],
    ["classic", "x-max-length-bytes", 700],
    ["quorum", "x-max-length-bytes", 700],
  ])("a restore into a %s queue that reaches %s resumes with each message once", async (type, key, limit) => {
    const queue = `${type}.${key}`;
    // A small message would still fit after a large one was rejected.
    const bodies = buildSequence(30).map((body, index) => body.padEnd(index % 2 ? 2 : 100));
    await app.channel.assertQueue(queue, {
      arguments: { "x-queue-type": type, "x-overflow": "reject-publish", [key]: limit },
    });
    await publishBodies("stale", bodies);
    await runJson("dlq", "save", "stale", queue, "--remove");
    let command = ["dlq", "restore", queue, queue, "--rate", "0"];
    const rounds = [];
    while (command && rounds.length < 10) {
      const { exitCode, stderr } = await runCommand(...command);
      command = /is full\. .* Resume with `warren (.*)`/.exec(stderr)?.[1].split(" ");
      expect(exitCode, stderr).toBe(command ? 1 : 0);
      rounds.push(await drainQueue(queue));
    }
    expect(rounds.length).toBeGreaterThan(1);
    expect(rounds.flat()).toEqual(bodies);
  });

  test("a file that version 0.1.0 saved is restored whole", async () => {
    const file = fileURLToPath(new URL("../fixtures/dlq-save/0.1.0.jsonl", import.meta.url));
    expect(await runJson("dlq", "restore", "stale", file)).toEqual({ restored: 2 });
    expect(await consumeMessages("stale", 2)).toMatchObject([
      {
        content: Buffer.from("héllo"),
        fields: { routingKey: "jobs" },
        properties: { messageId: "m1", headers: { width: 1 } },
      },
      { content: Buffer.of(255, 0), properties: { priority: 7 } },
    ]);
  });

  test("a replay stops before a full queue would drop messages", async () => {
    await publishBodies("orders", buildSequence(9));
    await app.reaches("orders.dead", 4);
    for (const _ of [1, 2]) await app.channel.get("orders", { noAck: true });
    const { exitCode, stdout } = await runCommand("dlq", "replay", "orders.dead");
    expect([exitCode, stdout]).toEqual([
      1,
      expect.stringContaining('Left 2 messages in "orders.dead" in "v": "orders" is full'),
    ]);
    expect([await drainQueue("orders"), await drainQueue("orders.dead")]).toEqual([
      ["6", "7", "8", "0", "1"],
      ["2", "3"],
    ]);
  });

  test("an unroutable message goes back through its exchange", async () => {
    await app.publish("events", "new.kind");
    await app.channel.bindQueue("late", "events", "new.*");
    expect((await runCommand("dlq", "replay", "unroutable")).stdout).toContain('to exchange "events"');
    expect((await consumeMessages("late", 1))[0].fields).toMatchObject({
      exchange: "events",
      routingKey: "new.kind",
    });
  });

  test("what cannot be read or replayed safely stays, with the reason", async () => {
    await app.channel.assertQueue("auto-deleted", { autoDelete: true });
    expect((await runCommand("dlq", "show", "auto-deleted")).stderr).toContain("reading it would delete it");

    await broker.api("PUT", "users/app", { password: "app", tags: "" });
    await broker.api("PUT", "permissions/v/app", { configure: "", write: ".*", read: "" });
    const other = await createAmqpClient(
      amqp.connect(`${broker.amqpUrl.replace(/\/\/.*@/, "//app:app@")}/v`),
    );
    await other.publish("", "sms", 1, { userId: "app" });
    await other.connection.close();
    await consumeMessages("sms", 1, "reject");
    await app.reaches("failed", 1);
    await app.channel.assertQueue("gone", {
      messageTtl: 0,
      deadLetterExchange: "",
      deadLetterRoutingKey: "failed",
    });
    await publishBodies("gone", ["orphan"]);
    await app.reaches("failed", 2);
    await app.channel.deleteQueue("gone");
    await publishBodies("failed", ["forged"], { headers: { "x-death": "nonsense" } });
    const { exitCode, stdout } = await runCommand("dlq", "replay", "failed");
    expect(exitCode).toBe(1);
    expect(stdout).toMatch(/impersonator tag.*\n.*"gone" no longer exists.*\n.*nothing says where/);
    await broker.ctl("set_user_tags", "admin", "administrator", "impersonator");
    await runJson("dlq", "replay", "failed", "--to", "late");
    expect((await consumeMessages("late", 3)).map(({ properties }) => properties.userId)).toEqual([
      "app",
      undefined,
      undefined,
    ]);
  });

  test("purge shows the count and asks; a saved copy restores byte for byte", async () => {
    await publishBodies("stale", ["one", Buffer.of(200, 0), ""], {
      headers: { width: { "!": "int16", value: 1 } },
      contentType: "text/plain",
    });
    expect(await runCommand("purge", "stale")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("has 3 messages ready"),
    });
    expect(await runJson("dlq", "save", "stale", "copy.jsonl")).toMatchObject({ saved: 3 });
    expect((await runCommand("purge", "stale", "--yes", "--save", "copy.jsonl")).stderr).toContain("exists");
    expect(await runJson("purge", "stale", "--yes", "--save", "moved.jsonl")).toMatchObject({ purged: 3 });
    expect(await app.count("stale")).toBe(0);
    const saved = readFileSync(join(directory, "moved.jsonl"), "utf8");
    expect(statSync(join(directory, "moved.jsonl")).mode & 0o077).toBe(0);

    writeFileSync(join(directory, "cut.jsonl"), saved.slice(0, -10));
    expect((await runCommand("dlq", "restore", "stale", "cut.jsonl")).stderr).toContain(
      "cut.jsonl:3 is not a message",
    );
    writeFileSync(join(directory, "edited.jsonl"), `\uFEFF${saved.replaceAll("\n", "\r\n")}\r\n`);
    expect(await runJson("dlq", "restore", "stale", "edited.jsonl")).toEqual({ restored: 3 });
    await runJson("dlq", "save", "stale", "again.jsonl");
    expect(readFileSync(join(directory, "again.jsonl"), "utf8")).toBe(saved);
    expect(await runJson("purge", "stale", "--yes")).toMatchObject({ purged: 3 });
    expect((await runCommand("purge", "log", "--yes", "--save", "log.jsonl")).stderr).toContain(
      "is a stream",
    );
    expect(existsSync(join(directory, "log.jsonl"))).toBe(false);
  });
});
