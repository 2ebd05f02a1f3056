// Moves each queue `from` into another queue `to`, and replaces it with a forwarding queue. The diversion sends new
// messages directly to `to`.

import { buildForwardingQueue, buildForwardingRoute } from "../../../topology/expand/forwarding.ts";
import { getObjectId } from "../../../topology/model/identity.ts";
import { getRecoveryAction } from "../../../topology/plan/rebuild/phases.ts";
import type { RoutingIndex } from "../../../topology/plan/rebuild/routing-index.ts";
import { buildOutletExchange } from "../../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueMove, QueueRebuild } from "../../../topology/plan/rebuild/types.ts";
import type { ManagementClient } from "../../client/management.ts";
import { deduplicateBindings } from "../../state/bindings.ts";
import { createBindings } from "../bindings.ts";
import { deleteObjects, putObjects, type RebuildContext } from "../context.ts";
import {
  Copy,
  type CopyTarget,
  disableCapacityWait,
  openCapacityLimiters,
  requeueHeldMessages,
} from "../copy.ts";
import { withClientsDisconnected } from "../disconnect.ts";
import {
  insertInlets,
  moveBindingsToInlets,
  removeInlets,
  startDiversion,
  stopDiversion,
} from "../diversion.ts";
import { startDraining } from "../drain.ts";
import { advancePhase, type Journal, listOriginalBindings } from "../journal.ts";
import { Pause } from "../pause.ts";
import { declareNewQueues, deleteSettingsPolicies, swapQueues } from "../swap.ts";
import { bindOutlets } from "../temporary-objects.ts";
import type { Operation } from "./operation.ts";

type Context = RebuildContext<Journal<"move">>;

const buildSwap = ({ from, settingsPolicy }: QueueRebuild) => ({
  from,
  to: buildForwardingQueue(from),
  settingsPolicy,
  cancelsConsumers: true,
});

/** Idempotent. A forwarding queue that finds no route retries only after minutes, so this precedes its declaration. */
async function declareForwardingRoutes(api: ManagementClient, moves: QueueRebuild[]): Promise<void> {
  const routes = moves.map(({ from, to }) => buildForwardingRoute(from, to.name));
  await putObjects(
    api,
    routes.map(([exchange]) => exchange),
  );
  await createBindings(
    { api },
    routes.map(([, binding]) => binding),
  );
}

async function switchRouting(context: Context): Promise<void> {
  await moveBindingsToInlets(context);
  await startDiversion(context, context.journal.queues);
  await advancePhase(context.api, context.journal, "restoring");
}

async function moveInPauseMode(
  context: Context,
  targets: CopyTarget[],
  routing: RoutingIndex,
  pause: Pause,
): Promise<void> {
  const oldQueues = targets.map(({ from }) => from);
  const names = oldQueues.map(({ name }) => name);
  await pause.runPaused(() => pause.sealQueues(names.map((name) => [name, name])));
  await pause.waitForAcknowledgements(names);
  // Before the copy, so that a refusal leaves every message where it was, and outside the pause.
  await pause.waitUntilReadable(oldQueues, routing);
  context.execution.log("Moving the backlog");
  const copy = await Copy.toTargets(context, targets, "from");
  await copy.waitUntilNearlyDone();
  context.execution.log("Switching the routing");
  await pause.runPaused(async () => {
    disableCapacityWait(targets);
    await copy.waitUntilCaughtUp();
    await switchRouting(context);
    await pause.finishDraining(oldQueues, routing, copy);
    await pause.swapQueues(targets.map(buildSwap));
  });
}

async function moveInDisconnectMode(
  context: Context,
  targets: CopyTarget[],
  routing: RoutingIndex,
): Promise<void> {
  const oldQueues = targets.map(({ from }) => from);
  context.execution.log("Moving the backlog");
  const finishDraining = await startDraining(context, oldQueues, routing, () =>
    Copy.toTargets(context, targets, "from"),
  );
  context.execution.log("Disconnecting clients");
  await withClientsDisconnected(context, async (closeConnections) => {
    await switchRouting(context);
    await finishDraining(closeConnections, () => swapQueues(context.api, targets.map(buildSwap)));
  });
}

/** Deletes the temporary objects, and leaves the bindings on `to` or, for a rollback, on `from`. */
async function removeTemporaryRouting(context: Context, isRollback: boolean): Promise<void> {
  const { queues } = context.journal;
  context.execution.log("Cleaning up");
  if (isRollback) await stopDiversion(context, queues);
  await removeInlets(
    context,
    isRollback ? listOriginalBindings(queues) : queues.flatMap(({ targetBindings }) => targetBindings),
  );
  await deleteObjects(context.api, queues.map(buildOutletExchange));
}

export const moveOperation: Operation<"move", QueueMove> = {
  buildJournalBody: (moves) => ({
    kind: "move",
    queues: moves.map(({ bindings, carry, ...move }) => {
      const transferredBindings = carry.map((binding) => ({ ...binding, destination: move.to.name }));
      return {
        ...move,
        bindings: [],
        targetBindings: deduplicateBindings([...bindings, ...transferredBindings]),
      };
    }),
  }),

  async execute(context, routing) {
    const { queues, mode } = context.journal;
    const prepareRouting = async () => {
      await putObjects(context.api, queues.map(buildOutletExchange));
      await bindOutlets(context, queues);
      await declareForwardingRoutes(context.api, queues);
      await insertInlets(context, "outlet");
    };
    const targets = await openCapacityLimiters(context, queues);
    if (mode === "pause")
      await Pause.withAgent(context, prepareRouting, (pause) =>
        moveInPauseMode(context, targets, routing, pause),
      );
    else await prepareRouting().then(() => moveInDisconnectMode(context, targets, routing));
    await requeueHeldMessages(targets);
    await removeTemporaryRouting(context, false);
  },

  async redeclareObjects({ api }, journal, liveObjects) {
    if (getRecoveryAction(journal) === "roll-back") return;
    const missing = journal.queues.filter(({ from }) => !liveObjects.has(getObjectId(from)));
    await deleteSettingsPolicies(api, missing);
    await declareForwardingRoutes(api, missing);
    await declareNewQueues(
      api,
      missing.map(({ from }) => buildForwardingQueue(from)),
    );
  },

  recover: (context, { action }) => removeTemporaryRouting(context, action === "roll-back"),
};
