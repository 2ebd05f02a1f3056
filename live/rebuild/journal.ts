import type { Binding, Exchange, QueueType, TopicPermission } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import {
  assertTransitionAllowed,
  type OperationKind,
  type Phase,
} from "../../topology/plan/rebuild/phases.ts";
import type { Mode, QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { computeDigest } from "../../util/hash.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import type { ManagementClient } from "../client/management.ts";
import {
  deleteGlobalParameter,
  readGlobalParameters,
  writeGlobalParameter,
} from "../state/global-parameters.ts";
import { parseJournal, serializeJournal } from "./journal-format.ts";

const JOURNAL_PREFIX = "warren.journal.";

/** A queue in an operation. `bindings` are those whose destination was `from`. */
export type QueueEntry = QueueRebuild & { bindings: Binding[] };
export type RebuildEntry = QueueEntry & { holdType: QueueType };
export type MoveEntry = QueueEntry & { targetBindings: Binding[] };

interface JournalBodies {
  rebuild: { kind: "rebuild"; queues: RebuildEntry[] };
  move: { kind: "move"; queues: MoveEntry[] };
  replace: {
    kind: "replace";
    exchanges: { from: Exchange; to: Exchange }[];
    bindings: Binding[];
    /** Khepri deletes them with their exchange, which would let their users use any routing key. */
    topicPermissions: TopicPermission[];
  };
}

export type JournalBody<Kind extends OperationKind> = JournalBodies[Kind];

/** Everything needed to finish or undo an operation in one vhost. Each step is written before it is performed. */
export type Journal<Kind extends OperationKind = OperationKind> = JournalBody<Kind> & {
  vhost: string;
  mode: Mode;
  /** Changed only by `advancePhase`. */
  readonly phase: Phase;
  /** The vhost's `max-connections` before the operation. */
  connectionLimit: number | null;
};

export const listOriginalBindings = (entries: QueueEntry[]): Binding[] =>
  entries.flatMap(({ bindings }) => bindings);

const getParameterName = ({ vhost }: Journal) => JOURNAL_PREFIX + computeDigest(vhost);

export const writeJournal = (api: ManagementClient, journal: Journal): Promise<void> =>
  writeGlobalParameter(api, getParameterName(journal), serializeJournal(journal));

/** Checks the transition against the phase table, stores it on the broker, and only then updates `journal`. */
export async function advancePhase(api: ManagementClient, journal: Journal, phase: Phase): Promise<void> {
  assertTransitionAllowed(journal, phase);
  await writeJournal(api, { ...journal, phase });
  Object.assign(journal, { phase });
}

export const deleteJournal = (api: ManagementClient, journal: Journal): Promise<void> =>
  deleteGlobalParameter(api, getParameterName(journal));

export const readJournals = (snapshot: Snapshot): Journal[] =>
  Array.from(readGlobalParameters(snapshot, JOURNAL_PREFIX), ([name, value]) => parseJournal(name, value));

export function describeJournal(journal: Journal): string {
  const changes = journal.kind === "replace" ? journal.exchanges : journal.queues;
  const names = formatTruncatedList(changes.map(({ from }) => quoteName(from.name)));
  const action = journal.kind === "replace" ? "replacement of exchange" : `${journal.kind} of queue`;
  return `${action}${changes.length > 1 ? "s" : ""} ${names} in ${quoteName(journal.vhost)}`;
}
