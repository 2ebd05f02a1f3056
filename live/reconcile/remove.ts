import { setTimeout as sleep } from "node:timers/promises";
import { isForwardingQueue } from "../../topology/expand/forwarding.ts";
import {
  formatObjectLabel,
  getDestinationId,
  getObjectId,
  getQueueId,
  indexById,
} from "../../topology/model/identity.ts";
import { type Binding, filterByKind, type Queue } from "../../topology/model/objects.ts";
import { getRemovalBatches } from "../../topology/plan/apply-steps.ts";
import type { QueueCounts } from "../../topology/plan/changes.ts";
import { buildDeadLetterGraph, findReachableNodes } from "../../topology/plan/dead-letter-graph.ts";
import { getInterimRecord } from "../../topology/plan/ownership-updates.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { canDelayMessages } from "../../topology/plan/rebuild/delayed-messages.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { getGuardedRemovals, isWaitQueue, retainDrainingQueues } from "../../topology/plan/removals.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import { usesAtLeastOnce } from "../../topology/rabbitmq/queue-limits.ts";
import { isInUse } from "../../topology/safety/contents.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { ApiError, encodePath, ignoreNotFound } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import type { Session } from "../client/session.ts";
import { writeOwnershipRecord } from "../state/ownership.ts";
import { readQueueCounts } from "../state/queue-counts.ts";
import { COUNT_LAG_MS } from "../state/queue-totals.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { forEachObject } from "./write.ts";

/** The time that a message routed by a deleted binding takes to arrive, on any node. */
const UNBIND_PROPAGATION_MS = 100;

/** Skips a binding whose source or destination no longer exists. */
export async function restoreBindings({ api }: Session, bindings: Binding[]): Promise<void> {
  await forEachObject(bindings, (binding) => putObject(api, binding).catch(ignoreNotFound));
}

async function waitForCountLag({ log, signal }: ExecutionContext): Promise<void> {
  log(`Waiting ${COUNT_LAG_MS / 1000} s for the counts of the queues to be removed`);
  await sleep(COUNT_LAG_MS, undefined, { signal }).catch(() => signal.throwIfAborted());
}

/** Returns a lookup of how many messages clients have published to each of `queues`, or 0 without statistics. */
async function readPublishCounts({ api }: Session, queues: Queue[]): Promise<(queue: Queue) => number> {
  const entries = await mapConcurrently(new Set(queues.map(({ vhost }) => vhost)), async (vhost) => {
    const listed = await api.find<{ name: string; message_stats?: { publish?: number } }[]>(
      encodePath`queues/${vhost}?columns=name,message_stats.publish`,
    );
    return (listed ?? []).map(
      ({ name, message_stats }) => [getQueueId(vhost, name), message_stats?.publish] as const,
    );
  });
  const countsById = new Map(entries.flat());
  return (queue) => countsById.get(getObjectId(queue)) ?? 0;
}

/**
 * Observes the queues to be removed, with everything still bound, until their counts include all that they held at
 * planning. A classic queue's count is current, so it is observed only if it has had publishers. Returns whether it
 * waited, and the plan must therefore be made again. A forwarding queue is always empty, so this throws a PlanRefusal
 * if a client publishes to one meanwhile.
 */
export async function waitForRemovalCounts(
  session: Session,
  { removals }: Plan,
  context: ExecutionContext,
): Promise<boolean> {
  const queues = getGuardedRemovals(removals).queues.filter(
    (queue) => !isWaitQueue(queue) && !removals.approved.has(getObjectId(queue)),
  );
  const getCountBefore = await readPublishCounts(session, queues);
  if (queues.every((queue) => queue.type === "classic" && getCountBefore(queue) === 0)) return false;
  await waitForCountLag(context);
  const forwardingQueues = queues.filter(isForwardingQueue);
  const getCountAfter = await readPublishCounts(session, forwardingQueues);
  assertNoPlanErrors(
    forwardingQueues
      .filter((queue) => getCountAfter(queue) > getCountBefore(queue))
      .map((object) => ({
        object,
        reason: "clients still publish to this name, and their messages would no longer be forwarded",
        fix: "Keep its `retired` entry until they use the new name, or change the entry to `discard`.",
      })),
  );
  return true;
}

/** Returns `plan` without the removal of the queues that are in use, their vhosts, settings and dead-letter routes. */
function retainUsedQueues(plan: Plan, countsById: Map<string, QueueCounts>, policies: PolicyIndex): Plan {
  const { remove, draining } = plan.removals;
  const removals = { ...plan.removals, draining: [...draining], approved: new Set(remove.map(getObjectId)) };
  retainDrainingQueues(removals, countsById, policies);
  const needsOverrides = filterByKind(removals.draining, "queue").some((queue) => !isWaitQueue(queue));
  return {
    ...plan,
    removals,
    overrides: needsOverrides ? { ...plan.overrides, untilRemoved: [] } : plan.overrides,
  };
}

/**
 * Unbinds the queues to be removed and counts them again. Returns a plan that retains those that have been used
 * since the update began, which is too late for a refusal.
 */
async function isolateRemovedQueues(
  session: Session,
  plan: Plan,
  owner: string,
  context: ExecutionContext,
): Promise<Plan> {
  const { api } = session;
  const { queues, vhosts } = getGuardedRemovals(plan.removals);
  if (queues.length + vhosts.length === 0) return plan;

  const { objects, version } = await readSnapshot(api);
  const policies = new PolicyIndex(objects, version);
  const queueIds = new Set(queues.map(getObjectId));
  const removedBindings = filterByKind(objects, "binding").filter((binding) =>
    queueIds.has(getDestinationId(binding)),
  );
  const routeIds = findReachableNodes(queueIds, buildDeadLetterGraph(indexById(objects), policies));
  const { entry = [], route = [] } = Object.groupBy(removedBindings, (binding) =>
    routeIds.has(getObjectId(binding)) ? "route" : "entry",
  );
  // Only the lagging total includes a stream's messages, delayed messages and held dead letters.
  const needsTotals = queues.some((queue) => {
    const settings = policies.getSettings(queue);
    return queue.type === "stream" || usesAtLeastOnce(settings) || canDelayMessages(queue, settings, version);
  });

  let finalPlan = plan;
  const deletedBindings: Binding[] = [];
  /** Deletes `bindings`, except those that retained queues need, and retains the queues that are then in use. */
  async function unbindAndCount(bindings: Binding[], waitsForTotals: boolean): Promise<void> {
    const retainedIds = new Set(finalPlan.removals.draining.map(getObjectId));
    const unneeded = bindings.filter((binding) => !retainedIds.has(getObjectId(binding)));
    deletedBindings.push(...unneeded);
    await forEachObject(unneeded, (binding) => deleteObject(api, binding), context.signal);
    await (waitsForTotals ? waitForCountLag(context) : sleep(UNBIND_PROPAGATION_MS));
    const countsById = await readQueueCounts(session, queues, vhosts, waitsForTotals);
    if (countsById.values().some(isInUse)) finalPlan = retainUsedQueues(finalPlan, countsById, policies);
  }
  const record = getInterimRecord(plan);
  await writeOwnershipRecord(api, owner, { ...record, removedBindings });
  try {
    // The dead-letter routes between these queues stay until the queues are known to be empty.
    await unbindAndCount(entry, needsTotals);
    if (route.length > 0) await unbindAndCount(route, false);
  } catch (error) {
    await restoreBindings(session, removedBindings);
    await writeOwnershipRecord(api, owner, record);
    throw error;
  }
  const removedIds = new Set(finalPlan.removals.remove.map(getObjectId));
  await restoreBindings(
    session,
    deletedBindings.filter(
      (binding) => !removedIds.has(getObjectId(binding)) && !removedIds.has(getDestinationId(binding)),
    ),
  );
  for (const queue of queues.filter((queue) => !removedIds.has(getObjectId(queue))))
    context.log(
      `Kept the ${formatObjectLabel(queue)}: it, or a queue that dead-letters to it, was used during the update. An update removes it once it is unused.`,
    );
  return finalPlan;
}

/** The only function that permanently deletes a topology's queues, exchanges and vhosts. Returns the plan that it applied. */
export async function removeDroppedObjects(
  session: Session,
  plan: Plan,
  owner: string,
  context: ExecutionContext,
): Promise<Plan> {
  const finalPlan = await isolateRemovedQueues(session, plan, owner, context);
  const { vhostQueues, batches } = getRemovalBatches(finalPlan);
  // The broker would delete a vhost's queues sequentially. Any that it refuses to delete here is deleted with the vhost.
  await forEachObject(vhostQueues, (queue) =>
    deleteObject(session.api, queue).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
    }),
  );
  for (const batch of batches) await forEachObject(batch, (object) => deleteObject(session.api, object));
  return finalPlan;
}
