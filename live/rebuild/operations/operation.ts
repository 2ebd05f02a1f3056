import { getObjectId } from "../../../topology/model/identity.ts";
import type { BrokerObject, Exchange, Queue } from "../../../topology/model/objects.ts";
import type { OperationKind, RecoveryAction } from "../../../topology/plan/rebuild/phases.ts";
import type { RoutingIndex } from "../../../topology/plan/rebuild/routing-index.ts";
import { toCanonicalJson } from "../../../util/hash.ts";
import type { Session } from "../../client/session.ts";
import type { RebuildContext } from "../context.ts";
import type { Journal, JournalBody } from "../journal.ts";
import { toStoredExchange, toStoredQueue } from "../journal-format.ts";

/** A broker's current objects, by id. */
export type LiveObjects = Map<string, BrokerObject>;

export interface RecoveryOptions {
  action: RecoveryAction;
  /** Publishers have filled the queues to their limits, and have been disconnected. */
  areQueuesFull: boolean;
}

/** The part of an operation that works from its journal alone. */
export interface Recoverable<Kind extends OperationKind> {
  /** Declares what the operation deleted. Runs before the vhost reopens, so it can use only HTTP. */
  redeclareObjects?(
    session: Session,
    journal: Journal<Kind>,
    liveObjects: LiveObjects,
    isVhostClosed: boolean,
  ): Promise<void>;
  /** Finishes or undoes the operation while clients are connected. Idempotent, and deletes no queue that may hold a message. */
  recover(context: RebuildContext<Journal<Kind>>, options: RecoveryOptions): Promise<void>;
  /** Lets consumers receive new messages after `recover` has failed. */
  resumeTraffic?(session: Session, journal: Journal<Kind>): Promise<void>;
}

/** A change that deletes something, and so keeps a journal. topology/plan/rebuild/phases.ts has its phases. */
export interface Operation<Kind extends OperationKind, Change, Result = void> extends Recoverable<Kind> {
  buildJournalBody(changes: Change[], routing: RoutingIndex): JournalBody<Kind>;
  /** Performs `changes`, which are all in the context's vhost. The journal is already stored, in its first phase. */
  execute(context: RebuildContext<Journal<Kind>>, routing: RoutingIndex, changes: Change[]): Promise<Result>;
}

const serializeDeclaration = (object: Queue | Exchange) =>
  toCanonicalJson(object.kind === "queue" ? toStoredQueue(object) : toStoredExchange(object));

/** Whether `original` still exists with the same declaration, compared by the fields that a journal stores. */
export function isUnchanged(liveObjects: LiveObjects, original: Queue | Exchange): boolean {
  const current = liveObjects.get(getObjectId(original)) as Queue | Exchange | undefined;
  return current !== undefined && serializeDeclaration(current) === serializeDeclaration(original);
}
