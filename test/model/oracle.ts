// Decides which confirmed messages may be missing after a scenario. It imports nothing from Warren.
import { type Design, getNextIndex, hasOwnDeadLetterQueue, SHORT_MS } from "./design.ts";
import type { Route, Scenario } from "./scenario.ts";

export interface TrackedMessage {
  route: Route;
  /** Whether it was published before the update began. */
  isBacklog: boolean;
  confirmed?: boolean;
  /** A full quorum queue drops a transactional publish, and the commit still succeeds. */
  transactional?: boolean;
  /** The queue in which a consumer rejected it. */
  rejectedFrom?: number;
  /** The queues from which it was consumed or finally drained. */
  foundIn: string[];
}

/** The reasons for which a queue may drop a message with no fault of the update. */
interface DiscardCauses {
  expiry: boolean;
  canOverflow(index: number, maxLength: number): boolean;
}

const FALLBACK_QUEUES = ["unroutable", "unmatched"];

const usesApplicationQueue = ({ via }: Route) => via === "subscriber" || via === "exclusive";
const isDeadLettered = ({ via }: Route) => via === "wait" || via === "keylessWait" || via === "delay";

function mayDropDeadLetter(design: Design, index: number, causes: DiscardCauses, dropsAtEnd = true): boolean {
  if (hasOwnDeadLetterQueue(design.queues[index])) return false;
  const nextIndex = getNextIndex(design, index);
  return nextIndex === undefined ? dropsAtEnd : mayDropMessage(design, nextIndex, causes, true);
}

/** Whether the queue at `index`, or one that it dead-letters to, may drop a message that enters it. */
function mayDropMessage(design: Design, index: number, causes: DiscardCauses, ignoresNack: boolean): boolean {
  const queue = design.queues[index];
  if (causes.expiry && (queue.expiresMs ?? Infinity) <= SHORT_MS) return true;
  if ((queue.ttlMs ?? Infinity) <= SHORT_MS && mayDropDeadLetter(design, index, causes, causes.expiry))
    return true;
  const maxLength = Math.min(queue.maxLength ?? Infinity, queue.policy?.["max-length"] ?? Infinity);
  if (!causes.canOverflow(index, maxLength)) return false;
  const deadLetters = hasOwnDeadLetterQueue(queue) || getNextIndex(design, index) !== undefined;
  const overflow = queue.overflow ?? (deadLetters ? "drop-head" : "reject-publish");
  const rejects =
    overflow === "reject-publish" || (overflow === "reject-publish-dlx" && queue.type === "classic");
  // A publisher gets a nack, so its message is not confirmed. A dead letter has no publisher to tell.
  return rejects ? ignoresNack : mayDropDeadLetter(design, index, causes);
}

/** The indexes of the queues that a message can pass through, in any mixture of the two designs. */
function listReachableQueues({ before, after }: Scenario, route: Route): number[] {
  if (usesApplicationQueue(route)) return [];
  const indexes = [route.queue];
  for (const index of indexes) {
    const nextIndex = getNextIndex(before, index) ?? getNextIndex(after, index);
    if (nextIndex !== undefined) indexes.push(nextIndex);
  }
  return indexes;
}

/** Whether the clients' route, which was made for `before`, still leads to its queue in `design`. */
function isRouted({ before }: Scenario, design: Design, { queue: index, via }: Route): boolean {
  const queue = design.queues[index];
  if (queue.state) return false;
  const hasSameKey = queue.key === before.queues[index].key;
  return via === "exchange" ? hasSameKey : via === "delay" ? hasSameKey && design.hasDelays : true;
}

/** The confirmed messages that are missing, or that fell to an alternate exchange, with no excuse. */
export function findLostMessages(scenario: Scenario, messages: TrackedMessage[], wasApplied: boolean) {
  const { before, after } = scenario;
  const countArrivals = (index: number, candidates: TrackedMessage[]) =>
    candidates.filter(({ route }) => listReachableQueues(scenario, route).includes(index)).length;
  const liveMessages = messages.filter(({ isBacklog }) => !isBacklog);
  const arrivalCounts = before.queues.map((_, index) => countArrivals(index, messages));
  const liveCounts = before.queues.map((_, index) => countArrivals(index, liveMessages));
  const anyCause = { expiry: true, canOverflow: (index, maxLength) => arrivalCounts[index] > maxLength };
  // New settings may not discard a backlog by themselves. Later publishes can push it out, as in any full queue.
  const laterPublishes = {
    expiry: false,
    canOverflow: (index, maxLength) => liveCounts[index] > 0 && anyCause.canOverflow(index, maxLength),
  };

  function isExcused({
    route,
    isBacklog,
    rejectedFrom,
    foundIn,
    transactional = false,
  }: TrackedMessage): boolean {
    if (usesApplicationQueue(route)) return false;
    const mayDrop = (design: Design, causes: DiscardCauses) =>
      mayDropMessage(design, route.queue, causes, transactional || isDeadLettered(route)) ||
      (rejectedFrom !== undefined && mayDropDeadLetter(design, rejectedFrom, causes));
    if (foundIn.length === 0 && mayDrop(before, anyCause)) return true;
    if (!wasApplied) return false;
    if (listReachableQueues(scenario, route).some((index) => after.queues[index].state === "discarded"))
      return true;
    // A delayed message is routed when it is due, by the bindings of that moment.
    if (!isRouted(scenario, after, route) && (!isBacklog || foundIn.length > 0)) return true;
    return foundIn.length === 0 && mayDrop(after, isBacklog ? laterPublishes : anyCause);
  }

  return messages.filter(
    (message) =>
      message.confirmed &&
      message.foundIn.every((name) => FALLBACK_QUEUES.includes(name)) &&
      !isExcused(message),
  );
}
