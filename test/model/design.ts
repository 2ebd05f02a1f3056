// The abstract topology that scenarios generate and edit, and its rendering as a Warren topology.

/** A TTL, wait or idle time that elapses within a scenario. */
export const SHORT_MS = 3000;
export const LONG_MS = 3_600_000;

export interface QueueDesign {
  name: string;
  type: "classic" | "quorum";
  settings: "arguments" | "policy";
  /** The routing key of its binding to the exchanges `events` and `later`. */
  key: string;
  maxLength?: number;
  overflow?: "drop-head" | "reject-publish" | "reject-publish-dlx";
  ttlMs?: number;
  expiresMs?: number;
  /** `own` is the generated QUEUE.dead. `next` is the following queue of the design, which makes chains without cycles. */
  deadLetter?: "own" | "next" | "retry";
  atLeastOnce?: boolean;
  maxPriority?: number;
  singleActiveConsumer?: boolean;
  /** The definition of a user's policy that matches only this queue. */
  policy?: { "max-length"?: number; "message-ttl"?: number };
  /** `discarded` is the user's consent to losing its messages. */
  state?: "removed" | "discarded";
}

export interface Design {
  /** A queue keeps its index through edits, renames and removal included. */
  queues: QueueDesign[];
  exchangeType: string;
  unroutable: "keep" | "drop" | "alternate";
  /** Whether the exchange `later` exists, and delays messages by SHORT_MS. */
  hasDelays: boolean;
}

/** The index of the declared queue that receives the dead letters of the queue at `index`, if there is one. */
export function getNextIndex({ queues }: Design, index: number): number | undefined {
  const next = queues[index + 1];
  return queues[index].deadLetter === "next" && next && !next.state ? index + 1 : undefined;
}

export const hasOwnDeadLetterQueue = ({ deadLetter }: QueueDesign) =>
  deadLetter === "own" || deadLetter === "retry";

const formatDuration = (milliseconds?: number) => milliseconds && `${milliseconds}ms`;

function renderDeadLetter(design: Design, index: number) {
  const queue = design.queues[index];
  const nextIndex = getNextIndex(design, index);
  if (queue.deadLetter === "retry") return { retry: [formatDuration(SHORT_MS)] };
  if (queue.deadLetter !== "own" && nextIndex === undefined) return {};
  const isAtLeastOnce = queue.atLeastOnce && queue.type === "quorum" && queue.overflow === "reject-publish";
  const deadLetter = {
    queue: nextIndex === undefined ? `${queue.name}.dead` : design.queues[nextIndex].name,
    strategy: isAtLeastOnce ? "at-least-once" : undefined,
  };
  return { deadLetter };
}

function renderQueue(design: Design, index: number) {
  const { type, settings, key, maxLength, overflow, singleActiveConsumer, ...queue } = design.queues[index];
  return {
    type,
    settings,
    maxLength,
    // `warren check` refuses reject-publish-dlx on a quorum queue, where it acts as drop-head.
    overflow: type === "quorum" && overflow === "reject-publish-dlx" ? "drop-head" : overflow,
    singleActiveConsumer,
    ttl: formatDuration(queue.ttlMs),
    expires: formatDuration(queue.expiresMs),
    maxPriority: type === "classic" ? queue.maxPriority : undefined,
    ...renderDeadLetter(design, index),
    bindings: (design.hasDelays ? ["events", "later"] : ["events"]).map((exchange) => ({ exchange, key })),
  };
}

/** The `retired` section that takes a vhost from `previous` to `design`. */
function renderRetirements(design: Design, previous: Design) {
  return Object.fromEntries(
    previous.queues.flatMap((old, index) => {
      const queue = design.queues[index];
      if (old.state || !queue) return [];
      const suffixes = hasOwnDeadLetterQueue(old) ? ["", ".dead"] : [""];
      if (queue.state === "discarded") return suffixes.map((suffix) => [old.name + suffix, "discard"]);
      if (queue.state || queue.name === old.name) return [];
      return suffixes
        .filter((suffix) => !suffix || hasOwnDeadLetterQueue(queue))
        .map((suffix) => [old.name + suffix, { moveTo: queue.name + suffix }]);
    }),
  );
}

/** A vhost's section of a topology file. `previous` is the design that the broker has, for renames. */
export function renderVhost(design: Design, previous = design, maxQueues?: number) {
  const declared = [...design.queues.entries()].filter(([, { state }]) => !state);
  const hasAlternate = design.unroutable === "alternate";
  return {
    unroutable: design.unroutable === "drop" ? "drop" : "keep",
    limits: maxQueues === undefined ? undefined : { maxQueues },
    exchanges: {
      events: { type: design.exchangeType, alternate: hasAlternate ? "fallback" : undefined },
      ...(hasAlternate && { fallback: { type: "fanout" } }),
      ...(design.hasDelays && { later: { type: "direct", delays: [formatDuration(SHORT_MS)] } }),
    },
    queues: {
      ...Object.fromEntries(declared.map(([index, { name }]) => [name, renderQueue(design, index)])),
      ...(hasAlternate && { unmatched: { type: "classic", bindings: [{ exchange: "fallback" }] } }),
    },
    policies: Object.fromEntries(
      declared.flatMap(([index, { name, policy }]) =>
        policy ? [[`limits-${index}`, { pattern: `^${name}$`, applyTo: "queues", definition: policy }]] : [],
      ),
    ),
    retired: renderRetirements(design, previous),
  };
}
