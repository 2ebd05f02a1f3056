import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { split } from "shlex";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { createAmqpClient } from "../support/apply.ts";
import { runWarren, startBroker, startWarren } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { waitUntil } from "../support/wait.ts";

const directory = mkdtempSync(join(tmpdir(), "warren-operations-"));
const file = join(directory, "topology.yaml");
let broker, app;

const runCommand = (...args) => runWarren(args, { env: broker.env, cwd: directory });
const runJson = async (...args) => JSON.parse(expectSuccess(await runCommand(...args, "--json")));
const readStatus = async (...files) => JSON.parse((await runCommand("status", "--json", ...files)).stdout);

async function delayMessages(queue, count, settings = {}) {
  const retry = {
    "x-delayed-retry-type": "all",
    "x-delayed-retry-min": 600_000,
    "x-delayed-retry-max": 600_000,
  };
  await app.channel.assertQueue(queue, { arguments: { "x-queue-type": "quorum", ...retry, ...settings } });
  await app.publish("", queue, count);
  for (let index = 0; index < count; index++) app.channel.nack(await app.channel.get(queue));
}

describe("status of vhosts and queue limits", () => {
  beforeAll(async () => {
    broker = await startBroker();
    app = await createAmqpClient(broker.connect());
  });
  afterAll(() => broker?.stop());

  test("delayed messages, a consumer timeout, a vhost without permissions and a classic queue over its limit", async () => {
    await delayMessages("delayed", 3, { "x-max-length": 3, "x-overflow": "reject-publish" });

    const consumer = await app.connection.createChannel();
    await consumer.prefetch(10);
    await consumer.assertQueue("timed", {
      arguments: { "x-queue-type": "quorum", "x-consumer-timeout": 1000 },
    });
    await consumer.consume("timed", () => {});
    await app.publish("", "timed");

    await consumer.assertQueue("bounded", {
      maxLength: 10,
      arguments: { "x-queue-type": "classic", "x-overflow": "reject-publish" },
    });
    await consumer.consume("bounded", () => {});
    expect(await app.publish("", "bounded", 20)).toBe(20);

    const vhost = await broker.vhost();
    const other = await createAmqpClient(broker.connect(vhost));
    await other.channel.assertQueue("foreign");
    await other.publish("", "foreign");
    await broker.api("DELETE", `permissions/${vhost}/admin`);

    const findings = await waitUntil(
      async () => {
        const findings = (await readStatus()).findings.filter(
          ({ queue, rule }) => queue && rule !== "stuck-acks",
        );
        expect(findings.map(({ rule, queue }) => `${rule} ${queue}`).sort()).toEqual([
          "crash-exposure bounded",
          "full bounded",
          "full delayed",
          "no-consumer foreign",
          "no-consumer timed",
        ]);
        return findings;
      },
      { interval: 1000 },
    );
    expect(findings.find(({ rule }) => rule === "crash-exposure").message).toContain(
      "would lose the oldest 10 messages",
    );

    await broker.restart();
    app = await createAmqpClient(broker.connect());
    expect(await app.count("bounded")).toBe(10);
  });

  test("a closed vhost is attributed to its cause, and the printed command finishes a killed rebuild", async () => {
    const buildTopology = (type) => ({
      vhosts: { stated: { limits: { maxConnections: 0 } }, rebuilt: { queues: { jobs: { type } } } },
    });
    writeFileSync(file, stringify(buildTopology("classic")));
    expectSuccess(await runCommand("apply", file));
    await broker.api("PUT", "vhosts/manual", {});
    await broker.api("PUT", "vhost-limits/manual/max-connections", { value: 0 });
    const client = await createAmqpClient(broker.connect("rebuilt"));
    await client.publish("", "jobs", 20);

    writeFileSync(file, stringify(buildTopology("quorum")));
    const apply = startWarren(["apply", file], { env: broker.env });
    const isClosed = async () =>
      (await broker.api("GET", "vhost-limits/rebuilt"))[0]?.value["max-connections"] === 0;
    await waitUntil(isClosed, { interval: 5 }).finally(() => apply.kill("SIGKILL"));
    await apply;

    const readClosedVhosts = async () =>
      (await readStatus(file)).findings.filter(({ rule }) => rule === "vhost-closed");
    const closed = Object.fromEntries((await readClosedVhosts()).map((finding) => [finding.vhost, finding]));
    expect(closed).toMatchObject({
      stated: { severity: "advice" },
      manual: { severity: "critical", message: expect.stringContaining("neither the topology nor") },
      rebuilt: { severity: "critical", message: expect.stringContaining("set by an unfinished operation") },
    });
    const parseCommand = ({ next }) => split(/`(.*?)`/.exec(next)[1]).slice(1);
    expectSuccess(await runCommand(...parseCommand(closed.rebuilt)));
    await broker.ctl(...parseCommand(closed.manual));
    expect((await readClosedVhosts()).map(({ vhost }) => vhost)).toEqual(["stated"]);
    await (await createAmqpClient(broker.connect("rebuilt"))).reaches("jobs", 20);
  });
});

describe("with statistics disabled", () => {
  beforeAll(async () => {
    broker = await startBroker({ config: "management_agent.disable_metrics_collector = true" });
    app = await createAmqpClient(broker.connect());
    await app.channel.assertQueue("jobs.dead", { arguments: { "x-queue-type": "quorum" } });
    await app.channel.assertQueue("jobs", { deadLetterExchange: "", deadLetterRoutingKey: "jobs.dead" });
    await app.publish("", "jobs", 3, { expiration: 0 });
    await app.reaches("jobs.dead", 3);
    await delayMessages("delayed", 2);
  });
  afterAll(() => broker?.stop());

  test("status reports that statistics are missing", async () => {
    await waitUntil(async () =>
      expect(await readStatus()).toMatchObject({
        findings: [{ severity: "unknown", rule: "no-figures" }],
        totals: { queues: 3, messages: 5 },
      }),
    );
  });

  test("dlq, purge and load work", async () => {
    expect((await runJson("purge")).queues).toMatchObject([
      { name: "jobs.dead", messages: 3 },
      { name: "delayed", messages: 2 },
    ]);
    expect((await runJson("dlq")).queues).toMatchObject([{ queue: "jobs.dead", messages: 3 }]);
    expect((await runJson("dlq", "replay")).queues).toMatchObject([{ replayed: 3 }]);
    expect((await runCommand("purge", "delayed")).stderr).toContain("and 2 delayed");
    expect(await runJson("purge", "jobs", "--yes")).toMatchObject({ purged: 3 });
    expect((await runJson("load", "--duration", "0s", "--burst", "20")).phases).toMatchObject([
      { messages: 20 },
    ]);
  });

  test("both drills work", async () => {
    const flags = ["--yes", "--container", broker.container];
    expect(await runJson("drill", "alarm", "--hold", "1s", ...flags)).toMatchObject({ passed: true });
    await app.publish("", "jobs", 2, { persistent: false });
    await app.channel.consume("jobs.dead", () => {});
    const { stdout, stderr } = await runWarren(["drill", "restart", "--wait", "1s", ...flags], {
      env: { ...broker.env, WARREN_DISCARD: "jobs" },
    });
    expect(
      stdout.split("\n").filter((line) => line.startsWith("FAILED")),
      stderr,
    ).toEqual([
      'FAILED transient messages: not back: 2 messages in "jobs" in "/", presumed transient',
      'FAILED consumers: not back: 1 consumer of "jobs.dead" in "/"',
    ]);
  });
});
