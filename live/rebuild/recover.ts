import { indexById } from "../../topology/model/identity.ts";
import { getRecoveryAction, type OperationKind } from "../../topology/plan/rebuild/phases.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { waitUntil } from "../../util/polling.ts";
import { NOT_FOUND } from "../amqp/connection-pair.ts";
import { PublishRejectedError, UnroutableError } from "../amqp/publisher.ts";
import { encodePath } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { withQueueLimitsLifted } from "../state/vhost-limits.ts";
import { withRebuildContext } from "./context.ts";
import { recoverDeadLetterSources } from "./dead-letter-sources.ts";
import { readConnectionLimit, restoreConnectionLimit, withClientsDisconnected } from "./disconnect.ts";
import { rollBackRefusedExchanges } from "./exchange-rollback.ts";
import { deleteJournal, type Journal } from "./journal.ts";
import { moveOperation } from "./operations/move.ts";
import type { Recoverable } from "./operations/operation.ts";
import { rebuildOperation } from "./operations/rebuild.ts";
import { replaceExchangeOperation } from "./operations/replace-exchange.ts";

/** How long the agent of an interrupted run has to finish its swap and reopen the vhost. */
const AGENT_EXIT_TIMEOUT_MS = 3000;

const OPERATIONS: { [Kind in OperationKind]: Recoverable<Kind> } = {
  rebuild: rebuildOperation,
  move: moveOperation,
  replace: replaceExchangeOperation,
};

const getOperation = ({ kind }: Journal) => OPERATIONS[kind] as Recoverable<OperationKind>;

/** Declares whatever is missing, and only then restores the vhost's connection limit. */
async function reopenVhost(session: Session, journal: Journal, { signal }: ExecutionContext): Promise<void> {
  const { api } = session;
  const isOpen = async () => (await readConnectionLimit(api, journal.vhost)) !== 0;
  if (journal.mode === "pause")
    await waitUntil(isOpen, { timeoutMs: AGENT_EXIT_TIMEOUT_MS, signal }).catch(() => {});
  const isClosed = !(await isOpen());
  if (journal.kind === "replace") await rollBackRefusedExchanges(api, journal);
  const liveObjects = indexById((await readSnapshot(api)).objects);
  await getOperation(journal).redeclareObjects?.(session, journal, liveObjects, isClosed);
  if (isClosed) await restoreConnectionLimit(api, journal);
}

/** Runs the operation's recovery. If `areQueuesFull`, clients are disconnected, since they would use any capacity that is freed. */
async function runRecovery(
  session: Session,
  journal: Journal,
  execution: ExecutionContext,
  areQueuesFull: boolean,
): Promise<void> {
  await reopenVhost(session, journal, execution);
  await withRebuildContext(session, journal, execution, async (context) => {
    const recoverOperation = async () => {
      await getOperation(journal).recover(context, { action: getRecoveryAction(journal), areQueuesFull });
      await recoverDeadLetterSources(context);
    };
    if (!areQueuesFull) return recoverOperation();
    await withClientsDisconnected(context, recoverOperation).finally(() =>
      restoreConnectionLimit(session.api, journal),
    );
  });
}

/** A queue with `expires` can be deleted at any moment. Another attempt declares it again. */
const isQueueMissing = (error: unknown) =>
  error instanceof UnroutableError || (error as { code?: unknown }).code === NOT_FOUND;

/**
 * Ends an interrupted operation, and deletes its journal. An object that was not yet deleted stays as it was. One that
 * was deleted gets its new declaration or, if the broker refuses that, its old one. The vhost reopens before any
 * message is copied.
 */
export async function recoverJournal(
  session: Session,
  journal: Journal,
  execution: ExecutionContext,
  areQueuesFull = false,
): Promise<void> {
  const { api } = session;
  const recoverWithRetry = () =>
    runRecovery(session, journal, execution, areQueuesFull).catch((error) => {
      const isRejected = error instanceof PublishRejectedError;
      if (!isRejected && !isQueueMissing(error)) throw error;
      return runRecovery(session, journal, execution, isRejected);
    });
  if (await api.find(encodePath`vhosts/${journal.vhost}?disable_stats=true`)) {
    await withQueueLimitsLifted(api, [journal], recoverWithRetry).catch(async (error) => {
      await getOperation(journal)
        .resumeTraffic?.(session, journal)
        .catch(() => {});
      throw error;
    });
  }
  await deleteJournal(api, journal);
}
