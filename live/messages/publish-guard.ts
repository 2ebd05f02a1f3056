// Asks the safety analysis whether the messages that a replay or a restore publishes would cause a loss.
import { getObjectId } from "../../topology/model/identity.ts";
import type { Queue } from "../../topology/model/objects.ts";
import { getLimit } from "../../topology/rabbitmq/queue-limits.ts";
import { analyzeSafety } from "../../topology/safety/index.ts";
import type { Consent, ObservedBroker, QueueContents } from "../../topology/safety/types.ts";
import { quoteName } from "../../util/text.ts";
import type { LiveQueue } from "./queues.ts";
import { getWorstCaseContents, hasUnknownLength } from "./safety.ts";

export interface PublishScope {
  broker: ObservedBroker;
  queues: LiveQueue[];
  consent: Consent;
  /** Returns the contents of `queues` by id. */
  readContents(queues: Queue[]): Promise<ReadonlyMap<string, QueueContents>>;
  /** The queue that each published message is removed from. */
  source?: LiveQueue;
}

interface Volume {
  messages: number;
  bytes: number;
}

interface Target {
  published: Volume;
  /** A volume that the analysis has found safe, so that it need not run for each message. */
  approved: Volume;
  /** Whether every publish waited until the queue was below its `max-length`. */
  isLengthEnforced: boolean;
  risk?: string;
}

/** How far beyond the published volume to ask, in order of preference. */
const HEADROOM_FACTORS = [4, 1.5, 1.1, 1.01, 1];
const REMOVAL_KEYS = ["max-length", "max-length-bytes", "message-ttl", "expires"];

/** Each queue is read once, before it gets a message, and consumers are assumed to free no bytes afterwards. */
export class PublishGuard {
  private readonly scope: PublishScope;
  private readonly queuesById: Map<string, LiveQueue>;
  private readonly targets = new Map<LiveQueue, Target>();
  private readonly contents = new Map<string, QueueContents>();
  private removedCount = 0;

  constructor(scope: PublishScope) {
    this.scope = scope;
    this.queuesById = new Map(scope.queues.map((queue) => [getObjectId(queue), queue]));
  }

  /** Records a message of `bytes` for each of `queues`. If it must not be published, returns the reason instead. */
  async admitMessage(
    queues: LiveQueue[],
    bytes: number,
    isLengthEnforced: boolean,
  ): Promise<string | undefined> {
    for (const queue of queues.filter(canRemoveMessages)) {
      const empty = { messages: 0, bytes: 0 };
      const target = this.targets.getOrInsert(queue, { published: empty, approved: empty, isLengthEnforced });
      if (target.isLengthEnforced && !isLengthEnforced)
        Object.assign(target, { isLengthEnforced, approved: empty });
      const volume = { messages: target.published.messages + 1, bytes: target.published.bytes + bytes };
      // Later messages are refused too, so that those published stay in order.
      target.risk ??= await this.approveVolume(target, volume);
      if (target.risk) return target.risk;
      target.published = volume;
    }
    this.removedCount++;
    return undefined;
  }

  private async approveVolume(target: Target, { messages, bytes }: Volume): Promise<string | undefined> {
    const previous = target.approved;
    if (messages <= previous.messages && bytes <= previous.bytes) return undefined;
    let risk: string | undefined;
    for (const factor of HEADROOM_FACTORS) {
      // The last attempt takes back the headroom of the other targets.
      if (factor === 1) for (const other of this.targets.values()) other.approved = other.published;
      target.approved = { messages: Math.ceil(messages * factor), bytes: Math.ceil(bytes * factor) };
      risk = await this.findRisk();
      if (!risk) return undefined;
    }
    target.approved = target.published;
    return risk;
  }

  /** Analyses the approved volumes of all targets together, since they may share a dead-letter queue. */
  private async findRisk(): Promise<string | undefined> {
    const { broker, consent, source } = this.scope;
    const targets = [...this.targets].filter(([, { approved }]) => approved.messages > 0);
    const probe = targets.map(([to, { approved }]) => ({ to, ...approved }));
    await this.readMissingContents(
      analyzeSafety(broker, [{ action: "publish", objects: probe }]).requiredQueues,
    );
    const contents = new Map(this.contents);
    const objects = targets.map(([to, { approved, isLengthEnforced }]) => {
      const { messages: count = 0, bytes = 0, consumers = 0 } = contents.get(getObjectId(to)) ?? {};
      const maxLength =
        isLengthEnforced && !hasUnknownLength(to, broker.version)
          ? getLimit(to.settings, "max-length")
          : Infinity;
      const messages = Math.max(0, Math.min(count, maxLength - 1));
      contents.set(getObjectId(to), { messages, bytes, consumers });
      // The analysis attributes no bytes to an empty queue.
      const unattributedBytes = messages === 0 ? bytes : 0;
      return {
        to,
        messages: Math.min(approved.messages, maxLength - messages),
        bytes: approved.bytes + unattributedBytes,
      };
    });
    const sourceContents = source && contents.get(getObjectId(source));
    if (source && sourceContents?.messages) {
      const removedCount = Math.max(this.removedCount + 1, ...objects.map(({ messages }) => messages));
      const share = Math.max(0, 1 - removedCount / sourceContents.messages);
      const [messages, bytes] = [sourceContents.messages * share, (sourceContents.bytes ?? 0) * share];
      contents.set(getObjectId(source), { ...sourceContents, messages: Math.round(messages), bytes });
    }
    const [violation] = analyzeSafety(broker, [{ action: "publish", objects }]).findViolations(
      contents,
      consent,
    );
    if (!violation) return undefined;
    const { name } = violation.object as Queue;
    const remedy =
      violation.kind === "expiry" ? "Start its consumers first" : "Set `overflow: reject-publish` on it";
    return `publishing to ${quoteName(name)} could lose messages: ${violation.reason}. ${remedy}, or accept the loss with WARREN_DISCARD=${name}`;
  }

  private async readMissingContents(requiredQueues: Queue[]): Promise<void> {
    const queues = requiredQueues
      .filter((queue) => !this.contents.has(getObjectId(queue)))
      .flatMap((queue) => this.queuesById.get(getObjectId(queue)) ?? []);
    if (queues.length === 0) return;
    const contents = await this.scope.readContents(queues);
    for (const queue of queues) {
      const id = getObjectId(queue);
      this.contents.set(id, getWorstCaseContents(queue, this.scope.broker.version, contents.get(id)));
    }
  }
}

const canRemoveMessages = ({ type, settings }: LiveQueue) =>
  type !== "stream" && REMOVAL_KEYS.some((key) => key in settings);
