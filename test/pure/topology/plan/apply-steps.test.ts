import { describe, expect, test } from "vitest";
import { buildForwardingQueue, getForwardingExchangeName } from "../../../../topology/expand/forwarding.ts";
import { getObjectId } from "../../../../topology/model/identity.ts";
import {
  getApplySteps,
  getRemovalBatches,
  getTightenedVhosts,
} from "../../../../topology/plan/apply-steps.ts";
import { getFinalRecord, getInterimRecord } from "../../../../topology/plan/ownership-updates.ts";
import { isConverged } from "../../../../topology/plan/plan.ts";
import { assertObjectsApplied } from "../../../../topology/plan/verification.ts";
import {
  buildTopology,
  createClaims,
  formatErrors,
  getAppliedObjects,
  planChange,
  planTopology,
  VHOST,
} from "../../../support/planner.ts";

const withQueues = (queues, rest = {}) => buildTopology({ defaultQueueType: "classic", queues, ...rest });
const retire = (targets) => ({
  retired: Object.fromEntries(Object.entries(targets).map(([name, moveTo]) => [name, { moveTo }])),
});
const bindKey = (key, exchange = "amq.topic") => ({ bindings: [{ exchange, key }] });
const formatBindings = (objects) =>
  objects
    .filter(({ kind }) => kind === "binding")
    .map(({ source, key, destination }) => `${source} ${key} ${destination}`);
const getWrittenBindings = (plan) =>
  getApplySteps(plan).flatMap(({ action, objects }) => (action === "write" ? formatBindings(objects) : []));
const isOverride = ({ name }) => name?.startsWith("warren.tmp.pin.");

/** For each switch step, the names of its queues or exchanges. */
function listSwitches(plan) {
  const names = [...plan.live.values()].flatMap(({ kind, name }) =>
    /queue|exchange/.test(kind) ? [name] : [],
  );
  const getSubjects = ({ pattern }) =>
    names.filter((name) => new RegExp(pattern.replaceAll("\\z", "$")).test(name));
  return getApplySteps(plan).flatMap(({ action, objects }) => {
    if (/^(rebuild|move|replace)/.test(action)) return `${action} ${objects.map(({ from }) => from.name)}`;
    return action === "delete" && objects.some(isOverride) ? `policy ${objects.flatMap(getSubjects)}` : [];
  });
}

describe("the order of switches", () => {
  test("follows a dead-letter chain from its end, whatever the kind of each switch", () => {
    const build = (ttl, third) =>
      withQueues({
        a: { ttl, deadLetter: { queue: "b" } },
        b: { ttl, settings: "policy", deadLetter: { queue: third } },
        [third]: { deadLetter: { exchange: "", queue: "d" } },
        d: { ttl, settings: "policy" },
      });
    const after = build("2h", "c2");
    Object.assign(after.vhosts[VHOST], retire({ c: "c2" }));
    expect(listSwitches(planChange(build("1h", "c"), after))).toEqual([
      "policy d",
      "moveQueues c",
      "policy b",
      "rebuildQueues a",
    ]);
  });

  test("puts independent queues in one step, and a retry loop after its parking queue", () => {
    const build = (ttl, wait) =>
      withQueues({ a: { ttl, retry: [wait], deadLetter: { queue: "parked" } }, b: { ttl }, parked: { ttl } });
    expect(
      listSwitches(planChange(build("1h", "1s"), build("2h", "2s"))).map((line) => line.split(/[ ,]/).sort()),
    ).toEqual([
      ["b", "parked", "rebuildQueues"],
      ["a", "rebuildQueues", "warren.wait.a.1"],
    ]);
  });

  test("puts a queue before the destination that it leaves", () => {
    const before = withQueues({ a: { deadLetter: { queue: "b" } }, b: {} });
    const after = withQueues({ a: { deadLetter: true }, b: { ttl: "1s" } });
    expect(listSwitches(planChange(before, after))).toEqual(["rebuildQueues a", "rebuildQueues b"]);
  });

  test("keeps an exchange's alternate exchange until the new one is bound and in force", () => {
    const before = withQueues({}, { unroutable: "keep", exchanges: { events: {} } });
    const after = withQueues(
      { rest: bindKey("", "other") },
      { exchanges: { events: { alternate: "other" }, other: { type: "fanout" } } },
    );
    expect(listSwitches(planChange(before, after))).toEqual(["replaceExchanges events", "policy events"]);
  });
});

test("a new queue's dead-letter route is bound before its own bindings", () => {
  const exchanges = { events: {} };
  const before = withQueues({ other: { deadLetter: true } }, { exchanges });
  const after = withQueues(
    { other: { deadLetter: true }, jobs: { deadLetter: true, ...bindKey("k", "events") } },
    { exchanges },
  );
  const batches = getApplySteps(planChange(before, after)).filter(({ action }) => action === "write");
  expect(batches.map(({ objects }) => formatBindings(objects)).slice(-2)).toEqual([
    ["warren.dead-letters jobs.dead jobs.dead"],
    ["events k jobs"],
  ]);
});

test("a replaced dead-letter exchange keeps the bindings that its sources still use", () => {
  const build = (type, routingKey) =>
    withQueues(
      { a: { deadLetter: { exchange: "dlx", routingKey, queue: "dead" } } },
      { exchanges: { dlx: { type } } },
    );
  const plan = planChange(build("direct", "old"), build("topic", "new"));
  expect(plan.exchanges).toMatchObject([{ add: [{ key: "new" }], remove: [] }]);
  expect(formatBindings(getRemovalBatches(plan).batches.flat())).toEqual(["dlx old dead"]);
});

test.each([
  [{ maxQueues: 5 }, { maxQueues: 9 }, { "max-queues": 9 }, []],
  [{ maxQueues: 9 }, { maxQueues: 5 }, { "max-queues": 9 }, [{ "max-queues": 5 }]],
  [{ maxQueues: 9 }, { maxConnections: 1 }, {}, [{ "max-connections": 1 }]],
])("the vhost limits %j become %j by way of %j", (before, after, expectedFirst, expectedLast) => {
  const plan = planChange(buildTopology({ limits: before }), buildTopology({ limits: after }));
  expect(getApplySteps(plan)[0].objects[0].limits).toEqual(expectedFirst);
  expect(getTightenedVhosts(plan).map(({ limits }) => limits)).toEqual(expectedLast);
});

describe("a move", () => {
  const before = withQueues({ old: bindKey("a.*") });
  const after = withQueues({ jobs: bindKey("a.#") }, retire({ old: "jobs" }));
  const forwardingQueue = buildForwardingQueue({ vhost: VHOST, name: "old" });

  test("binds new keys to the old queue first, and deletes old keys from the target last", () => {
    const plan = planChange(before, after);
    expect(getWrittenBindings(plan)).toEqual(["warren.forward.old  jobs", "amq.topic a.# old"]);
    expect(plan.moves).toMatchObject([{ bindings: [{ key: "a.#" }], carry: [{ key: "a.*" }] }]);
    const removed = getRemovalBatches(plan).batches.flat();
    expect(formatBindings(removed)).toEqual(["amq.topic a.* jobs"]);
    const temporaryIds = [...plan.interimBindings.values(), ...plan.inheritedBindings.values()].map(
      getObjectId,
    );
    expect(temporaryIds.map((id) => getInterimRecord(plan).created.has(id))).toEqual([true, true]);
  });

  test("does not delete a binding that the target keeps", () => {
    const plan = planChange(withQueues({ old: bindKey("a.#") }), after);
    expect(formatBindings(getRemovalBatches(plan).batches.flat())).toEqual(["amq.topic a.# old"]);
  });

  test("keeps the route of waiting retries, which then leads to the target", () => {
    const retry = { retry: ["15s"], deadLetter: { queue: "parked" } };
    const plan = planChange(
      withQueues({ old: retry }),
      withQueues({ jobs: retry }, retire({ old: "jobs" })),
      {
        counts: { "warren.wait.old.1": { messages: 20 } },
      },
    );
    const binding = plan.inheritedBindings.values().next().value;
    expect(formatBindings([binding])).toEqual(["warren.retry.old.back-1  jobs"]);
    expect(getRemovalBatches(plan).batches.flat()).not.toContainEqual(binding);
    expect(getFinalRecord(plan, undefined).created).toContain(getObjectId(binding));
  });

  test("leaves a forwarding queue, which stays until its `retired` entry goes, even if the old queue was adopted", () => {
    const plan = planChange(before, after);
    const objects = [...plan.desired.map(({ origin, ...object }) => object), forwardingQueue];
    expect(isConverged(planTopology(after, { objects, own: getFinalRecord(plan, undefined) }))).toBe(true);
    const own = createClaims(plan.desired, [forwardingQueue]);
    const { removals } = planTopology(withQueues({ jobs: bindKey("a.#") }), { objects, own });
    expect(removals.remove.map(({ kind }) => kind).sort()).toEqual([
      "binding",
      "exchange",
      "policy",
      "queue",
    ]);
  });

  test("forwards nothing from a name that the broker never had", () => {
    expect(getAppliedObjects(after).map(({ kind }) => kind)).toEqual(["vhost", "queue", "binding"]);
  });

  test("names the forwarding exchange within 255 bytes", () => {
    expect(Buffer.byteLength(getForwardingExchangeName({ name: "é".repeat(125) }))).toBeLessThanOrEqual(255);
  });
});

describe("a removal", () => {
  const before = withQueues(
    { jobs: { settings: "policy", ttl: "1h", deadLetter: true } },
    { operatorPolicies: { cap: { pattern: "^jobs$", definition: { "max-length": 5 } } } },
  );

  test.each([
    ["a queue", withQueues({})],
    ["a vhost", {}],
  ])("of %s that an earlier step approved is deferred, not refused, by a late message", (_, after) => {
    const objects = getAppliedObjects(before);
    const own = getInterimRecord(planChange(before, after));
    const plan = planTopology(after, { objects, own, counts: { jobs: { messages: 1 } } });
    expect([plan.errors, plan.removals.remove]).toEqual([[], []]);
    expect(getFinalRecord(plan, undefined)).toMatchObject({ created: new Set(objects.map(getObjectId)) });
    expect(getFinalRecord(plan, undefined).approvedRemovals).toBeUndefined();
  });

  test.each([
    [{}, {}],
    [{ retired: { [VHOST]: "discard" } }, {}],
    [{}, { destroy: { discard: true } }],
  ])("of a vhost with deletion protection is refused (%j, %j)", (after, options) => {
    const objects = getAppliedObjects(before).map((object) =>
      object.kind === "vhost" ? { ...object, protectedFromDeletion: true } : object,
    );
    expect(formatErrors(planTopology(after, { objects, options }))).toEqual([
      'vhost "shop": it has deletion protection',
    ]);
    expect(isConverged(planTopology(before, { objects }))).toBe(true);
  });
});

test("verification accepts that a queue with `expires` is gone, but not that it lacks a binding", () => {
  const objects = getAppliedObjects(withQueues({ brief: { expires: "1s", ...bindKey("k") } }));
  const without = (pattern) => objects.filter(({ kind }) => !pattern.test(kind));
  assertObjectsApplied(objects, without(/queue|binding/));
  expect(() => assertObjectsApplied(objects, without(/binding/))).toThrow(/binding .*: missing/);
});
