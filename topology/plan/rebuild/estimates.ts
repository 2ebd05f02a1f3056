// Decides the mode, expected pause, notes and refusal of each change from what live/rebuild/estimate.ts has read.
import { toCanonicalJson } from "../../../util/hash.ts";
import { quoteName } from "../../../util/text.ts";
import { getObjectId } from "../../model/identity.ts";
import type { Exchange, Queue, Table } from "../../model/objects.ts";
import { hasDeadLetterExchange, usesAtLeastOnce } from "../../rabbitmq/queue-limits.ts";
import { canDelayMessages, DELAYED_MESSAGE_TIMEOUT_MS } from "./delayed-messages.ts";
import { exceedsLimits, getLengthLimits } from "./limits.ts";
import {
  findExchangeRefusal,
  findHeldMessageRefusal,
  findLockedPolicyRefusal,
  findQueueRefusal,
  isMove,
} from "./refusals.ts";
import type { RoutingIndex } from "./routing-index.ts";
import type {
  AvailableMode,
  ExchangeEstimate,
  Mode,
  QueueRebuild,
  RebuildBacklog,
  RebuildEstimate,
} from "./types.ts";

/** How many changes in one vhost share an operation, and so its pauses. */
export const MAX_CHANGES_PER_OPERATION = 50;
/** The longest that a quorum queue's totals lag, with a margin. A classic queue's are live. */
export const COUNT_LAG_MS = 6000;
const COPIES_PER_MS = 10;
const MS_PER_QUEUE = 15;
const DECLARATION_NOTE = "clients that declare the old type or arguments must be updated";

export interface RebuildObservation {
  routing: RoutingIndex;
  /** By queue id, for each `from` for the `to` of each move, and for the queues of `listHeldSources`. */
  backlogs: Map<string, RebuildBacklog>;
  modeByVhost: Map<string, AvailableMode>;
  /** The vhosts that are known to have no client connection. */
  idleVhosts: Set<string>;
  operatorPoliciesLocked: boolean;
  /** The time of the observation, in milliseconds since the epoch. */
  now: number;
}

const getDisconnectNotes = (vhost: string, { reason }: AvailableMode): string[] => [
  `every connection to ${quoteName(vhost)} is closed, and unacknowledged messages are redelivered`,
  ...(reason ? [`Pause mode is unavailable because ${reason}`] : []),
];

const serializeDeclaration = ({ type, durable, arguments: args }: Queue) =>
  toCanonicalJson([type, durable, args]);

function getDeclarationNotes(change: QueueRebuild): string[] {
  if (isMove(change)) {
    return [
      `clients that name ${quoteName(change.from.name)} must be updated: what they publish to it through the default exchange is forwarded while \`retired\` names it`,
    ];
  }
  return serializeDeclaration(change.from) === serializeDeclaration(change.to) ? [] : [DECLARATION_NOTE];
}

function getCopyNotes({ to, settings }: QueueRebuild, backlog: RebuildBacklog, oldSettings: Table): string[] {
  const notes = [
    "copied messages keep their properties and routing key, but show another exchange name, and their TTL restarts",
  ];
  const limits = getLengthLimits(to, settings);
  const ttl = settings["message-ttl"];
  if (ttl !== undefined && ttl !== oldSettings["message-ttl"] && !hasDeadLetterExchange(settings))
    notes.push("the new TTL applies to the backlog too, and what expires is dropped");
  if (exceedsLimits(backlog, limits)) {
    notes.push(
      limits.rejectsPublishes
        ? "the backlog is over the limit: all of it is kept, the oldest marked as redelivered, and publishers are refused until it drains"
        : "the backlog is over the limit: its oldest messages overflow",
    );
  }
  return notes;
}

/** Whether the queue can be deleted and declared with no copy: it is empty, and nothing can route to it meanwhile. */
function isUnused(
  change: QueueRebuild,
  backlog: RebuildBacklog,
  { routing, idleVhosts }: RebuildObservation,
): boolean {
  const { from } = change;
  return (
    !isMove(change) &&
    idleVhosts.has(from.vhost) &&
    backlog.messages === 0 &&
    !usesAtLeastOnce(routing.getSettings(from)) &&
    !routing.getSourceExchanges(from).some(({ autoDelete }) => autoDelete) &&
    routing.findDefaultExchangeDeadLetterSources(from).length === 0 &&
    routing.findDeadLetterSources(from.vhost, routing.getSourceNames(from)).length === 0
  );
}

function estimatePauseMs(
  change: QueueRebuild,
  backlog: RebuildBacklog,
  mode: Mode,
  changeCount: number,
  routing: RoutingIndex,
): number {
  const oldSettings = routing.getSettings(change.from);
  const waitsForTotals =
    canDelayMessages(change.from, oldSettings, routing.version) ||
    (usesAtLeastOnce(oldSettings) && backlog.consumers > 0);
  const lagMs = waitsForTotals ? COUNT_LAG_MS : 0;
  if (mode === "unused") return lagMs;
  const declarationMs = MS_PER_QUEUE * Math.min(changeCount, MAX_CHANGES_PER_OPERATION);
  if (mode === "pause") return 100 + declarationMs;
  const copyCount = (isMove(change) ? 0 : 1) + (backlog.consumers > 0 ? 1 : 0);
  return Math.round(250 + declarationMs + lagMs + (copyCount * (backlog.messages ?? 0)) / COPIES_PER_MS);
}

/** The queues whose messages are held unacknowledged while `queue` is missing. Pause mode suspends them instead. */
export const listHeldSources = (queue: Queue, mode: Mode | undefined, routing: RoutingIndex): Queue[] =>
  mode === "disconnect" ? routing.findDefaultExchangeDeadLetterSources(queue) : [];

const sumMessages = (backlogs: RebuildBacklog[]) =>
  backlogs.reduce((sum, { messages = 0 }) => sum + messages, 0);

/** Returns one estimate for each of `changes`, in order. */
export function buildRebuildEstimates(
  changes: QueueRebuild[],
  observation: RebuildObservation,
): RebuildEstimate[] {
  const { routing, backlogs, modeByVhost, operatorPoliciesLocked, now } = observation;
  const getBacklog = (queue: Queue): RebuildBacklog => backlogs.get(getObjectId(queue)) ?? { consumers: 0 };
  const changesByVhost = Map.groupBy(changes, ({ from }) => from.vhost);
  const totalsByTarget = new Map<string, { messages: number; bytes: number }>();
  /** A move adds its backlog to that of its target, and to those of earlier moves to the same target. */
  function addToTarget({ to }: QueueRebuild, backlog: RebuildBacklog): RebuildBacklog {
    const { messages = 0, bytes = 0 } = getBacklog(to);
    const totals = totalsByTarget.getOrInsert(getObjectId(to), { messages, bytes });
    totals.messages += backlog.messages ?? 0;
    totals.bytes += backlog.bytes ?? 0;
    return { ...backlog, ...totals };
  }
  return changes.map((change) => {
    const { from } = change;
    const backlog = getBacklog(from);
    const targetBacklog = isMove(change) ? addToTarget(change, backlog) : backlog;
    const availableMode = modeByVhost.get(from.vhost) as AvailableMode;
    const mode = isUnused(change, backlog, observation) ? "unused" : availableMode.mode;
    const notes = getDeclarationNotes(change);
    if (mode === "disconnect") notes.push(...getDisconnectNotes(from.vhost, availableMode));
    if (mode !== "unused") notes.push(...getCopyNotes(change, targetBacklog, routing.getSettings(from)));
    if (
      mode !== "unused" &&
      (backlog.delayedCount || canDelayMessages(from, routing.getSettings(from), routing.version))
    )
      notes.push(
        `any delayed messages are copied when they are due, which can stop deliveries for up to ${DELAYED_MESSAGE_TIMEOUT_MS / 1000} s more`,
      );
    const needsTemporaryQueues = mode !== "unused" && !isMove(change);
    return {
      queue: from,
      messages: backlog.messages,
      consumers: backlog.consumers,
      mode,
      expectedPauseMs: estimatePauseMs(
        change,
        backlog,
        mode,
        changesByVhost.get(from.vhost)?.length ?? 1,
        routing,
      ),
      notes,
      refusal:
        findQueueRefusal(change, backlog, routing, now) ??
        findHeldMessageRefusal(sumMessages(listHeldSources(from, mode, routing).map(getBacklog))) ??
        (operatorPoliciesLocked && needsTemporaryQueues
          ? findLockedPolicyRefusal(change, routing)
          : undefined),
    };
  });
}

/** The queues whose messages are held unacknowledged while `exchange` is missing. Pause mode suspends them instead. */
export const listHeldQueues = (
  exchange: Exchange,
  { mode }: AvailableMode,
  routing: RoutingIndex,
): Queue[] => (mode === "pause" ? [] : routing.findDeadLetterSources(exchange.vhost, [exchange.name]));

/** `heldBacklogs` are the backlogs of the queues from `listHeldQueues`. */
export function buildExchangeEstimate(
  exchange: Exchange,
  availableMode: AvailableMode,
  heldBacklogs: RebuildBacklog[],
  routing: RoutingIndex,
): ExchangeEstimate {
  const { mode } = availableMode;
  const modeNotes =
    mode === "pause"
      ? [`clients of ${quoteName(exchange.vhost)} pause briefly`]
      : getDisconnectNotes(exchange.vhost, availableMode);

  return {
    mode,
    notes: [...modeNotes, DECLARATION_NOTE],
    refusal: findExchangeRefusal(exchange, sumMessages(heldBacklogs), routing),
  };
}
