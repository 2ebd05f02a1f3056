import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { delayHeaders } from "../../topology/expand/delay-headers.ts";
import { createOwnerClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import {
  CLOCK_TOLERANCE_MS,
  createTimedClient,
  getArrivalIntervals,
  waitForLength,
} from "../support/messages.ts";
import { getBrokerVersion } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const bindTo = (exchange, key = "#") => ({ bindings: [{ exchange, key }] });
const buildDelayVhost = (delays, rest = {}) => ({
  exchanges: { later: { type: "topic", delays } },
  queues: { due: bindTo("later", "job.*") },
  ...rest,
});
const buildRetryVhost = (retry, rest = {}) => ({
  exchanges: { jobs: { type: "topic" } },
  queues: { work: { retry, ...bindTo("jobs"), ...rest }, sibling: bindTo("jobs") },
});
const listIds = (arrivals) => arrivals.map(({ id }) => id);
const listDeathQueues = ({ headers }) => headers["x-death"].map(({ queue }) => queue);

const vhosts = {
  quorum: buildRetryVhost(["200ms", "400ms", "600ms"]),
  classic: buildRetryVhost(["200ms", "400ms", "600ms"], { type: "classic", settings: "policy" }),
  nacked: buildRetryVhost(["100ms", "100ms"]),
  capped: buildRetryVhost(["200ms"], { type: "classic", maxLength: 1 }),
  fixed: { queues: { wait: { delay: "700ms", deadLetter: { queue: "due" } }, due: {} } },
  priorities: {
    queues: { wait: { delay: "700ms", deadLetter: { queue: "due" } }, due: { type: "classic" } },
  },
  requeues: {
    defaults: { delayedRetry: { min: "300ms", max: "600ms" }, deliveryLimit: 3, deadLetter: true },
    queues: { arguments: {}, policy: { settings: "policy" } },
  },
  listed: buildDelayVhost(["300ms", "4s"]),
  dropping: buildDelayVhost(["100ms"], { unroutable: "drop" }),
  cascade: buildDelayVhost({ upTo: "7s" }),
  restart: buildDelayVhost({ upTo: "16s" }),
};

describe("the default RabbitMQ version", () => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker();
    await createOwnerClient(broker).apply({ vhosts });
  });
  afterAll(() => broker?.stop());

  function expectNoneEarly({ sentAt }, arrivals, getDelayMs) {
    for (const { id, at } of arrivals) {
      expect(at - sentAt.get(id), id).toBeGreaterThanOrEqual(getDelayMs(id) - CLOCK_TOLERANCE_MS);
    }
  }

  describe.concurrent("as declared", () => {
    test.each(["quorum", "classic"])("a %s queue retries with growing waits, then parks", async (vhost) => {
      const client = await createTimedClient(broker, vhost);
      const attempts = await client.recordDeliveries("work", "reject");
      const parked = await client.recordDeliveries("work.dead");
      await client.send("job", "jobs", "email.welcome");
      await waitForLength(parked, 1);

      expect(attempts.map(({ key }) => key)).toEqual(Array(4).fill("email.welcome"));
      for (const [index, interval] of getArrivalIntervals(attempts).entries()) {
        expect(interval).toBeGreaterThanOrEqual(200 * (index + 1) - CLOCK_TOLERANCE_MS);
      }
      expect(parked).toMatchObject([{ id: "job", key: "email.welcome" }]);
      expect(await client.getDepth("sibling")).toBe(1);

      // As a replay does: with the old headers, by another exchange.
      await client.send("job", "", "work", { headers: parked[0].headers });
      await waitForLength(parked, 2);
      expect(attempts).toHaveLength(8);
    });

    test("overflowed and expired messages are parked without entering the loop", async () => {
      const client = await createTimedClient(broker, "capped");
      const parked = await client.recordDeliveries("work.dead");
      await client.send("overflows", "jobs", "a");
      await client.send("expires", "jobs", "a", { expiration: "500" });
      await waitForLength(parked, 2);
      expect(parked.map(({ id, headers }) => [id, headers["x-last-death-reason"]])).toEqual([
        ["overflows", "maxlen"],
        ["expires", "expired"],
      ]);
      expect(parked.map(listDeathQueues)).toEqual([["work"], ["work"]]);
    });

    test("a wait queue holds each message for its delay", async () => {
      const client = await createTimedClient(broker, "fixed");
      const arrivals = await client.recordDeliveries("due");
      await client.send("one", "", "wait");
      await waitForLength(arrivals, 1);
      expectNoneEarly(client, arrivals, () => 700);
    });

    test("a wait queue releases a low-priority message while high-priority ones keep arriving", async () => {
      const client = await createTimedClient(broker, "priorities");
      const arrivals = await client.recordDeliveries("due");
      await client.send("low", "", "wait", { priority: 0 });
      await waitUntil(
        async () => {
          await client.send(`high-${client.sentAt.size}`, "", "wait", { priority: 9 });
          return listIds(arrivals).includes("low");
        },
        { interval: 100 },
      );
      await waitForLength(arrivals, client.sentAt.size);
      expectNoneEarly(client, arrivals, () => 700);
    });

    test.each(["arguments", "policy"])(
      "delayedRetry by %s delays each requeue, up to the delivery limit",
      async (queue) => {
        const client = await createTimedClient(broker, "requeues");
        const attempts = await client.recordDeliveries(queue, "requeue");
        const deadLetters = await client.recordDeliveries(`${queue}.dead`);
        await client.send("job", "", queue);
        await waitForLength(deadLetters, 1);
        expect(attempts).toHaveLength(4);
        for (const [index, interval] of getArrivalIntervals(attempts).entries())
          expect(interval).toBeGreaterThanOrEqual(Math.min(300 * (index + 1), 600) - CLOCK_TOLERANCE_MS);
      },
    );

    test("retry counts a basic.nack without requeue as a rejection", async () => {
      const client = await createTimedClient(broker, "nacked");
      const parked = await client.recordDeliveries("work.dead");
      const attempts = await client.recordDeliveries("work", "nack");
      await client.send("job", "jobs", "a");
      await waitForLength(parked, 1);
      expect(attempts).toHaveLength(3);
    });

    test("x-delay picks a declared wait; none passes at once, and an undeclared one is kept", async () => {
      const client = await createTimedClient(broker, "listed");
      const arrivals = await client.recordDeliveries("due");
      const undeclared = await client.recordDeliveries("later.undeclared");
      const delays = { long: 4000, short: 300, text: "300", undeclared: 1234, zero: 0, none: undefined };
      for (const [id, delay] of Object.entries(delays)) {
        await client.send(id, "later", `job.${id}`, { headers: { "x-delay": delay } });
      }
      await waitForLength(arrivals, 5);

      expectNoneEarly(client, arrivals, (id) => Number(delays[id] ?? 0));
      const waits = arrivals.map(({ id, key, headers }) => [id, [key, headers["x-first-death-queue"]]]);
      expect(Object.fromEntries(waits)).toEqual({
        long: ["job.long", "warren.wait.later.4000ms"],
        short: ["job.short", "warren.wait.later.300ms"],
        text: ["job.text", "warren.wait.later.300ms"],
        zero: ["job.zero", undefined],
        none: ["job.none", undefined],
      });
      expect(undeclared).toMatchObject([{ id: "undeclared", key: "job.undeclared" }]);
    });

    test("due messages that match no binding do not stall the others", async () => {
      const client = await createTimedClient(broker, "dropping");
      const arrivals = await client.recordDeliveries("due");
      // More than the 32 that the broker dead-letters at a time.
      for (const key of [...Array(40).fill("nowhere"), "job.last"]) {
        await client.send(key, "later", key, { headers: { "x-delay": 100 } });
      }
      await waitForLength(arrivals, 1);
      expect(listIds(arrivals)).toEqual(["job.last"]);
    });

    test("upTo delays by any number of seconds, again too, and keeps what is too long", async () => {
      const client = await createTimedClient(broker, "cascade");
      const arrivals = await client.recordDeliveries("due");
      const undeclared = await client.recordDeliveries("later.undeclared");
      for (const delay of [8000, 7000, 6000, 5000, 4000, 3000, 1001, 1000, 0]) {
        await client.send(String(delay), "later", "job.x", { headers: delayHeaders(delay) });
      }
      await client.send("without the helper", "later", "job.x", { headers: { "x-delay": 3000 } });
      const { headers } = await waitUntil(() => arrivals.find(({ id }) => id === "3000") ?? false);
      await client.send("2500", "later", "job.x", { headers: delayHeaders(2500, headers) });
      await waitForLength(arrivals, 9);

      expectNoneEarly(client, arrivals, Number);
      const sumWaitSeconds = (arrival) =>
        (arrival.headers["x-death"] ? listDeathQueues(arrival) : []).reduce(
          (sum, queue) => sum + Number(/(\d+)s$/.exec(queue)[1]),
          0,
        );
      for (const arrival of arrivals)
        expect(sumWaitSeconds(arrival)).toBe(Math.ceil(Number(arrival.id) / 1000));
      expect(listIds(undeclared)).toEqual(["8000", "without the helper"]);
    });

    test("editing the lists loses nothing that is waiting, and delivers nothing early", async () => {
      const stack = createOwnerClient(broker);
      const applyWaits = (retry, delays, upTo) =>
        stack.apply({
          vhosts: {
            retries: buildRetryVhost(retry),
            list: buildDelayVhost(delays),
            any: buildDelayVhost({ upTo }),
          },
        });
      await applyWaits(["100ms", "100ms", "12s"], ["100ms", "12s"], "15s");
      const [retries, list, any] = await Promise.all(
        ["retries", "list", "any"].map((vhost) => createTimedClient(broker, vhost)),
      );
      const { consumerTag } = await retries.channel.consume("work", (message) =>
        retries.channel.reject(message, false),
      );
      await retries.send("job", "jobs", "a");
      await waitUntil(async () => (await retries.getDepth("warren.wait.work.3")) === 1);
      await retries.channel.cancel(consumerTag);
      await list.send("12000", "later", "job.x", { headers: delayHeaders(12_000) });
      await any.send("14000", "later", "job.x", { headers: delayHeaders(14_000) });

      const applyShortWaits = () => applyWaits(["100ms", "100ms"], ["100ms"], "1s");
      await applyShortWaits();
      const arrivals = await Promise.all([
        retries.recordDeliveries("work"),
        list.recordDeliveries("due"),
        any.recordDeliveries("due"),
      ]);
      await Promise.all(arrivals.map((seen) => waitForLength(seen, 1)));
      expect(arrivals.map(listIds)).toEqual([["job"], ["12000"], ["14000"]]);
      expectNoneEarly(list, arrivals[1], Number);
      expectNoneEarly(any, arrivals[2], Number);

      await waitUntil(
        async () => {
          await applyShortWaits();
          const queues = await broker.api("GET", "queues?disable_stats=true");
          const waits = queues.filter(
            ({ vhost, name }) => !(vhost in vhosts) && name.startsWith("warren.wait."),
          );
          expect(waits.map(({ name }) => name.slice(12)).sort()).toEqual([
            "later.100ms",
            "later.1s",
            "work.1",
            "work.2",
          ]);
        },
        { timeout: 120_000, interval: 1000 },
      );
    });
  });

  test("a changed wait keeps the messages that are in it", async () => {
    const stack = createOwnerClient(broker);
    await stack.apply({ vhosts: { changed: buildRetryVhost(["1h"]) } });
    const before = await createTimedClient(broker, "changed");
    await before.recordDeliveries("work", "reject");
    for (const id of ["a", "b", "c"]) await before.send(id, "jobs", `key.${id}`);
    await waitUntil(async () => (await before.getDepth("warren.wait.work.1")) === 3);
    await before.channel.close();

    await stack.apply({ vhosts: { changed: buildRetryVhost(["500ms", "1h"]) } });
    const arrivals = await (await createTimedClient(broker, "changed")).recordDeliveries("work");
    await waitForLength(arrivals, 3);
    expect(arrivals.map(({ key }) => key).sort()).toEqual(["key.a", "key.b", "key.c"]);
  });

  test("an exchange gains and loses its delays, and keeps its routing and what waits", async () => {
    const stack = createOwnerClient(broker);
    await stack.apply({ vhosts: { gains: buildDelayVhost(undefined) } });
    await stack.apply({ vhosts: { gains: buildDelayVhost(["6s"]) } });
    const before = await createTimedClient(broker, "gains");
    await before.send("stray", "later", "other");
    await before.send("6000", "later", "job.x", { headers: delayHeaders(6000) });

    await stack.apply({ vhosts: { gains: buildDelayVhost(undefined) } });
    const after = await createTimedClient(broker, "gains");
    const arrivals = await after.recordDeliveries("due");
    await after.send("plain", "later", "job.x");
    await waitForLength(arrivals, 2);
    expect(listIds(arrivals).sort()).toEqual(["6000", "plain"]);
    expect(listDeathQueues(arrivals.find(({ id }) => id === "6000"))).toEqual(["warren.wait.later.6000ms"]);
  });

  test("waiting messages survive a restart", async () => {
    const before = await createTimedClient(broker, "restart");
    await before.send("10000", "later", "job.x", { headers: delayHeaders(10_000), persistent: false });
    await broker.restart();
    const arrivals = await waitUntil(async () =>
      (await createTimedClient(broker, "restart")).recordDeliveries("due"),
    );
    await waitForLength(arrivals, 1);
    expect(listDeathQueues(arrivals[0]).sort()).toEqual(["warren.wait.later.2s", "warren.wait.later.8s"]);
    expectNoneEarly(before, arrivals, Number);

    const after = await createTimedClient(broker, "listed");
    await after.send("undeclared", "later", "job.x", { headers: { "x-delay": 7 } });
    expect(await after.getDepth("later.undeclared")).toBe(1);
  });
});

test("on 3.13, which reads x-death, a message can be retried and delayed again", async ({
  onTestFinished,
}) => {
  const broker = await startBroker({ version: getBrokerVersion("3.13") });
  onTestFinished(() => broker.stop());
  await createOwnerClient(broker).apply({
    vhosts: { retries: buildRetryVhost(["100ms", "100ms"]), delays: buildDelayVhost({ upTo: "1s" }) },
  });

  const retries = await createTimedClient(broker, "retries");
  const attempts = await retries.recordDeliveries("work", "reject");
  const parked = await retries.recordDeliveries("work.dead");
  await retries.send("job", "jobs", "a");
  await waitForLength(parked, 1);
  await retries.send("job", "", "work", { headers: parked[0].headers });
  await waitForLength(parked, 2);
  expect(attempts).toHaveLength(6);

  const delays = await createTimedClient(broker, "delays");
  const arrivals = await delays.recordDeliveries("due");
  await delays.send("first", "later", "job.x", { headers: delayHeaders(1000) });
  await waitForLength(arrivals, 1);
  await delays.send("second", "later", "job.x", { headers: delayHeaders(1000, arrivals[0].headers) });
  await waitForLength(arrivals, 2);
  expect(arrivals.map(listDeathQueues)).toEqual([["warren.wait.later.1s"], ["warren.wait.later.1s"]]);
});
