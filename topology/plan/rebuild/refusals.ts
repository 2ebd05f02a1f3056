import { quoteName } from "../../../util/text.ts";
import { getObjectId } from "../../model/identity.ts";
import type { Exchange } from "../../model/objects.ts";
import { analyzeSafety } from "../../safety/index.ts";
import type { Consent, Violation } from "../../safety/types.ts";
import {
  buildDelayedMessageRefusal,
  DELAYED_MESSAGE_TIMEOUT_MS,
  isDelayedBeyond,
} from "./delayed-messages.ts";
import { exceedsLimits, getLengthLimits } from "./limits.ts";
import type { RoutingIndex } from "./routing-index.ts";
import { buildTemporaryObjects, REBUILD_PREFIX, selectHoldType } from "./temporary-objects.ts";
import type { QueueRebuild, RebuildBacklog, RebuildRefusal } from "./types.ts";

/** Exchange types whose routing is the same when an exchange replaces a queue as a binding's destination. */
const DIVERTIBLE_EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers", "x-delayed-message"];

/** Policy keys with which a temporary queue could discard, reject or delay a message. */
const UNSAFE_TEMPORARY_QUEUE_KEYS = [
  "max-length",
  "max-length-bytes",
  "message-ttl",
  "expires",
  "delivery-limit",
  "delayed-retry-type",
];

/** The most messages that an operation holds unacknowledged, to keep them from expiring into a missing object. */
const MAX_HELD_MESSAGES = 10_000;

export const isMove = ({ from, to }: QueueRebuild): boolean => from.name !== to.name;

function checkQueueTypes(change: QueueRebuild): RebuildRefusal | undefined {
  const { from, to } = change;
  if (from.type === "stream") {
    return {
      reason: "a stream's offsets cannot be copied",
      fix: "Declare one with a new name, move its readers, and retire this one with `discard`.",
    };
  }
  if (to.type === "stream" && !isMove(change)) {
    return {
      reason: "its consumers could not read a stream",
      fix: "Give the stream a new name, and retire this queue with `moveTo`.",
    };
  }
  if (from.autoDelete || (to.autoDelete && !isMove(change))) {
    return {
      reason: "an auto-delete queue is deleted when its consumers stop",
      fix: "Use a queue with a new name.",
    };
  }
  return undefined;
}

function checkInboundRouting({ from }: QueueRebuild, routing: RoutingIndex): RebuildRefusal | undefined {
  const exchange = routing
    .getSourceExchanges(from)
    .find(({ type }) => !DIVERTIBLE_EXCHANGE_TYPES.includes(type));
  if (exchange) {
    return {
      reason: `binding it again would change how the ${exchange.type} exchange ${quoteName(exchange.name)} distributes messages`,
      fix: "Unbind it in a separate update, or use a queue with a new name.",
    };
  }
  return undefined;
}

/**
 * Repeats the plan's check of the length limits with the exact size of each backlog. The plan has checked the
 * contents of the dead-letter queues, which count as empty here.
 */
export function findExactOverflows(
  rebuilds: (QueueRebuild & { backlog: { messages: number; bytes: number }; consent?: Consent })[],
  routing: RoutingIndex,
): Violation[] {
  const objects = rebuilds.filter(({ to, settings, backlog }) =>
    exceedsLimits(backlog, getLengthLimits(to, settings)),
  );
  const contents = new Map(
    objects.map(({ from, backlog }) => [getObjectId(from), { ...backlog, consumers: 0 }]),
  );
  return analyzeSafety(routing.snapshot, [{ action: "rebuildQueues", objects }])
    .findViolations(contents, objects[0]?.consent)
    .filter(({ kind }) => kind === "overflow");
}

/** Why a rebuild or a move cannot be performed at time `now`, if it cannot. The safety analysis finds its losses. */
export function findQueueRefusal(
  change: QueueRebuild,
  backlog: RebuildBacklog,
  routing: RoutingIndex,
  now: number,
): RebuildRefusal | undefined {
  return (
    checkQueueTypes(change) ??
    checkInboundRouting(change, routing) ??
    (isDelayedBeyond(backlog, now + DELAYED_MESSAGE_TIMEOUT_MS)
      ? buildDelayedMessageRefusal(backlog)
      : undefined)
  );
}

/** For a broker whose operator policies cannot be changed: why one makes the temporary queues unsafe, if it does. */
export function findLockedPolicyRefusal(
  change: QueueRebuild,
  routing: RoutingIndex,
): RebuildRefusal | undefined {
  const holdType = selectHoldType(change.to, routing.version);
  for (const queue of buildTemporaryObjects({ ...change, holdType }, routing.version).storageQueues) {
    const policy = routing.getOperatorPolicy(queue);
    const key = UNSAFE_TEMPORARY_QUEUE_KEYS.find((candidate) => policy?.definition[candidate] !== undefined);
    if (!policy || !key) continue;
    return {
      reason: `the operator policy ${quoteName(policy.name)} would apply ${key} to the temporary queues, and this broker does not allow changes to operator policies`,
      fix: `Have the broker's operator exclude names that start with ${quoteName(REBUILD_PREFIX)} from that policy, or retire this queue with \`moveTo\`.`,
    };
  }
  return undefined;
}

/** Why replacing `exchange` is unsafe, if it is. `heldMessageCount` is how many messages must be kept from expiring into it. */
export function findExchangeRefusal(
  exchange: Exchange,
  heldMessageCount: number,
  routing: RoutingIndex,
): RebuildRefusal | undefined {
  const source = routing.getSourceExchanges(exchange).find(({ autoDelete }) => autoDelete);
  if (source) {
    return {
      reason: `deleting it could delete the auto-delete exchange ${quoteName(source.name)}, which is bound to it`,
      fix: "Remove that binding first.",
    };
  }
  return findHeldMessageRefusal(heldMessageCount);
}

/** Refuses to replace an object while more messages than `MAX_HELD_MESSAGES` can expire into it. */
export function findHeldMessageRefusal(heldMessageCount: number): RebuildRefusal | undefined {
  if (heldMessageCount <= MAX_HELD_MESSAGES) return undefined;
  return {
    reason: `${heldMessageCount} messages could expire into it while it is missing`,
    fix: `Let the queues that dead-letter into it drain below ${MAX_HELD_MESSAGES}, or use a new name.`,
  };
}
