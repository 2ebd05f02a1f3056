// Generates scenarios: a topology, an application's own objects, backlogs, clients, and an update of several edits.
import * as fc from "fast-check";
import { type Design, LONG_MS, type QueueDesign, SHORT_MS } from "./design.ts";

const optional = <Value>(...values: Value[]) =>
  fc.oneof(
    { weight: 3, arbitrary: fc.constant(undefined) },
    { weight: 2, arbitrary: fc.constantFrom(...values) },
  );
const rarely = <Value>(arbitrary: fc.Arbitrary<Value>, oneIn: number) =>
  fc.oneof({ weight: oneIn - 1, arbitrary: fc.constant(undefined) }, { weight: 1, arbitrary });

/** Taken modulo the number of queues, so that removing a queue shrinks a scenario without invalidating it. */
const queueIndex = fc.nat(5);
const policy = fc.constantFrom({ "max-length": 20 }, { "max-length": 5000 }, { "message-ttl": LONG_MS });

const queueFields = {
  type: fc.constantFrom("classic", "quorum"),
  settings: fc.constantFrom("arguments", "policy"),
  maxLength: optional(5000, 40, 10),
  overflow: rarely(fc.constantFrom("reject-publish", "drop-head", "reject-publish-dlx"), 3),
  ttlMs: rarely(fc.constantFrom(LONG_MS, SHORT_MS, 300), 3),
  deadLetter: fc.constantFrom(undefined, "own", "next", "next", "retry"),
  atLeastOnce: optional(true),
  maxPriority: rarely(fc.constantFrom(3, 5), 5),
  singleActiveConsumer: rarely(fc.constant(true), 5),
  policy: rarely(policy, 6),
};

/** Values that an edit sets. A short `expires` would delete an idle queue of the initial topology by itself. */
const editedFields = {
  type: queueFields.type,
  settings: queueFields.settings,
  maxLength: fc.constantFrom(6000, 40, 10, undefined),
  overflow: fc.constantFrom(undefined, "reject-publish", "drop-head", "reject-publish-dlx"),
  ttlMs: fc.constantFrom(undefined, LONG_MS + 1, SHORT_MS, 300),
  expiresMs: fc.constantFrom(LONG_MS, SHORT_MS),
  deadLetter: queueFields.deadLetter,
  atLeastOnce: fc.boolean(),
  maxPriority: fc.constantFrom(undefined, 4),
  singleActiveConsumer: fc.constantFrom(undefined, true),
  policy: fc.option(policy, { nil: undefined }),
};

const buildQueueEdit = (field: string, value: fc.Arbitrary<unknown>) =>
  fc.record({ queue: queueIndex, field: fc.constant(field), value });
const buildVhostEdit = (field: string, value: fc.Arbitrary<unknown>) =>
  fc.record({ field: fc.constant(field), value });

const edit = fc.oneof(
  ...Object.entries(editedFields).map(([field, value]) => ({
    weight: field === "type" || field === "maxLength" ? 6 : 2,
    arbitrary: buildQueueEdit(field, value),
  })),
  { weight: 6, arbitrary: buildQueueEdit("name", fc.constant("renamed")) },
  { weight: 1, arbitrary: buildQueueEdit("key", fc.constant("changed")) },
  { weight: 3, arbitrary: buildQueueEdit("state", fc.constantFrom("removed", "removed", "discarded")) },
  {
    weight: 3,
    arbitrary: buildVhostEdit("exchangeType", fc.constantFrom("topic", "direct", "topic", "x-topic")),
  },
  { weight: 1, arbitrary: buildVhostEdit("unroutable", fc.constantFrom("keep", "drop", "alternate")) },
  { weight: 1, arbitrary: buildVhostEdit("hasDelays", fc.boolean()) },
);

/**
 * How a message enters its queue:
 * - `exchange`, `default`, `delay`: through `events`, the default exchange or `later`.
 * - `binding`, `dotBinding`: through a binding that an application made. The key of the second is ".".
 * - `wait`, `keylessWait`: through an application's wait queue that dead-letters to the default exchange, with and
 *   without a dead-letter routing key.
 * - `subscriber`, `exclusive`: into an application's own durable or exclusive queue, which is bound to `events`.
 */
const route = fc.record({
  queue: queueIndex,
  via: fc.oneof(
    { weight: 6, arbitrary: fc.constant("exchange") },
    { weight: 3, arbitrary: fc.constant("default") },
    {
      weight: 4,
      arbitrary: fc.constantFrom(
        "delay",
        "binding",
        "dotBinding",
        "wait",
        "keylessWait",
        "subscriber",
        "exclusive",
      ),
    },
  ),
});

export const scenarioArbitrary = fc
  .record({
    queues: fc.array(fc.record(queueFields), { minLength: 1, maxLength: 3 }),
    exchangeType: fc.constantFrom("direct", "topic"),
    unroutable: fc.constantFrom("keep", "drop", "alternate"),
    /** The vhost's `maxQueues` exceeds its number of queues by this. */
    spareQueues: rarely(fc.constantFrom(20, 3, 1), 8),
    edits: fc.array(edit, { minLength: 1, maxLength: 5 }),
    backlogs: fc.array(fc.record({ route, count: fc.constantFrom(5, 30, 100) }), { maxLength: 3 }),
    publishers: fc.array(fc.record({ route, transactional: rarely(fc.constant(true), 5) }), { maxLength: 2 }),
    consumers: fc.array(
      fc.record({ queue: queueIndex, behavior: fc.constantFrom("ack", "slowAck", "reject") }),
      {
        maxLength: 2,
      },
    ),
    mode: fc.constantFrom("pause", "disconnect"),
    /** Warren gets `signal` at this step of the update. */
    kill: rarely(
      fc.record({
        step: fc.integer({ min: 1, max: 50 }),
        signal: fc.constantFrom("SIGKILL", "SIGTERM", "SIGHUP"),
      }),
      4,
    ),
    nextTopology: fc.constantFrom("after", "before"),
  })
  .map(({ queues, exchangeType, unroutable, edits, backlogs, publishers, consumers, ...rest }) => {
    const withIndex = <Item extends { queue: number }>(item: Item) => ({
      ...item,
      queue: item.queue % queues.length,
    });
    const withRoute = <Item extends { route: Route }>(item: Item) => ({
      ...item,
      route: withIndex(item.route),
    });
    const before = {
      queues: queues.map(
        (queue, index) => ({ ...queue, name: `q${index}`, key: `k${index}` }) as QueueDesign,
      ),
      exchangeType,
      unroutable,
      hasDelays: [...backlogs, ...publishers].some(({ route }) => route.via === "delay"),
    } as Design;
    return {
      before,
      after: edits.reduce(applyEdit, before),
      backlogs: backlogs.map(withRoute),
      publishers: publishers.map(withRoute),
      consumers: consumers.map(withIndex),
      ...rest,
    };
  });

function applyEdit(
  design: Design,
  { queue, field, value }: { queue?: number; field: string; value: unknown },
): Design {
  if (queue === undefined) return { ...design, [field]: value };
  const index = queue % design.queues.length;
  const unique = field === "name" || field === "key" ? `${value}${index}` : value;
  return { ...design, queues: design.queues.with(index, { ...design.queues[index], [field]: unique }) };
}

type Generated<Arbitrary> = Arbitrary extends fc.Arbitrary<infer Value> ? Value : never;
export type Route = Generated<typeof route>;
export type Scenario = Generated<typeof scenarioArbitrary>;
