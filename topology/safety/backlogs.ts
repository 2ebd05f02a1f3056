// The violations that lose messages which are in a queue now.
import { formatCount, quoteName } from "../../util/text.ts";
import type { Queue } from "../model/objects.ts";
import { getLimit, getOverflowBehavior, rejectsPublishes } from "../rabbitmq/queue-limits.ts";
import {
  type ContentsContext,
  describeConsent,
  describeQueueCounts,
  hasMessages,
  isInUse,
  mayDiscard,
} from "./contents.ts";
import { isWorking, type Route, type RouteFinder } from "./routes.ts";
import { isLeavingAtLeastOnce, isLowered, isRetentionShortened } from "./settings.ts";
import { findSinkNames, type Loss, Simulation, UNKNOWN_COUNT } from "./simulation.ts";
import type { Timeline } from "./timeline.ts";
import type { QueueContents, Violation } from "./types.ts";
import type { QueueState } from "./vhost-state.ts";

export interface BacklogContext extends ContentsContext {
  timeline: Timeline;
  routes: RouteFinder;
  /** The contents of the affected queues, by name. */
  contentsByName: ReadonlyMap<string, QueueContents>;
}

/** Violations by the name of the queue that holds the messages, so that each backlog is reported once. */
type QueueViolations = Iterable<[queueName: string, Violation]>;

function* checkDeletedQueues({ timeline, getContents, consent }: BacklogContext): QueueViolations {
  const createViolation = (
    object: Violation["object"],
    contents: QueueContents,
    section: string,
  ): Violation => ({
    kind: "in-use",
    object,
    reason: `it would be deleted with ${describeQueueCounts(contents)}`,
    fix: `Drain it and stop its consumers, or list it under ${section}.`,
  });
  const isGuarded = (queue: Queue) => isInUse(getContents(queue)) && !mayDiscard(consent, queue);
  for (const { step, before } of timeline.transitions) {
    for (const object of step.action === "delete" ? step.objects : []) {
      if (object.kind === "queue" && isGuarded(object)) {
        const section = "the vhost's `retired` with `moveTo: QUEUE` or `discard`";
        yield [object.name, createViolation(object, getContents(object), section)];
      }
      if (object.kind !== "vhost") continue;
      const queues = [...before.queues.values()].map(({ queue }) => queue).filter(isGuarded);
      const total = { messages: 0, consumers: 0 };
      for (const { messages = 0, consumers } of queues.map(getContents)) {
        total.messages += messages;
        total.consumers += consumers;
      }
      const violation = createViolation(object, total, "the top-level `retired` as `discard`");
      for (const { name } of queues) yield [name, violation];
    }
  }
}

/** The losses that a policy causes without dead-lettering: a stream's retention, and leaving at-least-once. */
function* checkPolicyChanges({ timeline, contentsByName, consent }: BacklogContext): QueueViolations {
  for (const { step, before, after } of timeline.transitions) {
    if (before === after || step.action === "rebuildQueues") continue;
    for (const name of after.changedQueueNames) {
      const [previous, current, contents] = [
        before.queues.get(name),
        after.queues.get(name),
        contentsByName.get(name),
      ];
      if (!previous || !current || !contents || !hasMessages(contents) || mayDiscard(consent, current.queue))
        continue;
      const createViolation = (kind: Violation["kind"], loss: string, remedy: string): Violation => ({
        kind,
        object: current.queue,
        reason: `it has ${describeQueueCounts(contents)}, and ${loss}`,
        fix: `${remedy} ${describeConsent(current.queue)}`,
      });
      if (isRetentionShortened(previous, current, contents.bytes)) {
        const loss = "the shorter retention would delete its older messages";
        yield [name, createViolation("expiry", loss, "Keep the present retention.")];
      }
      if (isLeavingAtLeastOnce(previous, current) && contents.heldDeadLetters !== 0) {
        const loss = "leaving at-least-once would discard the dead letters that it holds";
        yield [
          name,
          createViolation("held-dead-letters", loss, "Retry when its dead letters have been delivered."),
        ];
      }
    }
  }
}

export const holdsOnlyDeadLetters = ({ heldDeadLetters, messages, consumers }: QueueContents): boolean =>
  Boolean(heldDeadLetters) && heldDeadLetters === messages && consumers === 0;

/** Held dead letters cannot be copied, so a rebuild or a move would wait for them without end. */
function* checkHeldDeadLetters({ timeline, routes, contentsByName }: BacklogContext): QueueViolations {
  const isFull = (target: QueueState | undefined) =>
    target !== undefined &&
    rejectsPublishes(target.queue.type, target.settings) &&
    contentsByName.get(target.queue.name)?.consumers === 0 &&
    (contentsByName.get(target.queue.name)?.messages ?? 0) >= getLimit(target.settings, "max-length");
  for (const { step, before } of timeline.transitions) {
    for (const { from } of step.action === "rebuildQueues" || step.action === "moveQueues"
      ? step.objects
      : []) {
      const [source, contents] = [before.queues.get(from.name), contentsByName.get(from.name)];
      if (!source || !contents?.heldDeadLetters) continue;
      const route = routes.findDeadLetterRoute(before, source);
      const isStalled = holdsOnlyDeadLetters(contents) && !contents.areDeadLettersInFlight;
      if (
        !isStalled &&
        isWorking(route) &&
        !route.destinations.some((name) => isFull(before.queues.get(name)))
      )
        continue;
      const reason = `it holds ${formatCount(contents.heldDeadLetters, "dead letter")} that no queue has accepted, and they cannot be read`;
      const fix = "Repair its dead-letter path, and wait up to three minutes for their delivery.";
      yield [from.name, { kind: "held-dead-letters", object: from, reason, fix }];
    }
  }
}

/** Whether the user accepts the loss of every queue that `route` no longer reaches. */
const areMissedQueuesDiscarded = ({ timeline, consent }: BacklogContext, route: Route | undefined) =>
  route !== undefined &&
  route.missedDestinations.length > 0 &&
  route.missedDestinations.every((name) => {
    const missed = timeline.initial.queues.get(name);
    return missed && mayDiscard(consent, missed.queue);
  });

/** Any message can be rejected or have its own expiration, so a backlog needs its dead-letter path even without a TTL. */
function* checkDeadLetterPaths(context: BacklogContext): QueueViolations {
  const { timeline, routes, contentsByName, consent } = context;
  const { initial, final } = timeline;
  for (const [name, contents] of contentsByName) {
    const [original, last] = [initial.queues.get(name), timeline.findSuccessor(final, name)];
    if (!original || !last || !hasMessages(contents) || mayDiscard(consent, original.queue)) continue;
    const route = routes.findDeadLetterRoute(final, last);
    if (!route?.isBroken || areMissedQueuesDiscarded(context, route)) continue;
    if (!isWorking(routes.findDeadLetterRoute(initial, original))) continue;
    const missed = route.missedDestinations
      .map((missedName) => initial.queues.get(missedName)?.queue)
      .find((queue) => queue && !mayDiscard(consent, queue));
    const fix = `Let ${quoteName(name)} drain first. ${describeConsent(missed ?? original.queue)}`;
    const counts = describeQueueCounts(contents);
    const reason = missed
      ? `messages may still be on their way to it from ${quoteName(name)}, which has ${counts}, and their path would be removed`
      : `it has ${counts}, and its dead letters would reach no queue`;
    yield [name, { kind: "broken-path", object: missed ?? original.queue, reason, fix }];
  }
}

function describeLoss({ timeline }: BacklogContext, { origin, at, cause, route }: Loss) {
  const { queue, settings } = at;
  const deadLettering = route ? "and its dead letters would reach no queue" : "with no dead-letter exchange";
  if (cause === "deleted")
    return {
      kind: "broken-path",
      effect: "the update deletes that queue",
      remedy: "keep that queue",
    } as const;
  if (cause === "expires") {
    const effect = "`expires` would delete the idle queue with its messages";
    return { kind: "expiry", effect, remedy: "leave `expires` out" } as const;
  }
  if (cause === "message-ttl") {
    const original = timeline.initial.queues.get(origin);
    const isInherited = original?.queue.name === queue.name && !isLowered(original, at, cause);
    const effect = `its messages would ${isInherited ? "still expire" : `expire after ${settings[cause]} ms`}, ${deadLettering}`;
    return { kind: "expiry", effect, remedy: `give ${quoteName(queue.name)} a \`deadLetter\`` } as const;
  }
  const limit = `${cause} ${settings[cause]}`;
  const overflow = getOverflowBehavior(queue.type, settings);
  const effect =
    overflow === "drop-head" && settings[cause] !== 0
      ? `${limit} with drop-head would trim it, ${deadLettering}`
      : `${limit} with ${overflow} would drop what exceeds it`;
  const remedy = `raise the limit of ${quoteName(queue.name)}${overflow === "drop-head" ? ", or give it a `deadLetter`" : ""}`;
  return { kind: "overflow", effect, remedy } as const;
}

/** The first of `losses` by whose time more messages are lost than in `baseline`. Both are in order of time. */
function findAdditionalLoss(losses: Loss[], baseline: Loss[]): Loss | undefined {
  let [balance, index] = [0, 0];
  return losses.find(({ count, time }) => {
    for (let next = baseline[index]; next && next.time <= time; next = baseline[++index])
      balance -= next.count;
    balance += count;
    return balance > 0;
  });
}

/** Reports the backlogs that overflow or expiry would drop in greater numbers, or sooner, than without the steps. */
function* checkSimulatedLosses(context: BacklogContext): QueueViolations {
  const { timeline, routes, contentsByName, consent } = context;
  const { initial, final, transitions } = timeline;
  const isPublishing = transitions.some(({ step }) => step.action === "publish");
  if (!isPublishing && !contentsByName.values().some(hasMessages)) return;
  const sinkNames = isPublishing ? new Set<string>() : findSinkNames(timeline, contentsByName);
  function simulateLosses(applied: Timeline["transitions"]): Loss[] {
    const simulation = new Simulation(timeline, routes, contentsByName, sinkNames);
    for (const transition of applied) simulation.applyTransition(transition);
    simulation.runExpiries();
    return simulation.losses;
  }
  const losses = simulateLosses(transitions).filter(
    ({ at, route }) => !mayDiscard(consent, at.queue) && !areMissedQueuesDiscarded(context, route),
  );
  if (losses.length === 0) return;
  const baseline = Map.groupBy(simulateLosses([]), ({ origin }) => origin);
  for (const [origin, originLosses] of Map.groupBy(losses, ({ origin }) => origin)) {
    const source = initial.queues.get(origin) ?? final.queues.get(origin);
    const loss = findAdditionalLoss(originLosses, baseline.get(origin) ?? []);
    if (!source || !loss || mayDiscard(consent, source.queue)) continue;
    const { kind, effect, remedy } = describeLoss(context, loss);
    const lostCount = originLosses
      .filter(({ at, cause }) => at.queue.name === loss.at.queue.name && cause === loss.cause)
      .reduce((sum, { count }) => sum + count, 0);
    const amount = lostCount > UNKNOWN_COUNT / 2 ? "messages" : formatCount(lostCount, "message");
    const location =
      loss.at.queue.name === origin ? "" : `${amount} would be lost in ${quoteName(loss.at.queue.name)}: `;
    const reason = `it has ${describeQueueCounts(context.getContents(source.queue))}, and ${location}${effect}`;
    const fix = `Let it drain first, or ${remedy}. ${describeConsent(source.queue)}`;
    yield [origin, { kind, object: source.queue, reason, fix }];
  }
}

export function checkBacklogs(context: BacklogContext): Violation[] {
  const violations = new Map<string, Violation>();
  for (const check of [
    checkDeletedQueues,
    checkPolicyChanges,
    checkHeldDeadLetters,
    checkDeadLetterPaths,
    checkSimulatedLosses,
  ])
    for (const [name, violation] of check(context)) violations.getOrInsert(name, violation);
  return [...new Set(violations.values())];
}
