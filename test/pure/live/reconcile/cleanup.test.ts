import { expect, test, vi } from "vitest";
import { deleteObject, putObject } from "../../../../live/client/objects.ts";
import { readJournals } from "../../../../live/rebuild/journal.ts";
import { retainOverridePolicies, undoSteps } from "../../../../live/reconcile/cleanup.ts";
import { readOwnershipRecords, writeOwnershipRecord } from "../../../../live/state/ownership.ts";
import { readQueueCounts } from "../../../../live/state/queue-counts.ts";
import { readSnapshot } from "../../../../live/state/snapshot.ts";
import { getObjectId, getQueueId } from "../../../../topology/model/identity.ts";
import { getApplySteps } from "../../../../topology/plan/apply-steps.ts";
import { PolicyIndex } from "../../../../topology/rabbitmq/effective-settings.ts";
import { buildTopology, createClaims, planChange, VHOST } from "../../../support/planner.ts";

vi.mock("../../../../live/client/objects.ts");
vi.mock("../../../../live/rebuild/journal.ts");
vi.mock("../../../../live/state/ownership.ts");
vi.mock("../../../../live/state/queue-counts.ts");
vi.mock("../../../../live/state/snapshot.ts");

const buildSection = (ttl, name, rest = {}) =>
  buildTopology({
    defaultQueueType: "classic",
    queues: {
      audit: { settings: "policy", ttl, deadLetter: { queue: name } },
      [name]: { bindings: [{ exchange: "amq.direct", key: "k" }] },
    },
    ...rest,
  });
const plan = planChange(
  buildSection("1h", "old"),
  buildSection("2h", "jobs", { retired: { old: { moveTo: "jobs" } } }),
);
const [move] = plan.moves;
const steps = getApplySteps(plan);
const stepsUntilMove = steps.slice(0, steps.findIndex(({ action }) => action === "moveQueues") + 1);

/** Simulates a broker on which `startedSteps` have written and deleted their objects. */
function simulateBroker(startedSteps, { journals = [], jobsCounts = [] } = {}) {
  const objects = new Map(plan.live);
  putObject.mockImplementation(async (_, object) => void objects.set(getObjectId(object), object));
  deleteObject.mockImplementation(async (_, object) => void objects.delete(getObjectId(object)));
  for (const step of startedSteps)
    for (const object of step.objects)
      ({ write: putObject, delete: deleteObject })[step.action]?.({}, object);
  readSnapshot.mockImplementation(async () => ({ objects: [...objects.values()] }));
  readJournals.mockReturnValue(journals);
  readOwnershipRecords.mockReturnValue({ own: createClaims() });
  writeOwnershipRecord.mockClear();
  readQueueCounts.mockImplementation(
    async (_, queues) =>
      new Map(
        queues.map(({ name }) => [
          getQueueId(VHOST, name),
          { messages: jobsCounts.shift() ?? 0, consumers: 0 },
        ]),
      ),
  );
  return objects;
}

test("undoing restores every object and the ownership record", async () => {
  const objects = simulateBroker(stepsUntilMove);
  expect(objects).not.toEqual(plan.live);
  expect(await undoSteps({}, plan, stepsUntilMove, "test")).toBe(true);
  expect(objects).toEqual(plan.live);
  expect(writeOwnershipRecord.mock.calls).toEqual([[undefined, "test", plan.records.own]]);
});

test.each([
  ["a policy has switched", steps, {}],
  ["an operation is unfinished", stepsUntilMove, { journals: [{ vhost: VHOST }] }],
  ["a new queue has a message", stepsUntilMove, { jobsCounts: [1] }],
  [
    "the old queue is replaced",
    [...stepsUntilMove, { action: "write", objects: [{ ...move.from, type: "quorum" }] }],
    {},
  ],
  ["the old queue is unbound", [...stepsUntilMove, { action: "delete", objects: move.carry }], {}],
  ["the target is bound", [...stepsUntilMove, { action: "write", objects: move.bindings }], {}],
])("nothing is undone if %s", async (_, startedSteps, state) => {
  const objects = simulateBroker(startedSteps, state);
  const expected = new Map(objects);
  expect(await undoSteps({}, plan, startedSteps, "test")).toBe(false);
  expect(objects).toEqual(expected);
});

test("undoing stops before a new queue that has received a message meanwhile", async () => {
  const objects = simulateBroker(stepsUntilMove, { jobsCounts: [0, 1] });
  expect(await undoSteps({}, plan, stepsUntilMove, "test")).toBe(false);
  expect(objects.has(getObjectId(move.to))).toBe(true);
});

test("an override becomes an owned policy with the same effect, unless a journal may name it", async () => {
  const listNames = (objects) => [...objects.values()].map(({ name }) => name).join();
  const unfinished = simulateBroker(stepsUntilMove, { journals: [{ vhost: VHOST }] });
  await retainOverridePolicies({}, await readSnapshot(), "test");
  expect(listNames(unfinished)).toContain("warren.tmp.pin.");

  const objects = simulateBroker(stepsUntilMove);
  await retainOverridePolicies({}, await readSnapshot(), "test");
  expect(listNames(objects)).not.toContain("warren.tmp.");
  const policy = new PolicyIndex([...objects.values()], "4.3.6").getAppliedPolicy(
    objects.get(getQueueId(VHOST, "audit")),
  );
  expect(policy.definition).toMatchObject({ "message-ttl": 3_600_000, "dead-letter-routing-key": "old" });
  expect(writeOwnershipRecord.mock.calls[0][2].created).toContain(getObjectId(policy));
});
