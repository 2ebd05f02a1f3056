import { readdirSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { describe, expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import type { Target } from "../../../../topology/model/objects.ts";
import { getCapabilities } from "../../../../topology/rabbitmq/capabilities.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";
import { RULES } from "../../../../topology/validate/catalogue.ts";
import { assertNoErrors, validateTopology } from "../../../../topology/validate/index.ts";
import { computeDigest } from "../../../../util/hash.ts";
import { BROKER_DEFAULTS, CLAIMS } from "../../../support/claims/index.ts";
import { collectFindings, writeScratchFile } from "../../../support/topology.ts";
import { BROKER_VERSIONS } from "../../../support/versions.ts";

/** `vhost` is the inside of a flow mapping, and its queues are capped unless it has `defaults` of its own. */
function checkVhost(vhost: string, target: Partial<Target> = {}, rest = "") {
  const defaults = vhost.includes("defaults:") ? "" : "defaults: { maxBytes: 1GB }, ";
  return collectFindings([writeScratchFile(`vhosts: { v: { ${defaults}${vhost} } }\n${rest}`)], target);
}
const listRules = (...args: Parameters<typeof checkVhost>) => checkVhost(...args).map(({ rule }) => rule);
const buildAccess = (fields: string) => `users: { u: { access: { v: { ${fields} } } } }`;
const V42 = { version: "4.2.5" };
const V43 = { version: "4.3.6" };

type Case = [rule: string, vhost: string, target?: Partial<Target>, rest?: string];

/** Rules that need no broker proof, or whose version has no test broker. */
const CASES: Case[] = [
  ["queue-flags", "queues: { q: { type: classic, durable: false } }", V43],
  ["transient", "queues: { q: { type: classic, durable: false } }", V42],
  ["obsolete", "queues: { q: { type: classic, arguments: { x-queue-mode: lazy } } }", V43],
  [
    "argument-refused",
    "queues: { q: { type: classic, arguments: { x-queue-master-locator: random } } }",
    V43,
  ],
  ["argument-value", "queues: { q: { type: classic, arguments: { x-queue-version: 1 } } }", V43],
  ["argument-ignored", "queues: { q: { type: classic, consumerTimeout: 1m } }", { version: "4.3.1" }],
  ["obsolete", "queues: { q: { arguments: { x-delayed-retry-min: 5 } } }", V42],
  ["obsolete", "queues: { q: { arguments: { x-ha-policy: all } } }"],
  [
    "policy-refused",
    "policies: { p: { pattern: '', definition: { delayed-retry-min: 5 } } }",
    { version: "4.3.0" },
  ],
  [
    "plugin-missing",
    "exchanges: { x: { type: x-delayed-message, arguments: { x-delayed-type: topic } } }, external: { exchanges: [x] }",
    V43,
  ],
  [
    "pattern-too-long",
    `policies: { p: { pattern: "${"a".repeat(1024)}|", definition: { max-length: 1 } } }`,
    V43,
  ],
  ["stream-name-too-long", `queues: { ${"s".repeat(234)}: { type: stream } }`],
  ["message-too-large", "queues: { q: { traffic: { messageSize: 20MiB } } }", { maxMessageSize: 2 ** 24 }],
  ["name-reserved", "queues: { warren.mine: {} }"],
  ["name-refused", "queues: { warren.tmp.mine: {} }"],
  ["name-refused", "exchanges: { amq.topic: { alternate: amq.fanout } }"],
  ["retired", "queues: { q: {} }, retired: { q: discard }"],
  ["retired", "retired: { old: { moveTo: absent } }"],
  ["retired", "queues: { s: { type: stream } }, retired: { old: { moveTo: s } }"],
  ["retired", "retired: { old: { moveTo: old } }"],
  ["retired", "queues: {}", {}, "retired: { v: discard }"],
  ["access-refused", "queues: {}", {}, "users: { u: { access: { w: {} } } }"],
  ["access-unknown", "queues: { q: {} }", {}, buildAccess("consume: [r]")],
  ["access-unknown", "queues: { q: {} }", {}, buildAccess("publish: [x]")],
  ["access-unknown", "exchanges: { x: {} }", {}, buildAccess("topics: { x: { write: a } }")],
  ["capacity", "queues: { a: {}, b: {} }", { disk: 3e9, diskFreeLimit: 1e9 }],
  ["capacity", "queues: { a: { traffic: { messageSize: 10 } } }", { memoryWatermark: 1e9 }],
  ["access-unknown", "queues: { q: {} }", {}, buildAccess("publishStreams: [q]")],
  ["access-unknown", "external: { queues: ['app.*'] }", {}, buildAccess("consume: [apps]")],
  ["binding-source", "queues: { q: { bindings: [{ exchange: amq.rabbitmq.event, key: a }] } }"],
  [
    "cap-blocks-exchange",
    "queues: { a: { bindings: [{ exchange: amq.topic, key: 'o.#' }] }, b: { deadLetter: true, bindings: [{ exchange: amq.topic, key: o.new }] } }",
  ],
  ["removes-nothing", "queues: { q: null }"],
  ["silence-unknown", "silence: { no-caps: why }"],
  ["silence-unknown", "queues: { q: { silence: { expect: why } } }"],
  [
    "expect",
    "exchanges: { x: { type: fanout } }, queues: { q: { bindings: [{ exchange: x }] } }, expect: [{ exchange: x, reaches: [] }]",
  ],
  ["expect", "expect: [{ exchange: absent, reaches: [] }]"],
];

test.for(CASES)("%s alone: %s", ([rule, ...args]) => {
  expect(listRules(...args)).toEqual([rule]);
});

test("every rule is raised by some test", () => {
  // These need several files, and are raised in test/pure/config/layers.test.ts.
  const layerRules = ["duplicate-definition", "defaults-unused", "defaults-override", "bindings-replaced"];
  const tested = new Set([...layerRules, ...CASES.map(([rule]) => rule), ...CLAIMS.map(({ rule }) => rule)]);
  expect(Object.keys(RULES).filter((rule) => !tested.has(rule))).toEqual([]);
});

describe("sound topologies have no findings", () => {
  const directory = fileURLToPath(new URL("../../../../config/topologies/", import.meta.url));

  test.for(readdirSync(directory))("%s", (file) => {
    for (const version of [...BROKER_VERSIONS, "4.4.2"])
      expect(collectFindings([directory + file], { version, nodes: 1 })).toEqual([]);
  });

  test.for<[string, Partial<Target>?, string?]>([
    ["queues: { q: { arguments: { x-custom: 1 } } }"],
    ["queues: { q: { ttl: 1h, retry: [1s, 2s] }, r: { deadLetter: { strategy: at-least-once } } }"],
    [
      "exchanges: { x: { type: topic, delays: { upTo: 1h } } }, queues: { q: { bindings: [{ exchange: x, key: '#' }] } }",
    ],
    [
      "exchanges: { x: { delays: [1s] } }, queues: { q: { bindings: [{ exchange: x, key: k }] } }, expect: [{ exchange: x, key: k, headers: { x-delay: 1000 }, reaches: [q] }]",
    ],
    ["exchanges: { x: {} }, expect: [{ exchange: x, reaches: [] }, { exchange: x, reaches: [unroutable] }]"],
    // A retry loop by hand: the rejection in it keeps the broker from dropping the message.
    [
      "queues: { q: { deadLetter: { exchange: '', routingKey: w, strategy: at-least-once } }, w: { delay: 1s, deadLetter: { exchange: '', routingKey: q } } }",
    ],
    // The wait queue returns each message by the key that it came with.
    [
      "defaults: {}, silence: { no-cap: x }, queues: { q: { deadLetter: { exchange: amq.headers, routingKey: q } }, w: { ttl: 1s, deadLetter: { exchange: '' }, bindings: [{ exchange: amq.headers }] } }",
    ],
    ["defaults: {}, queues: { q: { maxLength: 5, deadLetter: { queue: d } }, d: {} }"],
    [
      "queues: { q: { bindings: [{ exchange: x }], deadLetter: { exchange: y } } }, external: { exchanges: [x, y], queues: [r] }",
      {},
      buildAccess("publish: [x], consume: [r]"),
    ],
    [
      "exchanges: { app.own: {} }, queues: { q: { bindings: [{ exchange: app.x }], deadLetter: { exchange: app.y } } }, external: { exchanges: ['app.*'], queues: ['*.in'] }, shovels: { s: { from: { queue: a.in }, to: { queue: q } } }",
      {},
      buildAccess("publish: [app.z], consume: [b.in]"),
    ],
    [
      "unroutable: drop, exchanges: { x: {} }, parameters: { shovel: { s: { src-uri: 'amqp://', src-exchange: x, dest-uri: 'amqp://', dest-queue: d } } }",
    ],
    [
      "queues: { a: { bindings: [{ exchange: amq.topic, key: 'a.#' }] }, b: { bindings: [{ exchange: amq.topic, key: 'b.#' }] } }",
    ],
    ["queues: { q: { ttl: 1m, overflow: drop-head, sheddable: true } }"],
    ["queues: { q: { arguments: { x-delayed-retry-type: all, x-delayed-retry-min: 5 } } }", V43],
    [
      "defaults: {}, queues: { a: {}, b: {} }, policies: { all: { pattern: '', definition: { max-length: 1 } }, a: { pattern: ^a, priority: 1, definition: { max-length: 2 } } }",
    ],
    [
      "exchanges: { x: { type: x-consistent-hash } }, queues: { q: { bindings: [{ exchange: x, key: 1 }] } }",
      { plugins: ["rabbitmq_consistent_hash_exchange"] },
    ],
    ["queues: { a: {}, b: {} }", { disk: 5e9, diskFreeLimit: 1e9 }],
  ])("%s", (args) => {
    expect(checkVhost(...args)).toEqual([]);
  });
});

describe("silence", () => {
  test("covers one object, or all of a vhost", () => {
    const queues = "defaults: {}, queues: { a: { silence: { no-cap: archive } }, b: {} }";
    expect(checkVhost(queues)).toMatchObject([{ rule: "no-cap", path: ["vhosts", "v", "queues", "b"] }]);
    expect(listRules(`${queues}, silence: { no-cap: sandbox }`)).toEqual([]);
  });

  test("covers the warnings of shorthand", () => {
    const vhost = (more: string) =>
      `defaults: {}, queues: { q: { deadLetter: true } }, policies: { p: { pattern: ^q, definition: { max-length: 1 }, ${more} } }`;
    expect(listRules(vhost(""))).toEqual(["policy-on-generated-queue"]);
    expect(listRules(vhost("silence: { policy-on-generated-queue: known }"))).toEqual([]);
  });

  test("needs a reason, and leaves errors", () => {
    expect(listRules("silence: { no-cap: ' ' }")).toEqual(["schema"]);
    expect(listRules("queues: { q: { maxPriority: 1, silence: { argument-refused: please } } }")).toContain(
      "argument-refused",
    );
  });
});

test.for([
  ["queues: { q: { arguments: { x-max-lenght: 1 } } }", 'Did you mean "x-max-length"?'],
  ["queues: { q: { arguments: { x-max-length: '1' } } }", "Remove the quotes."],
  ["exchanges: { orders: {} }, queues: { q: { bindings: [{ exchange: order }] } }", 'Did you mean "orders"?'],
  ["queues: { q: { bindings: [{ exchange: amq.topic, key: .order. }] } }", 'Did you mean "*.order.*"?'],
  ["policies: { p: { pattern: '', definition: { x-max-length: 1 } } }", 'Did you mean "max-length"?'],
  ["policies: { p: { pattern: '', definition: { max-priority: 1 } } }", "Set `maxPriority` on each queue."],
  ["exchanges: { x: { type: x-delayed-message, arguments: { x-delayed-type: topic } } }", "under `delays`"],
])("the fix for %s", ([vhost = "", fix]) => {
  expect(
    checkVhost(vhost)
      .map((finding) => finding.fix)
      .join(),
  ).toContain(fix);
});

test("one finding stands for all the queues that skip a policy", () => {
  const queues = "defaults: {}, silence: { no-cap: x }, queues: { a: {}, b: {}, c: {}, d: {}, e: {} }";
  expect(
    checkVhost(
      `${queues}, policies: { p: { pattern: '', definition: { max-length: 1, queue-mode: lazy } } }`,
    ).at(-1)?.message,
  ).toBe(
    '"a", "b", "c" and 2 more would skip this whole policy, and lose max-length, because a quorum queue does not support queue-mode',
  );
});

describe("thousands of queues around one dead-letter exchange", () => {
  const COUNT = 2000;
  const buildQueues = (prefix: string, entry: (index: number) => object) =>
    Object.fromEntries(Array.from({ length: COUNT }, (_, index) => [prefix + index, entry(index)]));
  const expiring = { ttl: "1h", deadLetter: { exchange: "dlx" } };
  const buildBinding = (fields = {}) => ({ bindings: [{ exchange: "dlx", ...fields }] });

  function listFindings(
    type: "fanout" | "topic" | "headers",
    buildDestination: (index: number) => object,
    more = {},
  ) {
    const queues = {
      ...buildQueues("source", () => expiring),
      ...buildQueues("destination", buildDestination),
      ...more,
    };
    const vhost = { silence: { "no-cap": "not the subject" }, exchanges: { dlx: { type } }, queues };
    const { findings: checkVhost } = validateTopology(loadTopology([], { vhosts: { v: vhost } }), V43);
    return checkVhost.map(({ rule, path }) => `${rule} ${path[3]}`);
  }

  test.for([
    ["fanout", () => ({})],
    ["topic", () => ({ key: "#" })],
    [
      "headers",
      (index: number) => ({
        arguments: { "x-match": "all-with-x", "x-first-death-queue": `source${index}` },
      }),
    ],
  ] as const)("the one limit behind a %s exchange is found", ([type, binding]) => {
    const destination7 = { ...buildBinding(binding(7)), maxLength: 5 };
    expect(listFindings(type, (index) => buildBinding(binding(index)), { destination7 })).toEqual([
      "dead-letter-queue-limit destination7",
    ]);
  });

  test("the one cycle is found among queues that pass dead letters on", () => {
    const forwardingQueue = { ...buildBinding(), ttl: "1h", deadLetter: { exchange: "last", queue: "end" } };
    const destination7 = { ...buildBinding(), ...expiring };
    expect(listFindings("fanout", () => forwardingQueue, { destination7 })).toEqual([
      "dead-letter-cycle destination7",
    ]);
  });
});

test("a queue that feeds itself is found beside another that does", () => {
  const queue = (table: string) =>
    `{ ttl: 1s, deadLetter: { exchange: x }, bindings: [{ exchange: x, arguments: ${table} }] }`;
  expect(
    listRules(`exchanges: { x: { type: fanout } }, queues: { a: ${queue("{}")}, b: ${queue("{ n: 1 }")} }`),
  ).toEqual(["dead-letter-cycle", "dead-letter-cycle"]);
});

test("publishing to a queue names the first of the others, and counts the rest", () => {
  const queues = "queues: { a: { deadLetter: true }, b: {}, c: {}, d: {}, e: {}, f: {} }";
  expect(checkVhost(queues, {}, buildAccess("publish: [b, a.dead]")).map(({ message }) => message)).toEqual([
    'publishing to a queue needs the default exchange, which also reaches "a", "c", "d" and 2 more',
  ]);
});

test.for(CLAIMS)(
  "the claim for $rule is reported without a broker: $about",
  ({ rule, vhost, access, tags, appliesTo }) => {
    const versions = appliesTo
      ? ["3.13.7", "4.2.5", "4.3.6"].filter((version) => appliesTo(getCapabilities(version)))
      : [DEFAULT_VERSION];
    const users = access ? { u: { tags, access: { v: access } } } : {};
    const topology = loadTopology([], { vhosts: { v: { ...BROKER_DEFAULTS, ...vhost } }, users });
    expect(versions).not.toEqual([]);
    for (const version of versions) {
      const { findings } = validateTopology(topology, { version, nodes: 1, plugins: [] });
      expect(
        findings.map((finding) => finding.rule),
        version,
      ).toContain(rule);
    }
  },
);

describe("limits that depend on the version", () => {
  const buildKey = (key: string) => `queues: { q: { bindings: [{ exchange: amq.topic, key: "${key}" }] } }`;
  const buildStream = (bytes: number) =>
    `defaults: {}, queues: { s: { type: stream, maxAge: 1h, arguments: { x-stream-max-segment-size-bytes: ${bytes} } } }`;
  const buildPolicy = (pattern: string, value = "x") =>
    `policies: { p: { pattern: "|${pattern}", applyTo: exchanges, definition: { alternate-exchange: ${value} } } }`;

  test.for<[string, string, string, string[]]>([
    ["two # words", "4.3.5", buildKey("#.a.#"), []],
    ["three # words", "4.3.4", buildKey("#.a.#.b.#"), []],
    ["three # words", "4.3.5", buildKey("#.a.#.b.#"), ["binding-refused"]],
    ["a segment of 4,095 bytes", "4.3.7", buildStream(4095), []],
    ["a segment of 4,095 bytes", "4.3.8", buildStream(4095), ["argument-value"]],
    ["a segment of 4,096 bytes", "4.3.8", buildStream(4096), []],
    ["a pattern of 1,024 bytes", "4.3.6", buildPolicy("a".repeat(1023)), []],
    ["a pattern of 1,025 bytes", "4.3.6", buildPolicy("é".repeat(512)), ["pattern-too-long"]],
    ["a pattern of 1,025 bytes", "4.3.8", buildPolicy("é".repeat(512)), []],
    ["a definition of 64 KiB", "4.4.0", buildPolicy("", "a".repeat(65_500)), []],
    ["a definition of 64 KiB", "4.4.1", buildPolicy("", "a".repeat(65_500)), ["policy-refused"]],
    ["a placement tag", "4.3.6", "queues: { q: { arguments: { x-member-placement-tag: a } } }", ["obsolete"]],
    ["a placement tag", "4.4.0", "queues: { q: { arguments: { x-member-placement-tag: a } } }", []],
    [
      "an initial offset off a stream",
      "4.4.0",
      "queues: { q: { arguments: { x-stream-initial-offset: 1 } } }",
      ["argument-refused"],
    ],
  ])("%s on %s", ([, version, vhost, expected]) => {
    expect(listRules(vhost, { version })).toEqual(expected);
  });

  test("an overlong permission or topic permission names its size, the limit and the fix", () => {
    const names = Array.from({ length: 200 }, (_, index) => computeDigest(index));
    const vhost = `external: { queues: ${JSON.stringify(names)} }`;
    const users = buildAccess(
      `consume: ${JSON.stringify(names)}, topics: { amq.topic: { write: ${"a".repeat(1025)} } }`,
    );
    expect(checkVhost(vhost, V42, users)).toEqual([]);
    expect(checkVhost(vhost, V43, users)).toMatchObject([
      {
        rule: "pattern-too-long",
        message: expect.stringMatching(/^the read pattern has 2\d{3} bytes.*4.3.6.*1024$/),
        fix: expect.stringContaining("a short `read` pattern"),
      },
      { rule: "pattern-too-long", path: ["users", "u", "access", "v", "topics", "amq.topic", "write"] },
    ]);
  });
});

test("one warning covers a vhost's delivery limits, except those that silence it", () => {
  const buildVhost = (extra = "") =>
    `defaults: { maxBytes: 1GB, deadLetter: true }, queues: { a: { deliveryLimit: 1, ${extra} }, b: { deliveryLimit: 0, settings: policy }, c: { deliveryLimit: -1 }, d: {} }`;
  const silence = "silence: { delivery-limit-ignores-nack: rejects }";
  expect(checkVhost(buildVhost(), V42)).toEqual([]);
  expect(checkVhost(buildVhost(), V43)).toMatchObject([
    { message: expect.stringContaining('limit of "a", "b", so') },
  ]);
  expect(checkVhost(buildVhost(silence), V43)).toMatchObject([
    { message: expect.stringContaining('limit of "b", so') },
  ]);
  expect(checkVhost(`${buildVhost()}, ${silence}`, V43)).toEqual([]);
});

test("assertNoErrors passes warnings, and throws errors", () => {
  const warnings = checkVhost("queues: { warren.mine: {} }");
  expect(warnings).toHaveLength(1);
  expect(() => assertNoErrors(warnings)).not.toThrow();
  expect(() => assertNoErrors(checkVhost("queues: { amq.mine: {} }"))).toThrow("name-refused");
});

test("a dead-letter exchange with no bound queue is an error", () => {
  expect(checkVhost("queues: { q: { deadLetter: { exchange: amq.fanout } } }")).toMatchObject([
    {
      rule: "dead-letter-nowhere",
      message: 'no queue is bound to "amq.fanout", so dead letters would be lost',
    },
  ]);
});

test("a binding from the event exchange of the default vhost needs only its plugin", () => {
  const file = writeScratchFile(
    "vhosts: { /: { queues: { q: { maxLength: 1, bindings: [{ exchange: amq.rabbitmq.event, key: 'user.#' }] } } } }",
  );
  expect(collectFindings([file])).toEqual([]);
  expect(collectFindings([file], { plugins: ["rabbitmq_event_exchange"] })).toEqual([]);
  expect(collectFindings([file], { plugins: [] })).toMatchObject([{ rule: "plugin-missing" }]);
});

test("the fix for no-cap removes the finding, and changes no queue's arguments", () => {
  const validate = (policies) =>
    validateTopology(
      loadTopology([], {
        vhosts: { v: { queues: { q: { type: "classic", safeDefaults: false } }, policies } },
      }),
      V43,
    );
  const before = validate({});
  expect(before.findings).toMatchObject([
    { fix: expect.stringContaining("Set `max-length-bytes` and `overflow: reject-publish` in the policy") },
  ]);
  const definition = { "max-length-bytes": 1e6, overflow: "reject-publish" };
  const after = validate({ cap: { pattern: "^q$", applyTo: "queues", definition } });
  expect(after.findings).toEqual([]);
  expect(after.model.objects.find(({ kind }) => kind === "queue").arguments).toEqual({});
});
