import { setTimeout as sleep } from "node:timers/promises";
import {
  formatObjectLabel,
  getDestinationId,
  getObjectId,
  indexById,
} from "../../topology/model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  filterByKind,
  type Queue,
  type User,
  type Vhost,
} from "../../topology/model/objects.ts";
import { type ApplyStep, getApplySteps, getTightenedVhosts } from "../../topology/plan/apply-steps.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { canVanish } from "../../topology/plan/verification.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { ApiError, encodePath, ignoreNotFound, type ManagementClient } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import type { Session } from "../client/session.ts";
import { moveQueues, rebuildQueues, replaceExchanges } from "../rebuild/index.ts";
import { flushQuorumRegistry } from "../rebuild/swap.ts";
import { readReadyCounts } from "../state/queue-counts.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { withQueueLimitsLifted } from "../state/vhost-limits.ts";
import { createPresenceBindings } from "./presence-bindings.ts";

/** Runs `action` on `objects` concurrently. An API error is rethrown with the object's label. */
export async function forEachObject<Object extends BrokerObject>(
  objects: Iterable<Object>,
  action: (object: Object) => Promise<void>,
  signal?: AbortSignal,
): Promise<void> {
  const runAction = (object: Object) =>
    action(object).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      // The broker's reason for refusing a parameter can quote its URI.
      throw new UserError(
        `${formatObjectLabel(object)}: ${error.message.replace(/(\w:\/\/)[^\s/]*@/g, "$1***@")}`,
      );
    });
  await mapConcurrently(objects, runAction, signal);
}

async function putLimits(
  api: ManagementClient,
  object: Vhost | User,
  existing: Vhost | User | undefined,
): Promise<void> {
  for (const name of Object.keys({ ...existing?.limits, ...object.limits })) {
    const path = encodePath`${object.kind}-limits/${object.name}/${name}`;
    const value = object.limits?.[name];
    if (value === undefined) await api.delete(path);
    else if (value !== existing?.limits?.[name]) await api.put(path, { value });
  }
}

/** Whether the destination of `binding` is a queue that the broker has deleted because it was unused. */
async function hasDestinationVanished(api: ManagementClient, binding: Binding, plan: Plan): Promise<boolean> {
  const { objects, version } = await readSnapshot(api);
  const knownObjects = new Map([...plan.live, ...indexById(plan.desired)]);
  return (
    !indexById(objects).has(getDestinationId(binding)) &&
    canVanish(binding, knownObjects, new PolicyIndex(objects, version))
  );
}

/** `existing` is the state whose limits the broker has. */
export async function writeObject(
  api: ManagementClient,
  object: BrokerObject,
  existing?: BrokerObject,
): Promise<void> {
  await putObject(api, object);
  if (object.kind === "vhost" || object.kind === "user")
    await putLimits(api, object, existing as Vhost | User | undefined);
}

function writePlannedObject(api: ManagementClient, object: BrokerObject, plan: Plan): Promise<void> {
  return writeObject(api, object, plan.live.get(getObjectId(object))).catch(async (error) => {
    if (object.kind !== "binding") throw error;
    ignoreNotFound(error);
    if (!(await hasDestinationVanished(api, object, plan))) throw error;
  });
}

/** Writes the vhost limits that `plan` lowers. */
export function lowerVhostLimits({ api }: Session, plan: Plan): Promise<void> {
  return forEachObject(getTightenedVhosts(plan), (vhost) =>
    putLimits(api, vhost, plan.live.get(getObjectId(vhost)) as Vhost),
  );
}

/** A queue is notified of a policy change asynchronously, and then reads whichever policy is current. */
const POLICY_PROPAGATION_MS = 250;

export async function waitForPolicies(session: Session, queues: Queue[]): Promise<void> {
  await sleep(POLICY_PROPAGATION_MS);
  // A queue that responds to a count request has processed its earlier notifications.
  await mapConcurrently(
    Map.groupBy(queues, ({ vhost }) => vhost),
    ([vhost, vhostQueues]) =>
      readReadyCounts(
        session,
        vhost,
        vhostQueues.map(({ name }) => name),
      ),
  );
}

/** Performs one step. Returning the promise from every case makes the compiler report a missing one. */
function runStep(session: Session, plan: Plan, step: ApplyStep, context: ExecutionContext): Promise<unknown> {
  const { api } = session;
  switch (step.action) {
    case "write":
      return withQueueLimitsLifted(api, filterByKind(step.objects, "queue"), () =>
        forEachObject(step.objects, (object) => writePlannedObject(api, object, plan), context.signal),
      );
    case "delete":
      return forEachObject(step.objects, (object) => deleteObject(api, object), context.signal);
    case "awaitPolicies":
      return waitForPolicies(session, step.objects);
    case "flushQuorumRegistry":
      return flushQuorumRegistry(api, step.objects);
    case "createPresenceBindings":
      return createPresenceBindings(session, step.objects);
    case "replaceExchanges":
      return replaceExchanges(session, step.objects, context);
    case "rebuildQueues":
      return rebuildQueues(session, step.objects, context);
    case "moveQueues":
      return moveQueues(session, step.objects, context);
  }
}

/** Applies everything in `plan` except the final removals. Appends each step to `startedSteps` before it runs. */
export async function writeChanges(
  session: Session,
  plan: Plan,
  context: ExecutionContext,
  startedSteps: ApplyStep[],
): Promise<void> {
  for (const step of getApplySteps(plan)) {
    startedSteps.push(step);
    await runStep(session, plan, step, context);
  }
}
