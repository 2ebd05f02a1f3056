// Leaves the broker in an ordinary state when an update stops before its end.
import { getObjectId, indexById } from "../../topology/model/identity.ts";
import { type BrokerObject, filterByKind } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import type { ApplyStep } from "../../topology/plan/apply-steps.ts";
import { diffObjects } from "../../topology/plan/diff.ts";
import { findOverridePolicies, toRetainedPolicy } from "../../topology/plan/override-policies.ts";
import { getTakenOverRecords } from "../../topology/plan/ownership-updates.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { isInUse } from "../../topology/safety/contents.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import type { Session } from "../client/session.ts";
import { readJournals } from "../rebuild/journal.ts";
import { readOwnershipRecords, writeOwnershipRecord } from "../state/ownership.ts";
import { readQueueCounts } from "../state/queue-counts.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { forEachObject, waitForPolicies, writeObject } from "./write.ts";

/**
 * Replaces the override policies of `owner` with generated ones, so that each queue keeps its settings. Skips a vhost
 * with an unfinished operation, whose journal names its overrides.
 */
export async function retainOverridePolicies(
  { api }: Session,
  snapshot: Snapshot,
  owner: string,
): Promise<void> {
  const allOverrides = findOverridePolicies(owner, snapshot.objects);
  if (allOverrides.length === 0) return;
  const unfinishedVhosts = new Set(readJournals(snapshot).map(({ vhost }) => vhost));
  const overrides = allOverrides.filter(({ vhost }) => !unfinishedVhosts.has(vhost));
  const policies = overrides.map((override) => toRetainedPolicy(owner, override));
  const { own } = readOwnershipRecords(snapshot, owner);
  await writeOwnershipRecord(api, owner, {
    ...own,
    created: own.created.union(new Set(policies.map(getObjectId))),
  });
  await forEachObject(policies, (policy) => putObject(api, policy));
  await forEachObject(overrides, (override) => deleteObject(api, override));
}

/** Whether `steps` have given an existing queue or exchange its new behaviour, which messages may depend on by now. */
function hasSwitched(plan: Plan, steps: ApplyStep[], current: Map<string, BrokerObject>): boolean {
  const queueOverrides = new Set<BrokerObject>(plan.overrides.untilPoliciesWritten);
  const switchesPolicy = ({ action, objects }: ApplyStep) =>
    (action === "write" || action === "delete") &&
    objects.some(
      (object) => object.kind === "operatorPolicy" || (action === "delete" && queueOverrides.has(object)),
    );
  const isReplaced = ({ from }: { from: BrokerObject }) => {
    const object = current.get(getObjectId(from));
    return !object || diffObjects(from, object).length > 0;
  };
  // A move that fails after it has switched its routing leaves the old queue unbound.
  const hasMovedBindings = ({ bindings, carry }: Plan["moves"][number]) =>
    bindings.some((binding) => current.has(getObjectId(binding))) ||
    carry.some((binding) => !current.has(getObjectId(binding)));
  return (
    steps.some(switchesPolicy) ||
    [...plan.exchanges, ...plan.rebuilds, ...plan.moves].some(isReplaced) ||
    plan.moves.some(hasMovedBindings)
  );
}

async function areUnused(session: Session, objects: BrokerObject[]): Promise<boolean> {
  const queues = filterByKind(objects, "queue");
  const vhosts = filterByKind(objects, "vhost").map(({ name }) => name);
  const queueIds = new Set(queues.map(getObjectId));
  const countsById = await readQueueCounts(session, queues, vhosts);
  return !countsById
    .entries()
    .some(([id, counts]) => isInUse(counts) && (queueIds.has(id) || vhosts.includes(JSON.parse(id)[1])));
}

/**
 * Undoes `steps`, which `plan` has started, in reverse order. Returns false, and stops, if an object has switched, an
 * operation is unfinished, or a new queue is in use.
 */
export async function undoSteps(
  session: Session,
  plan: Plan,
  steps: ApplyStep[],
  owner: string,
): Promise<boolean> {
  const { api } = session;
  const snapshot = await readSnapshot(api);
  const current = indexById(snapshot.objects);
  if (readJournals(snapshot).length > 0 || hasSwitched(plan, steps, current)) return false;
  const getOriginal = (object: BrokerObject) => plan.live.get(getObjectId(object));
  const isCreated = (object: BrokerObject) => !getOriginal(object) && current.has(getObjectId(object));
  if (!(await areUnused(session, plan.diff.create.filter(isCreated)))) return false;

  for (const step of steps.toReversed()) {
    if (step.action === "delete") await forEachObject(step.objects, (object) => putObject(api, object));
    if (step.action === "awaitPolicies") await waitForPolicies(session, step.objects);
    if (step.action !== "write") continue;
    // The bindings of these objects are gone by now, and a message may have arrived before that.
    if (!(await areUnused(session, step.objects.filter(isCreated)))) return false;
    await forEachObject(step.objects, async (object) => {
      const original = getOriginal(object);
      await (original ? writeObject(api, original, object) : deleteObject(api, object));
    });
  }
  const { own, others } = plan.records;
  for (const [otherOwner] of getTakenOverRecords(plan))
    await writeOwnershipRecord(api, otherOwner, others.get(otherOwner) as typeof own);
  await writeOwnershipRecord(api, owner, own);
  return true;
}
