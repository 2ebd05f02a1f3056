// KILL_POINTS=all interrupts at every step instead of a sample, which takes hours. The sample differs with each
// commit, and KILL_SEED=NUMBER repeats one.
import { execFileSync } from "node:child_process";
import * as fc from "fast-check";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { startBroker } from "../support/broker.ts";
import { applyWithFault } from "../support/fault-injection.ts";
import { buildQueueConfig, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const TESTS_EVERY_STEP = process.env.KILL_POINTS === "all";
/** A rebuild with a backlog has at least this many steps, and fewer than twice as many. */
const STEPS = 45;
/** The most messages that a copy has in flight. */
const WINDOW = 600;
const QUEUE_MISSING = /^DELETE .*queues\/[^/]+\/work$/;
const QUEUE_DECLARED = /^PUT .*queues\/[^/]+\/work$/;

const readCommitSeed = () =>
  Number.parseInt(execFileSync("git", ["rev-parse", "HEAD"], { encoding: "utf8" }).slice(0, 7), 16);
const SEED = process.env.KILL_SEED ? Number(process.env.KILL_SEED) : readCommitSeed();
console.log(`Sampling kill points with KILL_SEED=${SEED}`);

const sampleKillPoints = (seed, numRuns) =>
  fc.sample(
    fc.noBias(
      fc.tuple(
        fc.constantFrom("pause", "disconnect"),
        fc.constant("tool"),
        fc.integer({ min: 1, max: STEPS }),
      ),
    ),
    { seed, numRuns },
  );

/** Mode, target, and the step's number or pattern. */
const SAMPLES = {
  [DEFAULT_BROKER_VERSION]: [
    ["pause", "tool", /^Replacing/],
    ["pause", "tool", /^copied 2/],
    ["pause", "broker", /^copied 3/],
    ["disconnect", "tool", QUEUE_MISSING],
    ["disconnect", "broker", QUEUE_DECLARED],
    ...(await sampleKillPoints(SEED, 2)),
  ],
  "3.13.7": [["pause", "broker", /^copied 6/], ...(await sampleKillPoints(SEED + 1, 1))],
};

const ALL_KILL_POINTS = ["pause", "disconnect"].flatMap((mode) =>
  ["tool", "broker"].flatMap((target) =>
    Array.from({ length: 2 * STEPS }, (_, index) => [mode, target, index + 1]),
  ),
);

describe.each([DEFAULT_BROKER_VERSION, "3.13.7"])(
  `an interrupted rebuild on %s (KILL_SEED=${SEED})`,
  (version) => {
    let broker;
    beforeAll(async () => {
      broker = await startBroker({ version });
    });
    afterAll(() => broker?.stop());

    async function createBusyFixture(mode) {
      const fixture = await createRebuildFixture(broker, mode, { work: buildQueueConfig("classic") }, limits);
      await fixture.tracker.fill({ ...ROUTE, count: 2000, bytes: 1024 });
      await Promise.all([
        fixture.tracker.publish({ ...ROUTE, rate: 100 }),
        fixture.tracker.publish({ key: "work", rate: 100 }),
      ]);
      return fixture;
    }
    const limits = { limits: { maxConnections: 70 } };
    const buildChangedTopology = (fixture) => fixture.topology({ work: buildQueueConfig("quorum") }, limits);

    async function expectRecovery(fixture, type, lostAcknowledgementCount = 0) {
      await fixture.apply({ work: buildQueueConfig(type) }, limits);
      expect(await fixture.queue("work")).toMatchObject({ type });
      await fixture.expectNoTemporaryObjects();
      const [{ value }] = await broker.api("GET", `vhost-limits/${fixture.vhost}`);
      expect(value).toEqual({ "max-connections": 70 });
      await fixture.tracker.consume("work");
      const result = await fixture.tracker.close();
      expect(result.lost).toBe(0);
      expect(result.duplicated).toBeLessThanOrEqual(WINDOW + result.resent + lostAcknowledgementCount);
    }

    /** A classic queue can lose the acknowledgements of all its messages in a crash. */
    async function countLostAcknowledgements(fixture, messageCount) {
      const queues = await broker.api("GET", `queues/${fixture.vhost}?disable_stats=true`);
      return queues.some(({ name, type }) => name === "work" && type === "classic") ? messageCount : 0;
    }

    test.each(
      (TESTS_EVERY_STEP ? ALL_KILL_POINTS : SAMPLES[version]).map((point, index) => [
        ...point,
        (index + SEED) % 2 === 1,
      ]),
    )("%s: the %s is killed at step %s (config reverted: %s)", async (mode, target, at, reverted) => {
      const fixture = await createBusyFixture(mode);
      let lostAcknowledgementCount = 0;
      const { wasInjected, output } = await applyWithFault(
        broker,
        fixture,
        buildChangedTopology(fixture),
        at,
        async (child) => {
          if (target === "tool") return child.kill("SIGKILL");
          child.kill("SIGSTOP");
          const messageCount = fixture.tracker.confirmed;
          await broker.kill();
          child.kill("SIGKILL");
          await broker.start();
          lostAcknowledgementCount = await countLostAcknowledgements(fixture, messageCount);
        },
      );
      expect(wasInjected || at > STEPS, output).toBe(true);
      await expectRecovery(fixture, reverted ? "classic" : "quorum", lostAcknowledgementCount);
    });

    if (version !== DEFAULT_BROKER_VERSION) return;

    test("a killed rename is undone or finished", async () => {
      const fixture = await createBusyFixture("pause");
      await fixture.tracker.stopPublishing();
      await fixture.tracker.publish({ ...ROUTE, rate: 100 });
      const renamed = [{ jobs: buildQueueConfig("quorum") }, { retired: { work: { moveTo: "jobs" } } }];
      for (const at of [/^copied 2/, /^DELETE .*inlet\/q\/work/, /^POST .*orders\/q\/jobs/]) {
        const { wasInjected, output } = await applyWithFault(
          broker,
          fixture,
          fixture.topology(...renamed),
          at,
          (child) => child.kill("SIGKILL"),
        );
        expect(wasInjected, output).toBe(true);
      }
      await fixture.apply(...renamed);
      await fixture.expectNoTemporaryObjects();
      await fixture.tracker.consume("jobs");
      expect(await fixture.tracker.close()).toMatchObject({ lost: 0 });
    });

    test("an exchange that a kill left missing comes back with its bindings", async () => {
      const fixture = await createBusyFixture("disconnect");
      await broker.api("POST", `bindings/${fixture.vhost}/e/orders/e/amq.fanout`, { routing_key: "own" });
      const fanout = fixture.topology(
        { work: buildQueueConfig("classic") },
        { ...limits, exchanges: { orders: { type: "fanout" } } },
      );
      const { wasInjected, output } = await applyWithFault(
        broker,
        fixture,
        fanout,
        /^DELETE .*exchanges.*orders$/,
        (child) => child.kill("SIGKILL"),
      );
      expect(wasInjected, output).toBe(true);
      await expectRecovery(fixture, "classic");
      expect(await broker.api("GET", `bindings/${fixture.vhost}/e/orders/e/amq.fanout`)).toHaveLength(1);
    });

    test("in Pause mode the broker releases clients by itself, and plan names what is left", async () => {
      const fixture = await createBusyFixture("pause");
      const diversionStarted = /^DELETE .*inlet\/q\/work/;
      const { wasInjected } = await applyWithFault(
        broker,
        fixture,
        buildChangedTopology(fixture),
        diversionStarted,
        (child) => child.kill("SIGKILL"),
      );
      expect(wasInjected).toBe(true);
      await fixture.tracker.stopPublishing();
      const { unfinished } = await fixture.plan({ work: buildQueueConfig("quorum") }, limits);
      expect(unfinished.join()).toContain('rebuild of queue "work"');
      await expectRecovery(fixture, "quorum");
    });

    test("Ctrl-C reopens the vhost, and a second run is refused meanwhile", async () => {
      const fixture = await createBusyFixture("disconnect");
      let second;
      const { exitCode, output } = await applyWithFault(
        broker,
        fixture,
        buildChangedTopology(fixture),
        /^PUT .*max-connections/,
        async (child) => {
          second = await fixture.tryApply({ work: buildQueueConfig("classic", 2) }, limits);
          child.kill("SIGINT");
        },
      );
      expect(second).toMatchObject({ exitCode: 1, output: expect.stringContaining("Another Warren run") });
      expect(exitCode).not.toBe(0);
      expect(output).toContain("Interrupted");
      await fixture.tracker.stopPublishing();
      await expectRecovery(fixture, "classic");
    });

    test("an alarm ends the run, and refuses the next until it clears", async () => {
      const fixture = await createBusyFixture("pause");
      const setWatermark = (fraction) => broker.ctl("set_vm_memory_high_watermark", fraction);
      const raiseAlarm = async () => {
        await setWatermark("0");
        await waitUntil(broker.inAlarm);
      };
      try {
        const { exitCode, output } = await applyWithFault(
          broker,
          fixture,
          buildChangedTopology(fixture),
          /^POST .*outlet\/q\/work/,
          raiseAlarm,
        );
        expect(exitCode).not.toBe(0);
        expect(output).toContain("low on memory");
        expect((await fixture.tryApply({ work: buildQueueConfig("quorum") }, limits)).output).toMatch(
          /alarm/,
        );
      } finally {
        await setWatermark("0.6");
      }
      await expectRecovery(fixture, "quorum");
    });
  },
);
