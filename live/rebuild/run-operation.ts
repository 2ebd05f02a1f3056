import { INITIAL_PHASE, type OperationKind } from "../../topology/plan/rebuild/phases.ts";
import type { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type { Mode } from "../../topology/plan/rebuild/types.ts";
import { formatError, UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { PublishRejectedError } from "../amqp/publisher.ts";
import type { Session } from "../client/session.ts";
import { withQueueLimitsLifted } from "../state/vhost-limits.ts";
import { withRebuildContext } from "./context.ts";
import { readConnectionLimit } from "./disconnect.ts";
import { deleteJournal, describeJournal, type Journal, writeJournal } from "./journal.ts";
import type { Operation } from "./operations/operation.ts";
import { recoverJournal } from "./recover.ts";
import { describeRecoveryFailure } from "./recovery-failures.ts";

/** How long recovery may take after the user has interrupted the run. */
const INTERRUPTED_RECOVERY_TIMEOUT_MS = 5000;

export interface OperationInput<Change> {
  vhost: string;
  mode: Mode;
  changes: Change[];
  routing: RoutingIndex;
}

/** Recovers from `error` at once. If that fails too, throws an error that says what is unfinished and how to finish it. */
async function recoverFromError(
  session: Session,
  journal: Journal,
  error: unknown,
  execution: ExecutionContext,
): Promise<void> {
  execution.log("Stopping, and releasing clients");
  const signal = execution.signal.aborted
    ? AbortSignal.timeout(INTERRUPTED_RECOVERY_TIMEOUT_MS)
    : execution.signal;
  const areQueuesFull = journal.kind === "rebuild" && error instanceof PublishRejectedError;
  await recoverJournal(session, journal, { ...execution, signal }, areQueuesFull).catch((recoveryError) => {
    const failure = { journal, error: signal.aborted ? undefined : recoveryError };
    throw new UserError(`${formatError(error)}\n${describeRecoveryFailure(failure)}`, {
      cause: recoveryError,
    });
  });
}

/**
 * Stores a journal, executes `operation` and deletes the journal. After a failure it recovers, then rethrows.
 * Returns undefined if recovery completed a rebuild whose new queue was full.
 */
export async function runOperation<Kind extends OperationKind, Change, Result>(
  session: Session,
  operation: Operation<Kind, Change, Result>,
  { vhost, mode, changes, routing }: OperationInput<Change>,
  execution: ExecutionContext,
): Promise<Result | undefined> {
  const { api } = session;
  execution.signal.throwIfAborted();
  const connectionLimit = await readConnectionLimit(api, vhost);
  const journal = {
    ...operation.buildJournalBody(changes, routing),
    vhost,
    mode,
    phase: INITIAL_PHASE,
    connectionLimit,
  } as Journal<Kind> & Journal;
  execution.log(`Starting the ${describeJournal(journal)} (${mode})`);
  return withQueueLimitsLifted(api, [journal], async () => {
    let hasStarted = false;
    let result: Result;
    try {
      result = await withRebuildContext(session, journal, execution, async (context) => {
        hasStarted = true;
        await writeJournal(api, journal);
        return operation.execute(context, routing, changes);
      });
    } catch (error) {
      const isSwapped = journal.kind === "rebuild" && journal.phase === "restoring";
      if (hasStarted) await recoverFromError(session, journal, error, execution);
      if (isSwapped && error instanceof PublishRejectedError) return undefined;
      if (error instanceof UserError) throw error;
      throw new UserError(`The ${describeJournal(journal)} failed. ${formatError(error)}`, { cause: error });
    }
    await deleteJournal(api, journal);
    return result;
  });
}
