// Follows the queued messages through the steps, and then through every expiry, as if no client were connected.
// Messages with the same origin and deadline move as one batch, so the cost does not depend on their number.
import {
  getLimit,
  getOverflowBehavior,
  hasDeadLetterExchange,
  usesAtLeastOnce,
} from "../rabbitmq/queue-limits.ts";
import type { DeathReason, Route, RouteFinder } from "./routes.ts";
import {
  getDropHeadLimit,
  isDropHeadLimitLowered,
  isLowered,
  LENGTH_KEYS,
  type LengthKey,
} from "./settings.ts";
import type { Timeline, Transition } from "./timeline.ts";
import type { QueueContents } from "./types.ts";
import type { QueueState, VhostState } from "./vhost-state.ts";

/** Stands for a message count that the broker does not report. */
export const UNKNOWN_COUNT = 1e12;
/** A new arrival that may stay this long in a queue has reached its destination: the expiry is that queue's retention. */
const MIN_RETENTION_MS = 3_600_000;
/** Consumers are assumed to receive a backlog within this time, plus `CONSUMPTION_MS_PER_MESSAGE` for each message. */
const CONSUMPTION_DELAY_MS = 60_000;
const CONSUMPTION_MS_PER_MESSAGE = 1000;

/** Average sizes are fractional, so a total that equals a limit can exceed it by a rounding error. */
const ROUNDING_TOLERANCE = 0.01;

interface Batch {
  /** The queue that holds the messages initially, or to which a step publishes them. */
  origin: string;
  count: number;
  /** Undefined if the statistics have no size. */
  messageBytes?: number;
  /** In milliseconds after the last step. */
  expiryTime: number;
  /** Whether the messages entered their queue as dead letters or by a `publish` step. */
  isNewArrival: boolean;
}

export interface Loss {
  origin: string;
  count: number;
  /** In milliseconds after the last step. 0 is during the steps. */
  time: number;
  /** The queue that drops the messages. */
  at: QueueState;
  /** The setting that removes them, or `deleted` if a step deletes the queue. */
  cause: LengthKey | "message-ttl" | "expires" | "deleted";
  /** The queue's broken dead-letter route. Undefined if it has none, or does not use it. */
  route?: Route;
}

/** A queue's batches, oldest first, with their totals by the key of the limit that applies to each. */
class Backlog {
  private batches: Batch[] = [];
  readonly totals = { "max-length": 0, "max-length-bytes": 0 };

  addBatch(batch: Batch): void {
    this.batches.push(batch);
    this.updateTotals(batch, batch.count);
  }

  removeBatches(isSelected: (batch: Batch) => boolean = () => true): Batch[] {
    const { true: removed = [], false: retained = [] } = Object.groupBy(
      this.batches,
      (batch) => `${isSelected(batch)}`,
    );
    this.batches = retained;
    for (const batch of removed) this.updateTotals(batch, -batch.count);
    return removed;
  }

  /** Removes the oldest messages until the total for `key` is within `limit`. */
  removeExcess(key: LengthKey, limit: number): Batch[] {
    const removed: Batch[] = [];
    for (
      let head = this.batches[0];
      head && this.totals[key] > limit + ROUNDING_TOLERANCE;
      head = this.batches[0]
    ) {
      const count = Math.min(
        head.count,
        Math.ceil((this.totals[key] - limit - ROUNDING_TOLERANCE) / getWeight(head, key)),
      );
      this.updateTotals(head, -count);
      removed.push({ ...head, count });
      if (count === head.count) this.batches.shift();
      else this.batches[0] = { ...head, count: head.count - count };
    }
    return removed;
  }

  private updateTotals(batch: Batch, count: number): void {
    for (const key of LENGTH_KEYS) this.totals[key] += count * getWeight(batch, key);
  }
}

const getWeight = ({ messageBytes = 0 }: Batch, key: LengthKey) => (key === "max-length" ? 1 : messageBytes);

/**
 * The queues that could take every message of `contents` and keep it, before and after the steps. Skipping them keeps
 * a fanout dead-letter exchange from multiplying its sources by its destinations.
 */
export function findSinkNames(
  { initial, final }: Timeline,
  contents: ReadonlyMap<string, QueueContents>,
): Set<string> {
  const totals = { "max-length": 0, "max-length-bytes": 0 };
  for (const { messages = UNKNOWN_COUNT, bytes = messages && Infinity } of contents.values()) {
    totals["max-length"] += messages;
    totals["max-length-bytes"] += bytes;
  }
  const keepsEverything = (state: QueueState | undefined) =>
    state !== undefined &&
    LENGTH_KEYS.every((key) => getLimit(state.settings, key) >= totals[key]) &&
    getLimit(state.settings, "expires") >= MIN_RETENTION_MS &&
    getLimit(state.settings, "message-ttl") >=
      (hasDeadLetterExchange(state.settings) ? Infinity : MIN_RETENTION_MS);
  return new Set(
    contents
      .keys()
      .filter((name) => [initial, final].every(({ queues }) => keepsEverything(queues.get(name)))),
  );
}

export class Simulation {
  readonly losses: Loss[] = [];
  private readonly initial: VhostState;
  private state: VhostState;
  private time = 0;
  private readonly routes: RouteFinder;
  /** By queue name, for every affected queue. Any other queue keeps what it receives. */
  private readonly contents: ReadonlyMap<string, QueueContents>;
  /** The affected queues that keep every dead letter too. */
  private readonly sinkNames: ReadonlySet<string>;
  private readonly backlogs = new Map<string, Backlog>();
  private readonly countsByOrigin = new Map<string, number>();
  /** By origin, then by queue. Bounds what cycles and alternative routes deliver to the origin's message count. */
  private readonly arrivalCounts = new Map<string, Map<string, number>>();
  private readonly affectedDestinations = new Map<Route, string[]>();
  /** Pending dead letters. A list instead of recursion, because a dead-letter chain can be as long as the topology. */
  private readonly arrivals: { name: string; batch: Batch; isAtLeastOnce: boolean }[] = [];
  /** The times at which messages or queues expire, latest first, and the queues for each. */
  private readonly eventTimes: number[] = [];
  private readonly namesByTime = new Map<number, Set<string>>();

  constructor(
    { initial }: Timeline,
    routes: RouteFinder,
    contents: ReadonlyMap<string, QueueContents>,
    sinkNames: ReadonlySet<string>,
  ) {
    this.sinkNames = sinkNames;
    this.initial = initial;
    this.state = initial;
    this.routes = routes;
    this.contents = contents;
    for (const [name, { messages: count = UNKNOWN_COUNT, bytes }] of contents) {
      const source = initial.queues.get(name);
      if (count === 0 || !source || source.queue.type === "stream") continue;
      this.addOriginBatch(name, count, bytes, {
        expiryTime: getLimit(source.settings, "message-ttl"),
        isNewArrival: false,
      });
    }
    // Unacknowledged messages can exceed a limit, and overflow when they are requeued, with or without the steps.
    for (const name of [...this.backlogs.keys()]) this.trimBacklog(name);
    this.deliverDeadLetters();
  }

  applyTransition({ step, before, after }: Transition): void {
    if (step.action === "publish") {
      for (const { to, messages, bytes } of step.objects.filter(
        ({ to, messages }) => messages > 0 && to.type !== "stream",
      )) {
        const { settings = {} } = this.state.queues.get(to.name) ?? {};
        const expiryTime = this.hasConsumers(to.name) ? Infinity : getLimit(settings, "message-ttl");
        this.addOriginBatch(to.name, messages, bytes, { expiryTime, isNewArrival: true });
        this.trimBacklog(to.name);
      }
    }
    const moves = step.action === "moveQueues" ? step.objects : [];
    for (const { from, to } of moves) this.republishBacklog(before, from.name, to.name);
    this.deliverDeadLetters();
    if (before === after) return;

    this.state = after;
    for (const { from, to } of step.action === "rebuildQueues" ? step.objects : moves)
      this.republishBacklog(before, from.name, to.name);
    for (const name of after.changedQueueNames) {
      const [previous, backlog] = [before.queues.get(name), this.backlogs.get(name)];
      if (!previous || !backlog) continue;
      if (!after.queues.has(name)) this.recordLosses(backlog.removeBatches(), previous, "deleted");
      // A rebuild repeats this check with the exact size, so only a policy needs to assume one.
      else this.trimBacklog(name, step.action === "rebuildQueues" ? undefined : previous);
    }
    this.deliverDeadLetters();
  }

  /** Lets time pass until no message or queue can expire. */
  runExpiries(): void {
    for (const name of this.contents.keys()) this.scheduleExpiry(name, this.getQueueExpiryTime(name));
    for (let time = this.eventTimes.pop(); time !== undefined; time = this.eventTimes.pop()) {
      this.time = time;
      const names = this.namesByTime.get(time) ?? [];
      this.namesByTime.delete(time);
      for (const name of names) this.expireMessages(name);
      this.deliverDeadLetters();
    }
  }

  private addOriginBatch(
    origin: string,
    count: number,
    bytes: number | undefined,
    fields: Pick<Batch, "expiryTime" | "isNewArrival">,
  ): void {
    const total = (this.countsByOrigin.get(origin) ?? 0) + count;
    this.countsByOrigin.set(origin, total);
    this.arrivalCounts.set(origin, new Map([[origin, total]]));
    const messageBytes = bytes === undefined ? undefined : bytes / count;
    this.enqueueBatch(origin, { origin, count, messageBytes, ...fields });
  }

  private enqueueBatch(name: string, batch: Batch): void {
    this.backlogs.getOrInsertComputed(name, () => new Backlog()).addBatch(batch);
    this.scheduleExpiry(name, batch.expiryTime);
  }

  private scheduleExpiry(name: string, time: number): void {
    if (time === Infinity) return;
    const createEvent = () => {
      this.eventTimes.splice(this.eventTimes.findLastIndex((other) => other > time) + 1, 0, time);
      return new Set<string>();
    };
    this.namesByTime.getOrInsertComputed(time, createEvent).add(name);
  }

  /** A copy restarts the TTL, under the target's settings. It keeps every message in a queue that rejects publishes. */
  private republishBacklog(before: VhostState, sourceName: string, targetName: string): void {
    const [source, target] = [before.queues.get(sourceName), this.state.queues.get(targetName)];
    if (!source || !target) return;
    const isRebuild = sourceName === targetName;
    const backlog = this.backlogs.get(sourceName);
    if (!backlog) return;
    const ttl = getLimit(target.settings, "message-ttl");
    const isConsumedInTime =
      this.hasConsumers(targetName) &&
      ttl >= CONSUMPTION_DELAY_MS + backlog.totals["max-length"] * CONSUMPTION_MS_PER_MESSAGE;
    const batches = backlog.removeBatches();
    if (target.queue.type === "stream") return;
    if (getLimit(target.settings, "max-length") === 0) {
      this.recordLosses(batches, target, "max-length");
      return;
    }
    for (const batch of batches)
      this.enqueueBatch(targetName, { ...batch, expiryTime: isConsumedInTime ? Infinity : ttl });
    if (!isRebuild) this.trimBacklog(targetName, source);
  }

  /** Applies `drop-head`. Messages of unknown size exceed a byte limit that is lower than that of `previous`. */
  private trimBacklog(name: string, previous?: QueueState): void {
    const [current, backlog] = [this.state.queues.get(name), this.backlogs.get(name)];
    if (!current || !backlog) return;
    for (const key of LENGTH_KEYS)
      this.deadLetterBatches(backlog.removeExcess(key, getDropHeadLimit(current, key)), current, key);
    if (!previous || !isDropHeadLimitLowered(previous, current, "max-length-bytes")) return;
    const unknownSizes = backlog.removeBatches(({ messageBytes }) => messageBytes === undefined);
    this.deadLetterBatches(unknownSizes, current, "max-length-bytes");
  }

  private deadLetterBatches(batches: Batch[], source: QueueState, cause: Loss["cause"]): void {
    if (batches.length === 0) return;
    const reason: DeathReason = cause === "message-ttl" ? "expired" : "maxlen";
    const route = this.routes.findDeadLetterRoute(this.state, source, reason);
    if (!route || route.isBroken) {
      this.recordLosses(batches, source, cause, route);
      return;
    }
    const isAtLeastOnce = source.queue.type === "quorum" && usesAtLeastOnce(source.settings);
    const names = this.affectedDestinations.getOrInsertComputed(route, ({ destinations }) =>
      destinations.filter((name) => this.contents.has(name) && !this.sinkNames.has(name)),
    );
    for (const name of names) for (const batch of batches) this.arrivals.push({ name, batch, isAtLeastOnce });
  }

  private deliverDeadLetters(): void {
    for (const { name, batch, isAtLeastOnce } of this.arrivals) {
      const target = this.state.queues.get(name);
      const counts = this.arrivalCounts.get(batch.origin) as Map<string, number>;
      const earlierCount = counts.get(name) ?? 0;
      const count = Math.min(batch.count, (this.countsByOrigin.get(batch.origin) ?? 0) - earlierCount);
      if (!target || count === 0 || target.queue.type === "stream") continue;
      counts.set(name, earlierCount + count);
      const expiryTime = this.time + getLimit(target.settings, "message-ttl");
      const deadLetters = { ...batch, count, expiryTime, isNewArrival: true };
      if (this.time >= this.getQueueExpiryTime(name)) this.recordLosses([deadLetters], target, "expires");
      else this.acceptDeadLetters(target, deadLetters, isAtLeastOnce);
    }
    this.arrivals.length = 0;
  }

  /**
   * A full queue that rejects publishes loses dead letters only if it is classic and they are at-most-once. A quorum
   * queue admits those over its limit, and an at-least-once source retries until there is capacity.
   */
  private acceptDeadLetters(target: QueueState, batch: Batch, isAtLeastOnce: boolean): void {
    const { queue, settings } = target;
    const overflow = getOverflowBehavior(queue.type, settings);
    let { count } = batch;
    for (const key of overflow !== "drop-head" && queue.type === "classic" && !isAtLeastOnce
      ? LENGTH_KEYS
      : []) {
      const capacity = getLimit(settings, key) - (this.backlogs.get(queue.name)?.totals[key] ?? 0);
      const acceptedCount = capacity <= 0 ? 0 : Math.floor(capacity / getWeight(batch, key));
      if (acceptedCount >= count) continue;
      const rejected = [{ ...batch, count: count - acceptedCount }];
      if (overflow === "reject-publish-dlx") this.deadLetterBatches(rejected, target, key);
      else this.recordLosses(rejected, target, key);
      count = acceptedCount;
    }
    if (count > 0) this.enqueueBatch(queue.name, { ...batch, count });
    this.trimBacklog(queue.name);
  }

  private expireMessages(name: string): void {
    const [current, backlog] = [this.state.queues.get(name), this.backlogs.get(name)];
    if (!current || !backlog) return;
    // The broker does not dead-letter the messages of a queue that expires.
    if (this.time >= this.getQueueExpiryTime(name))
      this.recordLosses(backlog.removeBatches(), current, "expires");
    const expired = backlog.removeBatches(({ expiryTime }) => expiryTime <= this.time);
    this.deadLetterBatches(expired, current, "message-ttl");
  }

  private hasConsumers(name: string): boolean {
    return Boolean(this.contents.get(name)?.consumers);
  }

  /** Consumers keep a queue from expiring, unless the steps lower `expires` below the time that they may be away. */
  private getQueueExpiryTime(name: string): number {
    const [original, current] = [this.initial.queues.get(name), this.state.queues.get(name)];
    if (!current) return Infinity;
    const expires = getLimit(current.settings, "expires");
    const isNewlyShort =
      expires < CONSUMPTION_DELAY_MS && original && isLowered(original, current, "expires");
    return this.hasConsumers(name) && !isNewlyShort ? Infinity : expires;
  }

  private recordLosses(batches: Batch[], at: QueueState, cause: Loss["cause"], route?: Route): void {
    const isRetention =
      (cause === "message-ttl" || cause === "expires") &&
      !route &&
      getLimit(at.settings, cause) >= MIN_RETENTION_MS;
    for (const { origin, count, isNewArrival } of batches)
      if (!(isNewArrival && isRetention))
        this.losses.push({ origin, count, time: this.time, at, cause, route });
  }
}
