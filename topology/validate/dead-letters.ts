import { groupByEach } from "../../util/collections.ts";
import { quoteName } from "../../util/text.ts";
import type { DeathReason } from "../analysis/router.ts";
import type { Declared, Queue } from "../model/objects.ts";
import { getOverflowBehavior, hasDeadLetterExchange, usesAtLeastOnce } from "../rabbitmq/queue-limits.ts";
import { createFinding, type Findings, formatNameList, getSettingPath, type RuleContext } from "./context.ts";
import { ANY_KEY, DeadLetterRoutes, type DestinationSet } from "./dead-letter-routes.ts";
import { checkLengthLimits, findLengthLimitKey } from "./queues.ts";
import { findCycles, findExchangesReachingQueues, isDestinationQueue } from "./reachability.ts";

const getDeadLetterPath = (queue: Declared<Queue>) => getSettingPath(queue, "dead-letter-exchange");

function* checkDestinations(context: RuleContext, routes: DeadLetterRoutes): Findings {
  const { view, queues, external } = context;
  const connectedExchanges = findExchangesReachingQueues(context, (name) =>
    isDestinationQueue(context, name),
  );
  for (const queue of queues) {
    const target = view.getDeadLetterTarget(queue);
    if (!target || queue.type === "stream") continue;
    const { exchange, key } = target;
    const held = usesAtLeastOnce(view.getSettings(queue));
    const describeLoss = (cause: string) =>
      `${cause}, so dead letters would be ${held ? "held back and fill the queue" : "lost"}`;
    const createUnroutableFinding = (cause: string, fix: string) =>
      createFinding("dead-letter-nowhere", getDeadLetterPath(queue), describeLoss(cause), fix);
    const addQueueFix = "Name a `queue` in `deadLetter`, and Warren makes and binds it.";
    if (exchange === "") {
      if (key !== undefined && !context.hasObject("queue", key))
        yield createUnroutableFinding(
          `there is no queue ${quoteName(key)}`,
          context.suggestDeclaration("queue", key),
        );
    } else if (!context.hasObject("exchange", exchange)) {
      yield createUnroutableFinding(
        `there is no exchange ${quoteName(exchange)}`,
        context.suggestDeclaration("exchange", exchange),
      );
    } else if (!connectedExchanges.has(exchange)) {
      const externalFix = `If others bind to it, list it under \`external.exchanges\`.`;
      yield createUnroutableFinding(
        `no queue is bound to ${quoteName(exchange)}`,
        `${addQueueFix} ${externalFix}`,
      );
    } else if (!external.exchange.has(exchange)) {
      const keys = key === undefined ? routes.listInboundKeys(queue) : [key];
      const unrouted = keys.filter((key) => !routes.reachesQueue(queue, key));
      if (unrouted.length === 0 || routes.isUndecidable(exchange)) continue;
      const cause = `${quoteName(exchange)} routes ${formatNameList(unrouted)} to no queue`;
      if (key !== undefined) yield createUnroutableFinding(cause, addQueueFix);
      else {
        const message = describeLoss(`dead letters keep their routing keys, and ${cause}`);
        yield createFinding(
          "dead-letter-key-unrouted",
          getDeadLetterPath(queue),
          message,
          "Set `routingKey` in `deadLetter`, or bind these keys.",
        );
      }
    }
  }
}

/** A node of the cycle search: a message with routing key `key`, in one queue or about to enter several. */
type RouteState = { at: Declared<Queue> | Declared<Queue>[]; key: string };

function* checkCycles({ view, queues }: RuleContext, routes: DeadLetterRoutes): Findings {
  const states = new Map<RouteState["at"], Map<string, RouteState>>();
  const getState = (at: RouteState["at"], key: string) =>
    states
      .getOrInsertComputed(at, () => new Map<string, RouteState>())
      .getOrInsertComputed(key, () => ({ at, key }));
  const getQueueState = (queue: Declared<Queue>, arrivedAs: string) =>
    getState(queue, routes.getOutboundKey(queue, arrivedAs));
  const listKeys = (queue: Queue) => {
    const keys = routes.listInboundKeys(queue);
    return keys.length > 0 ? keys : [ANY_KEY];
  };
  const getDeathReason = (queue: Declared<Queue>): DeathReason | undefined => {
    const settings = view.getSettings(queue);
    if (!hasDeadLetterExchange(settings)) return undefined;
    if (settings["message-ttl"] !== undefined) return "expired";
    return findLengthLimitKey(settings) && getOverflowBehavior(queue.type, settings) !== "reject-publish"
      ? "maxlen"
      : undefined;
  };
  // The queues of a set that dead-letter by themselves, grouped by `dependsOnKey`. Those that do not depend on it
  // need one visit.
  const senders = new Map<DestinationSet, Map<boolean, Declared<Queue>[]>>();
  const groupSenders = (destinations: DestinationSet) =>
    senders.getOrInsertComputed(destinations, () =>
      Map.groupBy(
        [...destinations].flatMap((name) => view.queues.get(name) ?? []).filter(getDeathReason),
        (queue) => routes.dependsOnKey(queue),
      ),
    );
  const listNextStates = ({ at, key }: RouteState): RouteState[] => {
    if (Array.isArray(at)) return at.map((queue) => getQueueState(queue, key));
    return routes
      .routeDeadLetter(at, key, getDeathReason(at) ?? "rejected")
      .destinationSets.flatMap((destinations) => [
        // The search visits a set only once, which could miss a queue that dead-letters to itself.
        ...(destinations.has(at.name) ? [getState(at, key)] : []),
        ...[...groupSenders(destinations)].map(([dependsOnKey, senderGroup]) =>
          getState(senderGroup, dependsOnKey ? key : ANY_KEY),
        ),
      ]);
  };
  const starts = queues
    .filter(getDeathReason)
    .flatMap((queue) => listKeys(queue).map((key) => getQueueState(queue, key)));
  const reported = new Set<Queue>();
  const filterExpiring = (states: RouteState[]) =>
    states.filter(({ at }) => Array.isArray(at) || getDeathReason(at) === "expired");
  const searches = [
    [
      "dead-letter-cycle",
      "expired",
      findCycles(filterExpiring(starts), (from) => filterExpiring(listNextStates(from))),
    ],
    ["dead-letter-loop", "expired or overflowed", findCycles(starts, listNextStates)],
  ] as const;
  for (const [rule, reasonText, search] of searches) {
    for (const cycle of search) {
      const members = cycle.flatMap(({ at }) => (Array.isArray(at) ? [] : [at]));
      const queue = members.find(({ origin }) => !origin.generated);
      if (!queue || members.some((member) => reported.has(member))) continue;
      for (const member of members) reported.add(member);
      const message = `${reasonText} messages cycle through ${formatNameList(members.map(({ name }) => name))}, and the broker drops a message that returns without having been rejected`;
      yield createFinding(
        rule,
        getDeadLetterPath(queue),
        message,
        "Send one of these queues' dead letters to a queue that keeps them, or use `retry`.",
      );
    }
  }
  for (const queue of queues) {
    if (reported.has(queue) || queue.origin.queue?.retry) continue;
    const returnsToQueue = (key: string) =>
      routes
        .routeDeadLetter(queue, key, "rejected")
        .destinationSets.some((destinations) => destinations.has(queue.name));
    if (!listKeys(queue).some(returnsToQueue)) continue;
    const message = "a rejected message returns to this queue at once, and is delivered again without end";
    yield createFinding(
      "dead-letter-loop",
      getDeadLetterPath(queue),
      message,
      "Use `retry`, or send dead letters to another queue.",
    );
  }
}

/** Maps each dead-letter queue's name to whether any of its sources uses the at-most-once strategy. */
function findDeadLetterQueues({ view, queues }: RuleContext, routes: DeadLetterRoutes): Map<string, boolean> {
  // The destination of a wait queue is a work queue, not a dead-letter queue.
  const sources = queues.filter(({ origin }) => origin.queue?.delay === undefined);
  const listDestinationSets = (queue: Queue) =>
    new Set(
      [queue.name, ...routes.listInboundKeys(queue)].flatMap(
        (key) => routes.routeDeadLetter(queue, key, "maxlen").destinationSets,
      ),
    );
  const deadLetterQueues = new Map<string, boolean>();
  for (const [destinations, senders] of groupByEach(sources, listDestinationSets)) {
    const atMostOnce = senders.filter((queue) => !usesAtLeastOnce(view.getSettings(queue)));
    for (const name of destinations) {
      const isOther = (sender: Queue) => sender.name !== name;
      if (senders.some(isOther))
        deadLetterQueues.set(name, deadLetterQueues.get(name) || atMostOnce.some(isOther));
    }
  }
  return deadLetterQueues;
}

function* checkDeadLetterQueueLimits(
  { view, queues }: RuleContext,
  deadLetterQueues: Map<string, boolean>,
): Findings {
  for (const queue of queues) {
    const settings = view.getSettings(queue);
    const limitKey = findLengthLimitKey(settings);
    if (
      !deadLetterQueues.get(queue.name) ||
      !limitKey ||
      getOverflowBehavior(queue.type, settings) !== "reject-publish"
    )
      continue;
    const message =
      queue.type === "classic"
        ? "once this queue is full, further dead letters are dropped, because nothing can refuse them"
        : "this limit does not hold against dead letters that are sent at most once";
    const fix =
      "Remove the limit and watch `alerts.deadLetters`, or give the sources `strategy: at-least-once`.";
    yield createFinding("dead-letter-queue-limit", getSettingPath(queue, limitKey), message, fix);
  }
}

export function* checkDeadLetters(context: RuleContext): Findings {
  const { view } = context;
  if (![...view.queues.values()].some((queue) => view.getDeadLetterTarget(queue)))
    return yield* checkLengthLimits(context, new Set());
  const routes = new DeadLetterRoutes(context);
  yield* checkDestinations(context, routes);
  yield* checkCycles(context, routes);
  const deadLetterQueues = findDeadLetterQueues(context, routes);
  yield* checkDeadLetterQueueLimits(context, deadLetterQueues);
  yield* checkLengthLimits(context, new Set(deadLetterQueues.keys()));
}
