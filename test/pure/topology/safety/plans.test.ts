// The analysis of whole plans: a topology's edit, on a broker with given queue contents.
import { describe, expect, test } from "vitest";
import { parseDiscardConsent } from "../../../../topology/plan/discard.ts";
import { buildTopology, formatErrors, planChange, VHOST } from "../../../support/planner.ts";
import { buildBinding, buildQueue } from "../../../support/rebuild-objects.ts";

const planEdit = (before, after, settings = {}) =>
  planChange(buildTopology(before), buildTopology(after), settings);
const getErrors = (before, after, settings = {}) =>
  formatErrors(planEdit(before, after, settings)).map((error) => error.replaceAll(` in "${VHOST}"`, ""));
const withConsent = (value) => ({ options: { discardConsent: parseDiscardConsent(value) } });
const buildApplicationQueue = (name, args = {}, fields = {}) =>
  buildQueue(name, { vhost: VHOST, arguments: args, ...fields });
const DEAD_LETTER = { deadLetter: { queue: "dead" } };

/** The three ways in which the backlog of "work" comes under `fields`. `others` are further queues. */
const EDITS = {
  policy: (old, fields, others = {}) => [
    { queues: { work: { settings: "policy", ...old }, ...others } },
    { queues: { work: { settings: "policy", ...fields }, ...others } },
  ],
  rebuild: (old, fields, others = {}) => [
    { queues: { work: old, ...others } },
    { queues: { work: fields, ...others } },
  ],
  move: (old, fields, others = {}) => [
    { queues: { work: old, ...others } },
    { queues: { jobs: fields, ...others }, retired: { work: { moveTo: "jobs" } } },
  ],
};

describe.each(Object.keys(EDITS))("by a %s", (operation) => {
  const buildEdit = EDITS[operation];
  const counts = { work: { messages: 200, bytes: 2000, heldDeadLetters: 0 } };
  const trimmed = { maxLength: 50, ...DEAD_LETTER };

  test.each([
    [{ expires: "8s" }, {}, "`expires` would delete the idle queue with its messages"],
    [
      { maxLength: 199, overflow: "drop-head" },
      {},
      "max-length 199 with drop-head would trim it, with no dead-letter exchange",
    ],
    [{ maxBytes: 1999, overflow: "drop-head" }, {}, "max-length-bytes 1999 with drop-head would trim it"],
    [
      trimmed,
      { dead: { type: "classic", maxLength: 20 } },
      '130 messages would be lost in "dead": max-length 20 with reject-publish',
    ],
    [
      trimmed,
      { dead: { type: "classic", maxBytes: 1000 } },
      '50 messages would be lost in "dead": max-length-bytes 1000',
    ],
    [
      trimmed,
      { dead: { maxLength: 20, overflow: "drop-head" } },
      '130 messages would be lost in "dead": max-length 20 with drop-head',
    ],
    [
      trimmed,
      { dead: { ttl: "3s" } },
      '150 messages would be lost in "dead": its messages would expire after 3000 ms',
    ],
    [trimmed, { dead: { expires: "3s" } }, '150 messages would be lost in "dead": `expires`'],
    [
      trimmed,
      { dead: { maxLength: 20, deadLetter: { queue: "last" } }, last: { type: "classic", maxLength: 100 } },
      '30 messages would be lost in "last"',
    ],
    [
      trimmed,
      {
        dead: {
          type: "classic",
          maxLength: 20,
          overflow: "reject-publish-dlx",
          deadLetter: { queue: "last" },
        },
        last: { type: "classic", maxLength: 100 },
      },
      '30 messages would be lost in "last"',
    ],
  ])("%j with %j is refused over a backlog, except with consent", (fields, others, expected) => {
    const edit = buildEdit({}, fields, others);
    expect(getErrors(...edit, { counts })).toEqual([expect.stringContaining(expected)]);
    expect(getErrors(...edit, { counts })[0]).toMatch(
      /^queue "work": it has 200 messages and 0 consumers, and /,
    );
    expect(getErrors(...edit)).toEqual([]);
    expect(getErrors(...edit, { counts, ...withConsent("work") })).toEqual([]);
    expect(getErrors(...edit, { counts, ...withConsent("all") })).toHaveLength(1);
  });

  test.each([
    [{ maxLength: 200, overflow: "drop-head" }, {}],
    [{ maxBytes: 2000, overflow: "drop-head" }, {}],
    [{ maxLength: 50 }, {}],
    [trimmed, {}],
    [trimmed, { dead: { type: "classic", maxLength: 150 } }],
    [trimmed, { dead: { type: "quorum", maxLength: 20 } }],
    [trimmed, { dead: { ttl: "14d" } }],
    [{ ttl: "1s", ...DEAD_LETTER }, {}],
  ])("%j with %j is accepted over a backlog", (fields, others) => {
    expect(getErrors(...buildEdit({}, fields, others), { counts })).toEqual([]);
  });

  test("the contents of the dead-letter queue count towards its limit", () => {
    const edit = buildEdit({}, trimmed, { dead: { type: "classic", maxLength: 150 } });
    expect(getErrors(...edit, { counts: { ...counts, dead: { messages: 1 } } })).toEqual([
      expect.stringContaining('1 message would be lost in "dead"'),
    ]);
  });

  test("a new or shorter TTL applies to the backlog only if it is copied", () => {
    const expected =
      operation === "policy"
        ? []
        : [expect.stringContaining("would expire after 60000 ms, with no dead-letter")];
    for (const old of [{}, { ttl: "1h" }])
      expect(getErrors(...buildEdit(old, { ttl: "1m" }), { counts })).toEqual(expected);
  });

  test("an expiry that the old settings would cause as soon is accepted", () => {
    for (const old of [{ ttl: "1m" }, { expires: "1m" }])
      expect(getErrors(...buildEdit(old, { ...old, maxLength: 999 }), { counts })).toEqual([]);
  });

  test("a backlog that expires keeps its dead-letter exchange", () => {
    const edit = buildEdit({ ttl: "1h", ...DEAD_LETTER }, { ttl: "1h" }, { dead: {} });
    expect(getErrors(...edit, { counts })).toEqual([expect.stringContaining("with no dead-letter exchange")]);
  });

  test.each([
    [{ maxLength: 10, overflow: "drop-head" }, "20 messages would be lost"],
    [{ type: "classic", maxLength: 10 }, "20 messages would be lost"],
    [{ ttl: "1s" }, "30 messages would be lost"],
    [{ expires: "1s" }, "30 messages would be lost"],
  ])("messages in an application's wait queue meet %j when they arrive", (fields, expected) => {
    const args = { "x-message-ttl": 5000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work" };
    const settings = { unmanaged: [buildApplicationQueue("wait", args)], counts: { wait: { messages: 30 } } };
    expect(getErrors(...buildEdit({ type: fields.type }, fields), settings)).toEqual([
      expect.stringContaining(`queue "wait": it has 30 messages and 0 consumers, and ${expected}`),
    ]);
    expect(getErrors(...buildEdit(fields, { ...fields, maxBytes: "1GiB" }), settings)).toEqual([]);
  });
});

test("consumers protect a rebuilt backlog from a TTL that leaves them a minute and a second for each message", () => {
  const getTtlErrors = (ttl) =>
    getErrors(...EDITS.rebuild({}, { ttl }), { counts: { work: { messages: 10, consumers: 1 } } });
  expect([getTtlErrors("70s").length, getTtlErrors("69s").length]).toEqual([0, 1]);
});

test("consumers protect a backlog from `expires`, unless it is shorter than a minute", () => {
  const countErrors = (operation, expires) =>
    getErrors(...EDITS[operation]({}, { expires }), { counts: { work: { messages: 10, consumers: 1 } } })
      .length;
  for (const operation of ["policy", "rebuild"])
    expect([countErrors(operation, "1m"), countErrors(operation, "59s")]).toEqual([0, 1]);
});

test("a retry waits for capacity in a full queue that rejects it", () => {
  const edit = EDITS.rebuild(
    { type: "classic", retry: ["1s"] },
    { type: "classic", retry: ["1s"], maxLength: 5, overflow: "reject-publish" },
  );
  expect(getErrors(...edit, { counts: { "warren.wait.work.1": { messages: 30 } } })).toEqual([]);
});

test("moves to one queue add up against its limit", () => {
  const target = { maxLength: 10, overflow: "drop-head" };
  const after = { queues: { target }, retired: { a: { moveTo: "target" }, b: { moveTo: "target" } } };
  const countErrors = (messages) =>
    getErrors({ queues: { target, a: {}, b: {} } }, after, {
      counts: { target: { messages }, a: { messages: 4 }, b: { messages: 4 } },
    }).length;
  expect([countErrors(2), countErrors(3)]).toEqual([0, 1]);
});

test("a backlog is not copied into a queue that admits no message", () => {
  expect(
    getErrors(...EDITS.rebuild({}, { arguments: { "x-max-length": 0, "x-overflow": "reject-publish" } }), {
      counts: { work: { messages: 1 } },
    }),
  ).toEqual([expect.stringContaining("max-length 0 with reject-publish would drop what exceeds it")]);
});

test("held dead letters prevent a rebuild while their destination is full, or nothing else moves", () => {
  const old = {
    overflow: "reject-publish",
    ttl: "1h",
    deadLetter: { queue: "dead", strategy: "at-least-once" },
  };
  const edit = EDITS.rebuild(old, { ...old, maxLength: 99 }, { dead: { maxLength: 5 } });
  const getHeldErrors = (work, messages) => getErrors(...edit, { counts: { work, dead: { messages } } });
  const expected = [
    'queue "work": it holds 2 dead letters that no queue has accepted, and they cannot be read',
  ];
  expect(getHeldErrors({ messages: 9, heldDeadLetters: 2 }, 5)).toEqual(expected);
  expect(getHeldErrors({ messages: 2, heldDeadLetters: 2 }, 0)).toEqual(expected);
  const inFlight = { messages: 2, heldDeadLetters: 2, areDeadLettersInFlight: true };
  expect(getHeldErrors(inFlight, 0)).toEqual([]);
  expect(getHeldErrors(inFlight, 5)).toEqual(expected);
  expect(getHeldErrors({ messages: 9, heldDeadLetters: 2 }, 4)).toEqual([]);
});

describe("a path that queued messages need", () => {
  const counts = { wait: { messages: 30 } };
  const STRANDED =
    'queue "jobs": messages may still be on their way to it from "wait", which has 30 messages and 0 consumers, and their path would be removed';
  const keyed = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "jobs" };
  const keyless = buildApplicationQueue("wait", { "x-dead-letter-exchange": "", "x-message-ttl": 1 });
  const bindWait = (source, key) => buildBinding(source, "wait", { vhost: VHOST, key });

  test.each([
    ["a TTL", { unmanaged: [buildApplicationQueue("wait", { ...keyed, "x-message-ttl": 1 })] }],
    ["per-message expiry", { unmanaged: [buildApplicationQueue("wait", keyed)] }],
    ["an exclusive queue", { exclusiveQueues: [buildApplicationQueue("wait", keyed)] }],
    ["their own routing key", { unmanaged: [keyless, bindWait("amq.direct", "jobs")] }],
    ["unknown routing keys", { unmanaged: [keyless, bindWait("amq.fanout", "")] }],
  ])("is not removed while messages wait with %s", (_, objects) => {
    const before = { queues: { jobs: {} } };
    expect(getErrors(before, {}, { ...objects, counts })).toEqual([STRANDED]);
    expect(getErrors(before, {}, objects)).toEqual([]);
    expect(getErrors(before, { retired: { jobs: "discard" } }, { ...objects, counts })).toEqual([]);
    for (const name of ["jobs", "wait"])
      expect(getErrors(before, {}, { ...objects, counts, ...withConsent(name) })).toEqual([]);
  });

  test("does not include a queue that their routing keys cannot reach", () => {
    const unmanaged = [keyless, bindWait("amq.direct", "other")];
    expect(
      getErrors({ queues: { jobs: {}, other: {} } }, { queues: { other: {} } }, { unmanaged, counts }),
    ).toEqual([]);
  });

  test.each([
    [["1m"], "a.*", "a.#", 0],
    [["1m"], "a.#", "a.*", 1],
    [["1m"], "a", "b", 1],
    [{ upTo: "7d" }, "a", "b", 1],
    [{ upTo: "7d" }, "a", "#", 0],
  ])(
    "with delays %j, changing the key %s to %s gives %i refusals",
    (delays, oldKey, newKey, expectedCount) => {
      const build = (key) => ({
        exchanges: { later: { type: "topic", delays } },
        queues: { jobs: { bindings: [{ exchange: "later", key }] } },
      });
      const name = Array.isArray(delays) ? "warren.wait.later.60000ms" : "warren.wait.later.1024s";
      expect(getErrors(build(oldKey), build(newKey), { counts: { [name]: { messages: 3 } } })).toEqual(
        Array(expectedCount).fill(
          expect.stringContaining(`queue "jobs": messages may still be on their way to it from "${name}"`),
        ),
      );
    },
  );
});

test("WARREN_DISCARD permits the removal of a queue that it names", () => {
  const getRemovalErrors = (value) =>
    getErrors({ queues: { jobs: {} } }, {}, { counts: { jobs: { messages: 1 } }, ...withConsent(value) });
  expect([getRemovalErrors("jobs").length, getRemovalErrors("other").length]).toEqual([0, 1]);
});

describe("links", () => {
  const buildShovel = (value) => ({
    kind: "parameter",
    vhost: VHOST,
    component: "shovel",
    name: "feed",
    value,
  });
  const replaceExchange = (unmanaged) =>
    getErrors(
      { exchanges: { events: { type: "topic" } } },
      { exchanges: { events: { type: "direct" } } },
      { unmanaged },
    );

  test.each([
    [
      { "dest-uri": "amqp:///shop", "dest-queue": "jobs" },
      ['queue "jobs": shovel "feed" would be stranded without it'],
    ],
    [
      { "src-uri": ["amqp:///shop"], "src-queue": "jobs" },
      ['queue "jobs": shovel "feed" would be stranded without it'],
    ],
    [
      { "dest-uri": "amqp:///shop", "dest-exchange": "events" },
      ['exchange "events": shovel "feed" would be stranded without it'],
    ],
    [{ "dest-uri": "amqp://remote/shop", "dest-queue": "jobs" }, []],
    [{ "dest-uri": "amqp://", "dest-queue": "jobs" }, []],
  ])("a removal under the shovel %j gives %j", (value, expected) => {
    const before = { exchanges: { events: {} }, queues: { jobs: {} } };
    expect(getErrors(before, {}, { unmanaged: [buildShovel(value)] })).toEqual(expected);
  });

  test.each([
    [{ "dest-queue": "work" }, 1],
    [{ "dest-exchange": "" }, 1],
    [{ "dest-exchange": "", "dest-exchange-key": "other" }, 0],
    [{ "dest-exchange": "amq.fanout" }, 0],
    [{ "dest-queue": "work", "dest-protocol": "amqp091" }, 0],
  ])("a rebuild under a local shovel with %j gives %i refusals", (fields, expectedCount) => {
    const unmanaged = [buildShovel({ "dest-uri": "amqp:///shop", "dest-protocol": "local", ...fields })];
    expect(getErrors(...EDITS.rebuild({}, { maxLength: 1 }), { unmanaged })).toEqual(
      Array(expectedCount).fill(expect.stringMatching(/^queue "work": the shovel "feed" publishes into it/)),
    );
  });

  test("a federated exchange is not replaced", () => {
    const definition = { "federation-upstream-set": "all" };
    const policy = {
      kind: "policy",
      vhost: VHOST,
      name: "p",
      pattern: "^ev",
      applyTo: "exchanges",
      priority: 0,
      definition,
    };
    expect(replaceExchange([policy])).toEqual([expect.stringMatching(/^exchange "events": it is federated/)]);
  });

  test("an exchange is not replaced while a local shovel feeds it", () => {
    const binding = buildBinding("amq.fanout", "events", { vhost: VHOST, destinationType: "exchange" });
    const getShovelErrors = (protocol) =>
      replaceExchange([
        binding,
        buildShovel({ "dest-uri": "amqp:///shop", "dest-exchange": "amq.fanout", "dest-protocol": protocol }),
      ]);
    expect(getShovelErrors("local")).toEqual([
      expect.stringContaining('the shovel "feed" publishes into it'),
    ]);
    expect(getShovelErrors("amqp091")).toEqual([]);
  });
});

describe("clients", () => {
  const edit = EDITS.rebuild({ type: "classic" }, { type: "quorum" });
  const exclusiveQueues = [buildApplicationQueue("own")];
  const unmanaged = [buildApplicationQueue("own", {}, { autoDelete: true })];
  const bindings = [buildBinding("amq.fanout", "own", { vhost: VHOST })];

  test.each([
    [{ exclusiveQueues, counts: { own: { messages: 60 } } }, /is exclusive.*with 60 messages/],
    [{ exclusiveQueues, bindings }, /is exclusive.*would miss what is published/],
    [{ unmanaged, counts: { own: { messages: 60, consumers: 1 } } }, /is auto-delete.*with 60 messages/],
    [{ exclusiveQueues }, undefined],
    [{ unmanaged, counts: { own: { messages: 60 } } }, undefined],
  ])("Disconnect mode with client queues (%#)", (settings, expected) => {
    const disconnecting = { ...settings, mode: "disconnect" };
    expect(getErrors(...edit, disconnecting)).toEqual(expected ? [expect.stringMatching(expected)] : []);
    expect(getErrors(...edit, settings)).toEqual([]);
    for (const value of ["own", "all"])
      expect(getErrors(...edit, { ...disconnecting, ...withConsent(value) })).toEqual([]);
  });

  test.each(["exclusive", "global-prefetch"])(
    "an %s consumer prevents only a change to quorum",
    (feature) => {
      const counts = { work: { consumers: 1, classicConsumers: [{ label: "consumer c", feature }] } };
      expect(getErrors(...edit, { counts })).toEqual([
        expect.stringMatching(/^queue "work": a quorum queue .*: consumer c$/),
      ]);
      expect(
        getErrors(...EDITS.rebuild({ type: "classic" }, { type: "classic", maxLength: 1 }), { counts }),
      ).toEqual([]);
    },
  );
});

test("only the queues that an edit can affect are read", () => {
  const build = (maxLength, dead = {}) => ({
    queues: {
      work: { settings: "policy", maxLength, ...DEAD_LETTER },
      dead,
      other: { ttl: "1h", deadLetter: true },
    },
  });
  const listRequired = (...edit) => planEdit(...edit).requiredQueues.map(({ name }) => name);
  const capped = { maxLength: 5 };
  expect(listRequired(build(9, capped), build(9, capped))).toEqual([]);
  expect(listRequired(build(9, capped), build(10, capped))).toEqual([]);
  expect(listRequired(build(9), build(8))).toEqual([]);
  expect(listRequired(build(9, capped), build(8, capped))).toEqual(["work", "dead"]);
});
