import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { NO_DELIVERY_ERRORS } from "../support/delivery-tracker.ts";
import { startLatePublishers } from "../support/late-publishers.ts";
import { buildQueueConfig, createRange, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";
import { BROKER_VERSIONS } from "../support/versions.ts";

const MODES = ["pause", "disconnect"];

describe.each(BROKER_VERSIONS)("rebuilds on %s", (version) => {
  const { delayedRetry, scheduledDelivery } = getCapabilities(version);
  let broker;
  beforeAll(async () => {
    broker = await startBroker({ version });
  });
  afterAll(() => broker?.stop());

  async function rebuildToQuorumAndBack(fixture, mode) {
    for (const type of ["quorum", "classic"]) {
      expect((await fixture.apply({ work: buildQueueConfig(type) })).output).toContain(`(${mode})`);
      expect(await fixture.queue("work")).toMatchObject({ type });
    }
    await fixture.expectNoTemporaryObjects();
  }

  test("Pause mode loses, repeats and reorders nothing under traffic", async () => {
    const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("classic") });
    await fixture.tracker.consume("work");
    await fixture.tracker.publish({ ...ROUTE, rate: 100 });
    await fixture.tracker.publish({ key: "work", rate: 100 });
    await rebuildToQuorumAndBack(fixture, "pause");
    expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
  });

  test("Disconnect mode loses nothing from publishers that have just connected", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    await fixture.tracker.publish({ ...ROUTE, rate: 100 });
    const publishers = await startLatePublishers(`${broker.amqpUrl}/${fixture.vhost}`, "work");
    await rebuildToQuorumAndBack(fixture, "disconnect");
    const confirmedBodies = await publishers.stop();
    await fixture.tracker.stopPublishing();
    const queuedBodies = new Set(await fixture.readBodies("work"));
    expect([...confirmedBodies.difference(queuedBodies)]).toEqual([]);
    await fixture.tracker.consume("work");
    expect(await fixture.tracker.close()).toMatchObject({ lost: 0, reordered: 0 });
  });

  test("large and small messages with priorities come back in the order that the new queue gives them", async () => {
    const witness = buildQueueConfig("quorum");
    const fixture = await createRebuildFixture(broker, "disconnect", {
      work: buildQueueConfig("classic"),
      witness,
    });
    const { channel } = await createAmqpClient(broker.connect(fixture.vhost));
    const priorities = [2, 2, 2, 2, 2, 2, 9, 9, 9, 9, undefined, undefined, 4, 4, 0, 9, 2];
    for (const [index, priority] of priorities.entries()) {
      const body = Buffer.from(String(index).padEnd(index % 2 === 1 ? 40_000 : 0));
      channel.publish(ROUTE.exchange, ROUTE.key, body, { persistent: true, priority });
    }
    await channel.waitForConfirms();
    await fixture.apply({ work: buildQueueConfig("quorum"), witness });
    const expectedBodies = await fixture.readBodies("witness");
    expect(expectedBodies).toHaveLength(priorities.length);
    expect(await fixture.readBodies("work")).toEqual(expectedBodies);
  });

  if (version === BROKER_VERSIONS.at(-1)) {
    test("a queue keeps 2,000 bindings, whose journal is larger than a global parameter may be", async () => {
      const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
      const keys = createRange(2000)
        .map((index) => hash("sha512", String(index)))
        .sort();
      const buildBinding = (key) => ({
        source: "amq.direct",
        destination: "work",
        destination_type: "queue",
        routing_key: key,
        arguments: {},
      });
      await broker.api("POST", `definitions/${fixture.vhost}`, { bindings: keys.map(buildBinding) });
      await fixture.apply({ work: buildQueueConfig("classic", 2) });
      const bindings = await broker.api("GET", `bindings/${fixture.vhost}/e/amq.direct/q/work`);
      expect(bindings.map(({ routing_key }) => routing_key).sort()).toEqual(keys);
      await fixture.expectNoTemporaryObjects();
    });
  }

  if (delayedRetry) {
    const buildDelayingQueue = (delayMs) =>
      buildQueueConfig("quorum", 1, {
        arguments: { "x-delayed-retry-type": "all", "x-delayed-retry-min": delayMs },
      });

    test.each(MODES)("%s mode copies delayed retries when they are due", async (mode) => {
      const fixture = await createRebuildFixture(broker, mode, { work: buildDelayingQueue(10_000) });
      const { channel, publish, count } = await createAmqpClient(broker.connect(fixture.vhost));
      await publish("", "work", 20);
      const heldMessages = [];
      for (const _ of createRange(20)) heldMessages.push(await channel.get("work"));
      // In Disconnect mode, Warren's disconnection delays the other half.
      for (const message of heldMessages.slice(0, mode === "pause" ? 20 : 10)) channel.nack(message);
      expect(await count("work")).toBe(0);
      await fixture.apply({ work: buildQueueConfig("classic") });
      expect((await fixture.readBodies("work")).map(Number).sort((a, b) => a - b)).toEqual(createRange(20));
    });
  }

  if (scheduledDelivery) {
    const buildSchedule = (delayMs) => ({
      headers: { "x-opt-delivery-time": { "!": "long", value: Date.now() + delayMs } },
    });

    test.each(MODES)("%s mode copies scheduled messages from a queue that appears unused", async (mode) => {
      const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("quorum") });
      const { connection, publish, count } = await createAmqpClient(broker.connect(fixture.vhost));
      await publish("", "work", 20, buildSchedule(20_000));
      expect(await count("work")).toBe(0);
      await connection.close();
      await fixture.apply({ work: buildQueueConfig("classic") });
      expect((await fixture.readBodies("work")).map(Number).sort((a, b) => a - b)).toEqual(createRange(20));
    });

    test("messages scheduled for tomorrow pass through the temporary queues", async () => {
      const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("classic") });
      const { channel } = await createAmqpClient(broker.connect(fixture.vhost));
      let confirmedCount = 0;
      let isApplied = false;
      const applying = fixture.apply({ work: buildQueueConfig("quorum") }).finally(() => {
        isApplied = true;
      });
      for (; !isApplied && confirmedCount < 5000; confirmedCount++) {
        channel.publish(ROUTE.exchange, ROUTE.key, Buffer.alloc(30_000), buildSchedule(86_400_000));
        await Promise.all([channel.waitForConfirms(), sleep(10)]);
      }
      await applying;
      await fixture.expectNoTemporaryObjects();
      expect((await channel.checkQueue("work")).messageCount).toBe(0);
      expect((await channel.purgeQueue("work")).messageCount).toBe(confirmedCount);
    });
  }
});
