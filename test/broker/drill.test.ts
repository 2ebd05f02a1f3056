import amqp from "amqplib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { runDocker, runWarren, startBroker, startWarren } from "../support/broker.ts";
import { DEFAULT_BROKER_VERSION, getBrokerVersion } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

describe.concurrent.each([DEFAULT_BROKER_VERSION, getBrokerVersion("3.13")])("drills on %s", (version) => {
  let broker;
  const runDrill = (...args) =>
    runWarren(["drill", ...args, "--container", broker.container], { env: broker.env });
  const readLimits = () =>
    broker.ctl(
      "eval",
      "{vm_memory_monitor:get_vm_memory_high_watermark(), rabbit_disk_monitor:get_disk_free_limit()}.",
    );
  const listVhosts = async () => (await broker.api("GET", "vhosts")).map(({ name }) => name);
  const parseChecks = ({ stdout }) =>
    Object.fromEntries(JSON.parse(stdout).checks.map((check) => [check.check, check]));

  beforeAll(async () => {
    broker = await startBroker({ version, config: "vm_memory_high_watermark.absolute = 777000000" });
  });
  afterAll(() => broker?.stop());

  test("an alarm drill blocks and releases publishers, and restores the limit however it ends", {
    concurrent: false,
  }, async () => {
    const before = await readLimits();
    expect(before).toContain("777000000");
    for (const flags of [[], ["--disk"]]) {
      const result = await runDrill("alarm", "--yes", "--hold", "1s", "--json", ...flags);
      expect(result.exitCode, result.stdout + result.stderr).toBe(0);
      expect(Object.keys(parseChecks(result))).toEqual([
        "alarm",
        "publishers blocked",
        "consumers served",
        "limit restored",
        "publishers released",
      ]);
    }
    for (const signal of ["SIGINT", "SIGKILL"]) {
      const args = ["drill", "alarm", "--yes", "--hold", "10m", "--container", broker.container];
      const running = startWarren(args, { env: broker.env });
      await waitUntil(broker.inAlarm);
      running.kill(signal);
      await running;
      await waitUntil(async () => !(await broker.inAlarm()));
    }
    expect(await readLimits()).toBe(before);
  });

  // Only the alarm drill calls into the broker's own code, which differs by version.
  if (version !== DEFAULT_BROKER_VERSION) return;

  test("outside a sandbox, neither drill runs without consent", { concurrent: false }, async () => {
    const readStartTime = () => runDocker("inspect", "--format={{.State.StartedAt}}", broker.container);
    const before = await readStartTime();
    for (const kind of ["restart", "alarm"]) {
      expect(await runDrill(kind)).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining("add --yes"),
      });
    }
    expect(await readStartTime()).toBe(before);
  });

  test("a load test reports each phase, and leaves nothing behind", { concurrent: false }, async () => {
    const flags = [
      "--rate",
      "50",
      "--duration",
      "1s",
      "--burst",
      "100",
      "--work",
      "20ms",
      "--consumers",
      "2",
      "--json",
    ];
    const { stdout, stderr } = await runWarren(["load", ...flags], { env: broker.env });
    expect(stdout, stderr).not.toBe("");
    const [steady, burst] = JSON.parse(stdout).phases;
    expect([steady.messages, burst.messages]).toEqual([50, 100]);
    // Bounds that follow from the arguments on any machine: two consumers need a second for the burst.
    expect(steady.publishedPerSecond).toBeLessThanOrEqual(50);
    expect(steady.latencyMs.p50).toBeGreaterThan(15);
    expect(burst.consumedPerSecond).toBeLessThanOrEqual(110);
    expect(burst.drainMs + 100_000 / burst.publishedPerSecond).toBeGreaterThan(900);
    expect(await listVhosts()).toEqual(["/"]);
  });

  test("a restart drill says what came back and what did not", { concurrent: false }, async () => {
    const app = await createAmqpClient(broker.connect());
    await app.channel.assertQueue("kept", { deadLetterExchange: "", deadLetterRoutingKey: "kept.dead" });
    for (const queue of ["kept.dead", "mixed", "abandoned", "attended"]) await app.channel.assertQueue(queue);
    await app.channel.assertQueue("deleted");
    await app.publish("", "kept", 2, { expiration: 0 });
    await app.publish("", "kept", 5);
    await app.publish("", "mixed", 1);
    await app.publish("", "mixed", 3, { persistent: false });
    await app.channel.consume("abandoned", () => {});
    const connectConsumer = (isReconnect = false) =>
      waitUntil(
        async () => {
          const connection = (await amqp.connect(broker.amqpUrl)).on("error", () => {});
          const channel = await connection.createChannel();
          if (isReconnect) await channel.deleteQueue("deleted");
          await channel.consume("attended", () => {});
          return connection;
        },
        { timeout: 240_000, interval: 500 },
      );
    (await connectConsumer()).once("close", () => connectConsumer(true));
    await waitUntil(async () => (await broker.api("GET", "consumers/%2F")).length === 2);

    expect((await runDrill("restart", "--yes")).stderr).toContain("would drop 3 transient messages");
    const args = ["drill", "restart", "--yes", "--wait", "12s", "--json", "--container", broker.container];
    const result = await runWarren(args, { env: { ...broker.env, WARREN_DISCARD: "mixed" } });
    expect(result.exitCode, result.stderr).toBe(1);
    expect(parseChecks(result)).toMatchObject({
      topology: { passed: false, detail: 'not back: queue "deleted" in "/"' },
      "persistent messages": { passed: true, detail: expect.stringContaining("and 6 in idle queues") },
      "dead letters": { passed: true, detail: expect.stringContaining("and 2 in idle queues") },
      "transient messages": { passed: false, detail: 'not back: 3 transient messages in "mixed" in "/"' },
      consumers: { passed: false, detail: 'not back: 1 consumer of "abandoned" in "/"' },
    });
    expect(await listVhosts()).toEqual(["/"]);
  });
});
