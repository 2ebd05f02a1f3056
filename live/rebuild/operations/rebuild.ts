// Rebuilds queues under their own names: diverts new messages to the hold, copies the backlog to the stash, swaps
// each queue while it is empty, and copies the messages back.
import { setTimeout as sleep } from "node:timers/promises";
import { formatObjectLabel, getObjectId, indexById } from "../../../topology/model/identity.ts";
import type { Queue } from "../../../topology/model/objects.ts";
import { canDelayMessages } from "../../../topology/plan/rebuild/delayed-messages.ts";
import { getRecoveryAction } from "../../../topology/plan/rebuild/phases.ts";
import { findExactOverflows, findLockedPolicyRefusal } from "../../../topology/plan/rebuild/refusals.ts";
import { RoutingIndex } from "../../../topology/plan/rebuild/routing-index.ts";
import { getTemporaryNames, selectHoldType } from "../../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueRebuild } from "../../../topology/plan/rebuild/types.ts";
import { assertNoPlanErrors } from "../../../topology/plan/refusals.ts";
import { mapConcurrently } from "../../../util/concurrency.ts";
import { Refusal } from "../../../util/errors.ts";
import { waitUntil } from "../../../util/polling.ts";
import { openChannel } from "../../amqp/connection-pair.ts";
import type { Mover } from "../../amqp/mover.ts";
import type { ManagementClient } from "../../client/management.ts";
import { readReadyCounts } from "../../state/queue-counts.ts";
import { COUNT_LAG_MS, readQueueTotals } from "../../state/queue-totals.ts";
import { readSnapshot } from "../../state/snapshot.ts";
import { createBindings } from "../bindings.ts";
import { deleteObjects, type RebuildContext } from "../context.ts";
import { Copy, disableCapacityWait, requeueHeldMessages } from "../copy.ts";
import { withClientsDisconnected } from "../disconnect.ts";
import {
  insertInlets,
  moveBindingsToInlets,
  recordDirectBindings,
  removeInlets,
  startDiversion,
  stopDiversion,
} from "../diversion.ts";
import { startDraining } from "../drain.ts";
import { areDrained, areTotalsZero } from "../emptiness.ts";
import { advancePhase, type Journal, listOriginalBindings } from "../journal.ts";
import { releaseHolds } from "../open-transactions.ts";
import { Pause } from "../pause.ts";
import { removeTemporaryObjects, restoreHold, restoreStash } from "../restore.ts";
import { declareNewOrOldQueues, deleteSettingsPolicies, swapQueues } from "../swap.ts";
import { declareTemporaryObjects, deleteTemporaryObjects } from "../temporary-objects.ts";
import { isUnchanged, type Operation } from "./operation.ts";

type Context = RebuildContext<Journal<"rebuild">>;

/** Repeats the plan's safety analysis with the exact counts of `stashCopy`. */
function assertBacklogsFit(rebuilds: QueueRebuild[], stashCopy: Copy, routing: RoutingIndex): void {
  const countedRebuilds = rebuilds.map((rebuild, index) => ({
    ...rebuild,
    backlog: (stashCopy.movers[index] as Mover).moved,
  }));
  assertNoPlanErrors(findExactOverflows(countedRebuilds, routing));
}

/** The preview does not check a queue that it expects to be unused, and that queue may have received a message since. */
function assertTemporaryQueuesUnrestricted({ journal, features }: Context, routing: RoutingIndex): void {
  if (!features.operatorPoliciesLocked) return;
  for (const entry of journal.queues) {
    const refusal = findLockedPolicyRefusal(entry, routing);
    if (refusal)
      throw new Refusal(`Cannot rebuild ${formatObjectLabel(entry.from)}: ${refusal.reason}. ${refusal.fix}`);
  }
}

/** Pauses clients three times. Between the pauses publishers fill the hold, so no pause grows with the backlog. */
async function rebuildInPauseMode(context: Context, routing: RoutingIndex, pause: Pause): Promise<void> {
  const { api, journal, execution } = context;
  const { queues } = journal;
  const oldQueues = queues.map(({ from }) => from);
  const names = oldQueues.map(({ name }) => name);
  execution.log("Diverting new messages");
  await pause.runPaused(async () => {
    await pause.sealQueues(oldQueues.map((queue) => [queue.name, getTemporaryNames(queue).hold]));
    await moveBindingsToInlets(context);
    await startDiversion(context, queues);
  });
  await pause.waitForAcknowledgements(names);

  execution.log("Stashing the backlog");
  const stashCopy = await Copy.toStash(context, queues);
  await stashCopy.waitUntilNearlyDone();
  await pause.waitUntilReadable(oldQueues, routing);

  execution.log("Replacing the queue");
  await pause.runPaused(async () => {
    await pause.finishDraining(oldQueues, routing, stashCopy);
    assertBacklogsFit(queues, stashCopy, routing);
    await pause.swapQueues(queues);
  });
  await advancePhase(api, journal, "restoring");

  const targets = await restoreStash(context, queues);
  const holdCopy = await Copy.toTargets(context, targets, "hold");
  await holdCopy.waitUntilNearlyDone();
  execution.log("Restoring the routing");
  await pause.runPaused(async () => {
    disableCapacityWait(targets);
    await holdCopy.waitUntilCaughtUp();
    await stopDiversion(context, queues);
    await pause.unsealQueues();
  });
  await holdCopy.finish();
  await requeueHeldMessages(targets);
}

/** Keeps clients out until the backlog is restored, because nothing else keeps the default exchange's messages behind it. */
async function rebuildInDisconnectMode(context: Context, routing: RoutingIndex): Promise<void> {
  const { api, journal, execution } = context;
  const { queues } = journal;
  execution.log("Stashing the backlog");
  const finishDraining = await startDraining(
    context,
    queues.map(({ from }) => from),
    routing,
    () => Copy.toStash(context, queues),
  );
  execution.log("Disconnecting clients");
  await withClientsDisconnected(context, async (closeConnections) => {
    await moveBindingsToInlets(context);
    await startDiversion(context, queues);
    await finishDraining(closeConnections, async (stashCopy) => {
      assertBacklogsFit(queues, stashCopy, routing);
      execution.log("Replacing the queue");
      await swapQueues(api, queues);
      // Before dead letters can enter the new queue, since recovery may redeclare it in the previous phase.
      await advancePhase(api, journal, "restoring");
    });
    await restoreHold(context, await restoreStash(context, queues));
  });
}

/** Swaps empty queues with no copy. Returns false, with nothing changed, if one is not empty. */
function rebuildInUnusedMode(context: Context, routing: RoutingIndex): Promise<boolean> {
  const { api, journal, execution } = context;
  const oldQueues = journal.queues.map(({ from }) => from);
  const delayingQueues = oldQueues.filter((queue) =>
    canDelayMessages(queue, routing.getSettings(queue), routing.version),
  );
  return withClientsDisconnected(context, async (closeConnections) => {
    await recordDirectBindings(context);
    await closeConnections();
    const idleSince = Date.now();
    const hasNoDelayedMessages = () => areTotalsZero(context, delayingQueues, idleSince);
    if (!(await areDrained(context, oldQueues))) return false;
    if (!(await waitUntil(hasNoDelayedMessages, { timeoutMs: COUNT_LAG_MS + 500, signal: execution.signal })))
      return false;
    await advancePhase(api, journal, "parking");
    await swapQueues(api, journal.queues);
    await createBindings(context, listOriginalBindings(journal.queues));
    return true;
  });
}

/** A crash can corrupt a quorum queue that was just declared. Returns those of `newQueues` that are empty and so can be redeclared. */
async function findEmptyQuorumQueues(
  api: ManagementClient,
  vhost: string,
  newQueues: Queue[],
): Promise<Queue[]> {
  const quorumQueues = newQueues.filter(({ type }) => type === "quorum");
  if (quorumQueues.length === 0) return [];
  await sleep(COUNT_LAG_MS);
  const totals = await readQueueTotals(api, vhost);
  return quorumQueues.filter((queue) => !totals.get(getObjectId(queue))?.messages);
}

/** Where the stash has the head of a backlog, copies the rest there too, so that it returns in order. */
async function stashRemainder(context: Context, rebuilds: QueueRebuild[]): Promise<void> {
  const channel = await openChannel(context.connections.reading);
  const selections = await mapConcurrently(rebuilds, async (rebuild) => {
    const { messageCount: stashedCount } = await channel.checkQueue(getTemporaryNames(rebuild.from).stash);
    const { consumerCount } = await channel.checkQueue(rebuild.from.name);
    return stashedCount > 0 && consumerCount === 0 ? [rebuild] : [];
  });
  const partlyStashed = selections.flat();
  await startDiversion(context, partlyStashed);
  const copy = await Copy.toStash(context, partlyStashed);
  // A message that cannot be copied may have caused the interruption. It must not keep the others from returning.
  await copy
    .waitUntilNearlyDone()
    .then(() => copy.finish())
    .catch(() => copy.abort());
}

/** `execute` returns false if a queue in Unused mode was not empty, and was left unchanged. */
export const rebuildOperation: Operation<"rebuild", QueueRebuild, boolean> = {
  buildJournalBody: (rebuilds, { version }) => ({
    kind: "rebuild",
    queues: rebuilds.map((rebuild) => ({
      ...rebuild,
      bindings: [],
      holdType: selectHoldType(rebuild.to, version),
    })),
  }),

  async execute(context, routing) {
    const { api, journal } = context;
    if (journal.mode === "unused") return rebuildInUnusedMode(context, routing);
    assertTemporaryQueuesUnrestricted(context, routing);
    const prepareRouting = async () => {
      await declareTemporaryObjects(context);
      await insertInlets(context, "hold");
      await advancePhase(api, journal, "parking");
    };
    if (journal.mode === "pause")
      await Pause.withAgent(context, prepareRouting, (pause) => rebuildInPauseMode(context, routing, pause));
    else await prepareRouting().then(() => rebuildInDisconnectMode(context, routing));
    await removeTemporaryObjects(context, journal.queues, routing);
    return true;
  },

  async redeclareObjects({ api }, journal, liveObjects, isVhostClosed) {
    if (getRecoveryAction(journal) === "roll-back") return;
    const swapped = journal.queues.filter(({ from }) => !isUnchanged(liveObjects, from));
    const newQueues = swapped.map(({ to }) => to);
    const isDeclared = (queue: Queue) => liveObjects.has(getObjectId(queue));
    const wasJustDeclared = isVhostClosed && journal.phase === "parking";
    const suspectQueues = await findEmptyQuorumQueues(
      api,
      journal.vhost,
      wasJustDeclared ? newQueues.filter(isDeclared) : [],
    );
    await deleteObjects(api, suspectQueues);
    await deleteSettingsPolicies(api, swapped);
    const missing = swapped.filter(({ to }) => suspectQueues.includes(to) || !isDeclared(to));
    await declareNewOrOldQueues(api, missing);
    if (journal.mode === "unused") await createBindings({ api }, listOriginalBindings(journal.queues));
  },

  async recover(context, { action, areQueuesFull }) {
    const { api, journal } = context;
    const bindings = listOriginalBindings(journal.queues);
    if (journal.mode === "unused") return createBindings(context, bindings);
    if (action === "roll-back") {
      await removeInlets(context, bindings);
      return deleteTemporaryObjects(context);
    }
    const snapshot = await readSnapshot(api);
    const [liveObjects, routing] = [indexById(snapshot.objects), new RoutingIndex(snapshot)];
    await declareTemporaryObjects(context);
    const unswapped = journal.queues.filter(({ from }) => isUnchanged(liveObjects, from));
    if (action === "resume-draining") {
      await stashRemainder(context, unswapped);
      await advancePhase(api, journal, "restoring");
    }
    // A queue that was not swapped gets its messages back under its old type and settings.
    const rebuilds = journal.queues.map((entry) =>
      unswapped.includes(entry)
        ? { ...entry, to: entry.from, settings: routing.getSettings(entry.from) }
        : entry,
    );
    await restoreHold(context, await restoreStash(context, rebuilds, areQueuesFull));
    if (!areQueuesFull) await releaseHolds(context);
    await removeTemporaryObjects(context, rebuilds, routing);
  },

  async resumeTraffic(session, { vhost, queues }) {
    const counts = await readReadyCounts(
      session,
      vhost,
      queues.map(({ from }) => from.name),
    );
    await stopDiversion(
      { api: session.api },
      queues.filter(({ from }) => counts.get(getObjectId(from))?.consumers),
    );
  },
};
