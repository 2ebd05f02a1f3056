// Changes that RabbitMQ allows only by deleting an object, made without losing a message. See docs/rebuilds.md.
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { MAX_CHANGES_PER_OPERATION } from "../../topology/plan/rebuild/estimates.ts";
import type { OperationKind } from "../../topology/plan/rebuild/phases.ts";
import { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type { ExchangeChange, QueueMove, QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import type { Session } from "../client/session.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { hasLiftedLimits, restoreLiftedLimits } from "../state/vhost-limits.ts";
import { deleteObjects } from "./context.ts";
import { readRebuildEstimates } from "./estimate.ts";
import { describeJournal, readJournals } from "./journal.ts";
import { selectRebuildMode } from "./mode.ts";
import { DISPOSABLE_PREFIX } from "./names.ts";
import { moveOperation } from "./operations/move.ts";
import type { Operation } from "./operations/operation.ts";
import { rebuildOperation } from "./operations/rebuild.ts";
import { replaceExchangeOperation } from "./operations/replace-exchange.ts";
import { recoverJournal } from "./recover.ts";
import { describeRecoveryFailure, type RecoveryFailure } from "./recovery-failures.ts";
import { runOperation } from "./run-operation.ts";

export { assertPlanApplicable } from "./preflight.ts";
export type { RecoveryFailure };

type VhostChange = { from: { vhost: string } };

/** Splits `changes` into groups of one vhost, each small enough for one operation. */
function* groupChanges<Change extends VhostChange>(
  changes: Change[],
): Generator<{ vhost: string; changes: Change[] }> {
  for (const [vhost, vhostChanges] of Map.groupBy(changes, ({ from }) => from.vhost)) {
    for (let start = 0; start < vhostChanges.length; start += MAX_CHANGES_PER_OPERATION)
      yield { vhost, changes: vhostChanges.slice(start, start + MAX_CHANGES_PER_OPERATION) };
  }
}

const readRoutingIndex = async ({ api }: Session) => new RoutingIndex(await readSnapshot(api));

/** Runs `operation` on each group of `changes`, in Pause mode where it is available and otherwise in Disconnect mode. */
async function runInGroups<Kind extends OperationKind, Change extends VhostChange>(
  session: Session,
  operation: Operation<Kind, Change, unknown>,
  changes: Change[],
  routing: RoutingIndex,
  execution: ExecutionContext,
): Promise<void> {
  for (const group of groupChanges(changes)) {
    const { mode } = await selectRebuildMode(session, group.vhost);
    await runOperation(session, operation, { ...group, mode, routing }, execution);
  }
}

export async function rebuildQueues(
  session: Session,
  rebuilds: QueueRebuild[],
  execution: ExecutionContext,
): Promise<void> {
  if (rebuilds.length === 0) return;
  const routing = await readRoutingIndex(session);
  const estimates = await readRebuildEstimates(session, routing, rebuilds);
  const remaining = new Set(rebuilds);
  for (const group of groupChanges(rebuilds.filter((_, index) => estimates[index]?.mode === "unused"))) {
    const isRebuilt = await runOperation(
      session,
      rebuildOperation,
      { ...group, mode: "unused", routing },
      execution,
    );
    if (isRebuilt !== false) for (const rebuild of group.changes) remaining.delete(rebuild);
  }
  await runInGroups(session, rebuildOperation, [...remaining], routing, execution);
}

export async function moveQueues(
  session: Session,
  moves: QueueMove[],
  execution: ExecutionContext,
): Promise<void> {
  if (moves.length === 0) return;
  await runInGroups(session, moveOperation, moves, await readRoutingIndex(session), execution);
}

export async function replaceExchanges(
  session: Session,
  changes: ExchangeChange[],
  execution: ExecutionContext,
): Promise<void> {
  if (changes.length === 0) return;
  await runInGroups(session, replaceExchangeOperation, changes, await readRoutingIndex(session), execution);
}

const findDisposableObjects = ({ objects }: Snapshot) =>
  objects.filter((object) => "name" in object && object.name.startsWith(DISPOSABLE_PREFIX));

/** Returns one description for each operation that an interrupted run left unfinished. */
export function describeUnfinishedOperations(snapshot: Snapshot): string[] {
  const descriptions = readJournals(snapshot).map(describeJournal);
  if (descriptions.length > 0) return descriptions;
  if (hasLiftedLimits(snapshot)) return ["an update that lifted a vhost limit"];
  return findDisposableObjects(snapshot).length > 0 ? ["clean-up after a rebuild"] : [];
}

/**
 * Finishes or undoes the operations of interrupted runs, from their journals alone. Returns those that failed again.
 * Each of them blocks changes to its own vhost only, which `assertPlanApplicable` enforces.
 */
export async function recoverOperations(
  session: Session,
  snapshot: Snapshot,
  execution: ExecutionContext,
): Promise<RecoveryFailure[]> {
  const journals = readJournals(snapshot);
  // Deleting an interrupted run's user also closes any of its connections that the broker still considers open.
  await deleteObjects(session.api, findDisposableObjects(snapshot));
  await restoreLiftedLimits(session.api, snapshot);
  const failures: RecoveryFailure[] = [];
  for (const journal of journals) {
    execution.log(`Recovering the ${describeJournal(journal)}`);
    await recoverJournal(session, journal, execution).catch((error) => {
      const failure = { journal, error: execution.signal.aborted ? undefined : error };
      failures.push(failure);
      execution.log(describeRecoveryFailure(failure));
    });
    execution.signal.throwIfAborted();
  }
  return failures;
}
