// Copies messages from the temporary queues back to the rebuilt ones, and deletes the temporary objects.
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import { buildTemporaryObjects } from "../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { UserError } from "../../util/errors.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import type { RebuildContext } from "./context.ts";
import { Copy, type CopyTarget, openCapacityLimiters, requeueHeldMessages } from "./copy.ts";
import { removeInlets, stopDiversion } from "./diversion.ts";
import { MAX_DRAIN_ATTEMPTS } from "./drain.ts";
import { areDrained, areTotalsZero, waitUntilEmpty } from "./emptiness.ts";
import { type Journal, listOriginalBindings } from "./journal.ts";
import { bindOutlets, deleteTemporaryObjects } from "./temporary-objects.ts";

type Context = RebuildContext<Journal<"rebuild">>;

export async function restoreStash(
  context: Context,
  rebuilds: QueueRebuild[],
  areQueuesFull = false,
): Promise<CopyTarget[]> {
  await bindOutlets(context, rebuilds);
  context.execution.log("Restoring the backlog");
  const targets = await openCapacityLimiters(context, rebuilds);
  if (areQueuesFull) for (const { limiter } of targets) limiter?.assumeFull();
  await (await Copy.toTargets(context, targets, "stash")).finish();
  return targets;
}

/** Copies each hold to its queue, and stops the diversion. */
export async function restoreHold(context: Context, targets: CopyTarget[]): Promise<void> {
  const copy = await Copy.toTargets(context, targets, "hold");
  await copy.waitUntilNearlyDone();
  await copy.waitUntilCaughtUp();
  await stopDiversion(context, targets);
  await copy.finish();
  await requeueHeldMessages(targets);
}

/** Removes the inlets, and deletes the temporary queues once they are empty. Their last messages go to `rebuilds`. */
export async function removeTemporaryObjects(
  context: Context,
  rebuilds: QueueRebuild[],
  routing: RoutingIndex,
): Promise<void> {
  const { journal, features, vhost } = context;
  context.execution.log("Cleaning up");
  await removeInlets(context, listOriginalBindings(journal.queues));
  const listQueues = (entries: typeof journal.queues) =>
    entries.flatMap((entry) => buildTemporaryObjects(entry, features.version).storageQueues);
  // Only a journal in format 1 has temporary queues that can delay a message.
  const { scheduledDelivery } = getCapabilities(features.version);
  const delayingQueues = listQueues(
    journal.queues.filter(({ holdType }) => scheduledDelivery && holdType === "quorum"),
  );
  if (delayingQueues.length > 0) {
    const idleSince = Date.now();
    const targets = await openCapacityLimiters(context, rebuilds);
    const copies = [
      await Copy.toTargets(context, targets, "stash"),
      await Copy.toTargets(context, targets, "hold"),
    ];
    await waitUntilEmpty(context, delayingQueues, routing, () =>
      areTotalsZero(context, delayingQueues, idleSince),
    );
    for (const copy of copies) await copy.finish();
    await requeueHeldMessages(targets);
  }
  const queues = listQueues(journal.queues);
  for (let attempt = 1; !(await areDrained(context, queues)); attempt++) {
    if (attempt > MAX_DRAIN_ATTEMPTS) {
      throw new UserError(
        `Temporary queues ${formatTruncatedList(queues.map(({ name }) => quoteName(name)))} in vhost ${quoteName(vhost)} are not empty ` +
          `after ${MAX_DRAIN_ATTEMPTS} drain attempts. Disconnect other clients from them, then retry.`,
      );
    }
    const targets = await openCapacityLimiters(context, rebuilds);
    for (const source of ["stash", "hold"] as const)
      await (await Copy.toTargets(context, targets, source)).finish();
    await requeueHeldMessages(targets);
  }
  await deleteTemporaryObjects(context);
}
