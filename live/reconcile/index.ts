// Reconciliation: observe the broker, plan, apply the plan, and verify the result.

import { getObjectId } from "../../topology/model/identity.ts";
import { filterByKind } from "../../topology/model/objects.ts";
import type { ApplyStep } from "../../topology/plan/apply-steps.ts";
import type { DesiredState } from "../../topology/plan/desired-state.ts";
import { findOverridePolicies } from "../../topology/plan/override-policies.ts";
import {
  getFinalRecord,
  getInterimRecord,
  getTakenOverRecords,
} from "../../topology/plan/ownership-updates.ts";
import { hasChanges, type Plan } from "../../topology/plan/plan.ts";
import type { Observation, PlanOptions } from "../../topology/plan/planner.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { assertObjectsApplied, canVanish } from "../../topology/plan/verification.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import { Refusal } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { putObject } from "../client/objects.ts";
import type { Session } from "../client/session.ts";
import { assertPlanApplicable, type RecoveryFailure, recoverOperations } from "../rebuild/index.ts";
import { deleteUnreferencedChunks } from "../state/global-parameters.ts";
import { withLock } from "../state/lock.ts";
import { writeOwnershipRecord } from "../state/ownership.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { retainOverridePolicies, undoSteps } from "./cleanup.ts";
import { createPlan, observeBroker } from "./observe.ts";
import { readBrokerInfo } from "./permissions.ts";
import { removeDroppedObjects, restoreBindings, waitForRemovalCounts } from "./remove.ts";
import { forEachObject, lowerVhostLimits, writeChanges } from "./write.ts";

export interface ReconcileOptions extends PlanOptions {
  /** Stops before the removals, which a later run performs. */
  keepDropped?: boolean;
  /** Recorded on success. */
  token?: string;
}

/** Returns the plan that `reconcileTopology` would apply. Changes nothing. */
export async function previewTopology(
  session: Session,
  desiredState: DesiredState,
  options: PlanOptions = {},
): Promise<Plan> {
  return createPlan(session, await observeBroker(session, desiredState.owner), desiredState, options);
}

/** Recovers what an interrupted run left, independently of the desired state, and returns the resulting observation. */
async function recoverInterruptedRun(
  session: Session,
  owner: string,
  context: ExecutionContext,
): Promise<{ observation: Observation; failures: RecoveryFailure[] }> {
  const observation = await observeBroker(session, owner);
  const { snapshot, records, unfinishedOperations } = observation;
  const { removedBindings } = records.own;
  await deleteUnreferencedChunks(session.api, snapshot);
  const hasOverrides = findOverridePolicies(owner, snapshot.objects).length > 0;
  if (unfinishedOperations.length === 0 && !removedBindings && !hasOverrides)
    return { observation, failures: [] };
  const failures = await recoverOperations(session, snapshot, context);
  if (removedBindings) {
    await restoreBindings(session, removedBindings);
    await writeOwnershipRecord(session.api, owner, { ...records.own, removedBindings: undefined });
  }
  await retainOverridePolicies(session, await readSnapshot(session.api), owner);
  return { observation: await observeBroker(session, owner), failures };
}

async function recordClaims({ api }: Session, plan: Plan, owner: string): Promise<void> {
  await writeOwnershipRecord(api, owner, getInterimRecord(plan));
  for (const [otherOwner, record] of getTakenOverRecords(plan))
    await writeOwnershipRecord(api, otherOwner, record);
}

/** Reads the broker again, because it accepts some writes that it then ignores or alters. */
async function verifyPlanApplied({ api }: Session, { desired, grants }: Plan): Promise<void> {
  const snapshot = await readSnapshot(api);
  await deleteUnreferencedChunks(api, snapshot);
  assertObjectsApplied([...desired, ...grants], snapshot.objects, snapshot.version);
}

/** Returns a plan that is safe to apply, or throws a Refusal before the update has changed anything. */
async function decidePlan(
  session: Session,
  desiredState: DesiredState,
  context: ExecutionContext,
  options: PlanOptions,
): Promise<Plan> {
  const { observation, failures } = await recoverInterruptedRun(session, desiredState.owner, context);
  let plan = await createPlan(session, observation, desiredState, options);
  assertNoPlanErrors(plan.errors);
  if (await waitForRemovalCounts(session, plan, context)) {
    plan = await previewTopology(session, desiredState, options);
    assertNoPlanErrors(plan.errors);
  }
  await assertPlanApplicable(session, plan, failures);
  return plan;
}

/** Applies `plan`, and returns it with the removals that were made. After a Refusal, undoes what it safely can. */
async function applyPlan(
  session: Session,
  plan: Plan,
  owner: string,
  context: ExecutionContext,
  { keepDropped, token }: ReconcileOptions,
): Promise<Plan> {
  const { api } = session;
  const retainOverrides = async () => retainOverridePolicies(session, await readSnapshot(api), owner);
  const startedSteps: ApplyStep[] = [];
  let finalPlan = plan;
  try {
    await forEachObject(plan.grants, (grant) => putObject(api, grant));
    await recordClaims(session, plan, owner);
    await writeChanges(session, plan, context, startedSteps);
    if (!keepDropped) {
      finalPlan = await removeDroppedObjects(session, plan, owner, context);
      await lowerVhostLimits(session, plan);
      await writeOwnershipRecord(api, owner, getFinalRecord(finalPlan, token));
    }
  } catch (error) {
    // If the cleanup fails too, the next run repeats it, and the first error is the one to report.
    const isUndone =
      error instanceof Refusal && (await undoSteps(session, plan, startedSteps, owner).catch(() => false));
    if (isUndone) throw error;
    await retainOverrides().catch(() => {});
    context.log(
      "The update stopped part-way. Its completed changes stay, and the next update continues from them.",
    );
    throw error;
  }
  if (plan.overrides.untilRemoved.length > 0) await retainOverrides();
  return finalPlan;
}

/**
 * Whether `error` may be due to the broker's deletion of an unused queue. The recovery of a rebuild or a move declares
 * a missing queue again, so there the queue's existence proves nothing.
 */
async function mayQueueHaveVanished({ api }: Session, plan: Plan, error: unknown): Promise<boolean> {
  const { objects, version } = await readSnapshot(api);
  const liveObjects = [...plan.live.values()];
  const policies = new PolicyIndex(liveObjects, version);
  const replacedQueues =
    error instanceof Refusal ? [] : [...plan.rebuilds, ...plan.moves].map(({ from }) => from);
  const accountedIds = new Set([...objects, ...plan.removals.remove].map(getObjectId));
  const missingQueues = filterByKind(liveObjects, "queue").filter(
    (queue) => !accountedIds.has(getObjectId(queue)),
  );
  return [...replacedQueues, ...missingQueues].some((queue) => canVanish(queue, plan.live, policies));
}

/** Brings the broker to `desiredState` and returns the applied plan. A plan with errors is refused before any change. */
export async function reconcileTopology(
  session: Session,
  desiredState: DesiredState,
  context: ExecutionContext,
  options: ReconcileOptions = {},
): Promise<Plan> {
  const { owner } = desiredState;
  async function applyAndVerify(plan: Plan): Promise<Plan> {
    if (!hasChanges(plan)) {
      if (!options.keepDropped)
        await writeOwnershipRecord(session.api, owner, getFinalRecord(plan, options.token));
      return plan;
    }
    const finalPlan = await applyPlan(session, plan, owner, context, options);
    if (!options.keepDropped && !options.destroy) await verifyPlanApplied(session, finalPlan);
    return finalPlan;
  }
  // Reports wrong credentials or a missing administrator tag before the lock fails on them.
  await readBrokerInfo(session);
  return withLock(
    session,
    async () => {
      const plan = await decidePlan(session, desiredState, context, options);
      return applyAndVerify(plan).catch(async (error) => {
        if (context.signal.aborted || !(await mayQueueHaveVanished(session, plan, error).catch(() => false)))
          throw error;
        context.log("A queue may have expired during the update. Planning again");
        await applyAndVerify(await decidePlan(session, desiredState, context, options));
        return plan;
      });
    },
    { context, owner },
  );
}
