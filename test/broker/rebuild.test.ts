import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { NO_DELIVERY_ERRORS, PREFETCH } from "../support/delivery-tracker.ts";
import { buildQueueConfig, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";

/** Consecutive queue types that, starting from classic, cover all four transitions. */
const QUEUE_TYPES = ["classic", "quorum", "quorum", "classic"];

describe("rebuilds under traffic", () => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker();
  });
  afterAll(() => broker?.stop());

  async function rebuildToEachType({ apply, queue }) {
    for (const [index, type] of QUEUE_TYPES.entries()) {
      await apply({ work: buildQueueConfig(type, index + 2) });
      expect(await queue("work")).toMatchObject({ type, arguments: { "x-max-length": 5_000_002 + index } });
    }
  }

  test("Pause: no loss, duplicate or reconnect, for every type transition", async () => {
    const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("classic") });
    await fixture.tracker.consume("work", "amqplib");
    await fixture.publish();
    await fixture.tracker.publish({ key: "work", client: "pika", rate: 50 });
    await fixture.tracker.publish({ ...ROUTE, bind: "work", rate: 50 });
    await rebuildToEachType(fixture);
    expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
    await fixture.expectNoTemporaryObjects();
  });

  test("Disconnect: only what was unconfirmed or unacknowledged repeats", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    await fixture.tracker.consume("work", "php");
    await fixture.publish();
    await rebuildToEachType(fixture);
    const counts = await fixture.tracker.close();
    expect(counts).toMatchObject({ lost: 0, reordered: 0, refused: 0 });
    expect(counts.duplicated).toBeLessThanOrEqual(counts.resent + QUEUE_TYPES.length * PREFETCH);
    await fixture.expectNoTemporaryObjects();
  });

  test("Pause: a backlog of 100,000 stays ahead of new messages", async () => {
    const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("classic") });
    await fixture.tracker.fill({ key: "work", count: 100_000, bytes: 1024 });
    await fixture.publish();
    await fixture.tracker.publish({ key: "work", client: "php", rate: 20 });
    const { output } = await fixture.apply({
      work: buildQueueConfig("quorum", 2),
    });
    expect(output).toMatch(/[\d,]+ messages copied/);
    await fixture.tracker.stopPublishing();
    await fixture.tracker.consume("work");
    // The PHP publisher connects for each message, and a connection can be refused while the queue is missing.
    expect(await fixture.tracker.close()).toMatchObject({
      ...NO_DELIVERY_ERRORS,
      resent: expect.any(Number),
    });
  });

  test("Pause: 50 busy queues share their pauses", async () => {
    const names = Array.from({ length: 50 }, (_, index) => `work${index}`);
    const buildQueues = (type) =>
      Object.fromEntries(
        names.map((name) => [
          name,
          buildQueueConfig(type, 1, { bindings: [{ exchange: "orders", key: name }] }),
        ]),
      );
    const fixture = await createRebuildFixture(broker, "pause", buildQueues("classic"));
    await fixture.tracker.consume(names);
    await fixture.tracker.publish({ exchange: "orders", key: names });
    await fixture.tracker.publish({ key: names });
    const { output } = await fixture.apply(buildQueues("quorum"));
    expect(output.match(/Replacing/g)).toHaveLength(1);
    expect(await fixture.tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
    await fixture.expectNoTemporaryObjects();
  });

  test("when a required function is missing, the plan names it and Disconnect mode loses nothing", async () => {
    const fixture = await createRebuildFixture(broker, "pause", { work: buildQueueConfig("classic") });
    // Only direct connections use this module, and the broker has none.
    await broker.ctl(
      "eval",
      `{ok, Module, Beam} = compile:forms([{attribute, 1, module, amqp_direct_connection}]),
       {module, _} = code:load_binary(Module, "empty", Beam).`,
    );
    onTestFinished(() => broker.ctl("eval", "{module, _} = c:l(amqp_direct_connection)."));
    await fixture.tracker.consume("work");
    await fixture.publish();
    const { output } = await fixture.apply({ work: buildQueueConfig("quorum") });
    expect(output).toContain("node rabbit@rabbit does not export amqp_direct_connection:server_close/3");
    const counts = await fixture.tracker.close();
    expect(counts).toMatchObject({ lost: 0, reordered: 0 });
    expect(counts.reconnects).toBeGreaterThan(0);
    await fixture.expectNoTemporaryObjects();
  });

  describe.each(["pause", "disconnect"])("%s", (mode) => {
    const expectedCounts = mode === "pause" ? NO_DELIVERY_ERRORS : { lost: 0, reordered: 0 };

    test("a rename keeps order, and carries an application's binding", async () => {
      const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("classic") });
      const { channel, connection } = await createAmqpClient(broker.connect(fixture.vhost));
      await channel.bindQueue("work", "amq.direct", "own");
      await connection.close();
      await fixture.tracker.fill({ ...ROUTE, count: 2000 });
      await fixture.tracker.publish(ROUTE);
      await fixture.tracker.publish({ exchange: "amq.direct", key: "own" });
      await fixture.apply({ jobs: buildQueueConfig("quorum") }, { retired: { work: { moveTo: "jobs" } } });
      await fixture.tracker.consume("jobs");
      expect(await fixture.tracker.close()).toMatchObject(expectedCounts);
      expect(await fixture.queue("work")).toMatchObject({ arguments: { "x-message-ttl": 0 } });
      await fixture.expectNoTemporaryObjects();
    });

    test("an exchange changes type, and loses no publish, dead letter or binding", async () => {
      const buildQueues = (key) => ({
        work: buildQueueConfig("classic", 1, { bindings: [{ exchange: "orders", key }] }),
        wait: { type: "classic", ttl: "50ms", deadLetter: { exchange: "orders", routingKey: ROUTE.key } },
      });
      const fixture = await createRebuildFixture(broker, mode, buildQueues(""), {
        exchanges: { orders: { type: "fanout" } },
      });
      const { channel } = await createAmqpClient(broker.connect(fixture.vhost));
      await channel.bindExchange("orders", "amq.topic", "#");
      await channel.assertQueue("private", { exclusive: mode === "pause" });
      await channel.bindQueue("private", "orders", "rare");
      await fixture.tracker.consume("work");
      await fixture.tracker.publish({ ...ROUTE, exchange: "amq.topic" });
      await fixture.publish("wait");
      await fixture.apply(buildQueues("order.#"));
      expect(await fixture.tracker.close()).toMatchObject(
        mode === "pause" ? NO_DELIVERY_ERRORS : { lost: 0 },
      );
      expect(await broker.api("GET", `exchanges/${fixture.vhost}/orders`)).toMatchObject({ type: "topic" });
      const bindings = await broker.api("GET", `exchanges/${fixture.vhost}/orders/bindings/source`);
      expect(bindings.map(({ routing_key }) => routing_key).sort()).toEqual(["order.#", "rare"]);
      await fixture.expectNoTemporaryObjects();
    });
  });
});
