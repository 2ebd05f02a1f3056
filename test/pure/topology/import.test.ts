import { readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import * as fc from "fast-check";
import { afterAll, describe, expect, test } from "vitest";
import { loadTopology } from "../../../config/load.ts";
import { expandTopology } from "../../../topology/expand/index.ts";
import { importDefinitions } from "../../../topology/import/index.ts";
import { toYaml } from "../../../topology/import/yaml.ts";
import { indexById } from "../../../topology/model/identity.ts";
import { filterByKind } from "../../../topology/model/objects.ts";
import { fromDefinitions } from "../../../topology/rabbitmq/definitions.ts";
import { PolicyIndex } from "../../../topology/rabbitmq/effective-settings.ts";
import { toDefinitions } from "../../../topology/rabbitmq/export.ts";
import { validateTopology } from "../../../topology/validate/index.ts";
import { runWarren } from "../../support/broker.ts";
import { buildLegacyDefinitions, createScratchDirectory } from "../../support/definitions.ts";
import { DEFAULT_BROKER_VERSION } from "../../support/versions.ts";

const { dir, write } = createScratchDirectory();
afterAll(() => rmSync(dir, { recursive: true }));

const target = { version: DEFAULT_BROKER_VERSION };
const MD5_HASH = Buffer.alloc(20).toString("base64");
const SHA256_HASH = Buffer.alloc(36).toString("base64");
const loadImported = (topology) => loadTopology([write("topology.yaml", toYaml(topology))]);
const exportTopology = (config, version = target.version) =>
  JSON.parse(JSON.stringify(toDefinitions(expandTopology(config, { version }).model.objects, version)));
const listNotes = (source, vhost?) =>
  importDefinitions(source, vhost).notes.map((n) => `${n.subject}: ${n.message}`);
const importQueue = (table, extraSections = {}) =>
  importDefinitions({ queues: [{ name: "q", arguments: table }], ...extraSections }).topology.vhosts["/"]
    .queues.q;

test("the YAML uses fields and omits defaults", () => {
  const { topology, notes } = importDefinitions(buildLegacyDefinitions("shop"));
  expect(notes).toEqual([]);
  expect(toYaml(topology)).toMatchInlineSnapshot(`
    "vhosts:
      shop:
        description: The old shop
        tags: [ eu ]
        defaultQueueType: classic
        limits: { maxQueues: 100 }
        unroutable: drop
        exchanges:
          by header:
            type: headers
            internal: true
            alternate: dead
            bindings:
              - { exchange: events, key: "#" }
          dead: { type: fanout }
          events: { type: topic }
        queues:
          "404":
            bindings:
              - { exchange: dead }
          log:
            type: stream
            maxBytes: 1GiB
            arguments: { x-max-age: 24h }
            bindings:
              - { exchange: amq.topic, key: "*.audit" }
          mail/订单@eu:
            ttl: 24h
            deadLetter: { exchange: dead }
            maxPriority: 5
            bindings:
              - exchange: by header
                arguments: { x-match: all, region: eu, tier: 2 }
          orders:
            type: quorum
            maxLength: 1000
            safeDefaults: false
            bindings:
              - { exchange: events, key: order.# }
        policies:
          cap:
            pattern: ^mail
            applyTo: classic_queues
            priority: 2
            definition: { max-length: 50 }
        operatorPolicies:
          ceiling:
            pattern: ^orders$
            definition: { max-length-bytes: 5000000000 }
    users:
      shop:
        tags: [ management ]
        limits: { maxChannels: 50 }
        access:
          shop:
            configure: ""
            write: .*
            read: ^(orders|mail)
            topics:
              events: { write: ^order\\., read: .* }
    "
  `);
});

describe("arguments become fields only where that changes nothing", () => {
  test.each([
    [{ "x-message-ttl": 86_400 }, { ttl: "86400ms" }],
    [
      { "x-message-ttl": 0, "x-expires": 604_800_000 },
      { ttl: "0s", expires: "7d" },
    ],
    [{ "x-message-ttl": "60000" }, { arguments: { "x-message-ttl": "60000" } }],
    [{ "x-dead-letter-exchange": "" }, { deadLetter: { exchange: "" } }],
    [{ "x-dead-letter-routing-key": "k" }, { arguments: { "x-dead-letter-routing-key": "k" } }],
    [{ "x-max-priority": 0 }, { arguments: { "x-max-priority": 0 } }],
    [
      { "x-queue-type": "stream", "x-max-age": "7D" },
      { type: "stream", maxAge: "7d" },
    ],
    [
      { "x-queue-type": "stream", "x-max-age": "1M" },
      { type: "stream", arguments: { "x-max-age": "1M" } },
    ],
    [
      { "x-max-length-bytes": 1500, "x-overflow": "drop-head" },
      { maxBytes: 1500, overflow: "drop-head" },
    ],
    [{ "x-max-length-bytes": 5e7 }, { maxBytes: "50MB", safeDefaults: false }],
  ])("%j", (table, fields) => expect(importQueue(table)).toEqual(fields));
});

test.each([
  [{ min: "1s", max: "30s" }, "arguments"],
  [{ min: "500ms", type: "failed" }, "arguments"],
  [{ min: "1s", type: "returned" }, "policy"],
])("delayedRetry %j by %s round-trips as the field", (delayedRetry, settings) => {
  const { config } = loadTopology([], { vhosts: { v: { queues: { q: { delayedRetry, settings } } } } });
  expect(importDefinitions(exportTopology(config)).topology.vhosts.v.queues.q.delayedRetry).toEqual(
    delayedRetry,
  );
});

test.each([
  ["4.3.6", { "x-delayed-retry-type": "disabled", "x-delayed-retry-min": 5 }],
  ["4.3.6", { "x-delayed-retry-min": 5 }],
  ["4.3.6", { "x-delayed-retry-type": "all", "x-delayed-retry-min": 5, "x-delayed-retry-max": 4 }],
  ["4.2.5", { "x-delayed-retry-type": "all", "x-delayed-retry-min": 5 }],
])("on %s, %j stays under arguments", (rabbit_version, table) => {
  expect(importQueue({ "x-queue-type": "quorum", ...table }, { rabbit_version }).arguments).toEqual(table);
});

test("a quorum queue keeps the redelivery of its source's version", () => {
  const quorum = { "x-queue-type": "quorum" };
  expect(importQueue(quorum, { rabbit_version: "4.1.0" })).toEqual({ type: "quorum", safeDefaults: false });
  expect(importQueue(quorum, { rabbit_version: "3.13.7" })).toEqual({ type: "quorum" });
  const capped = {
    rabbit_version: "3.13.7",
    queues: [{ name: "q", arguments: { ...quorum, "x-max-length": 5 } }],
  };
  expect(listNotes(capped, "/")).toEqual([expect.stringContaining("before moving to RabbitMQ 4")]);
});

test("a queue with no type has the vhost's in a hand-written file, and is classic in a broker's export", () => {
  const vhosts = [{ name: "/", metadata: { default_queue_type: "quorum" } }];
  expect(importQueue({}, { vhosts }).type).toBeUndefined();
  expect(importQueue({}, { vhosts, global_parameters: [{ name: "internal_cluster_id" }] }).type).toBe(
    "classic",
  );
});

test("default_queue_type outside metadata is ignored, as the broker's import does", () => {
  const source = { vhosts: [{ name: "/", default_queue_type: "quorum" }], queues: [{ name: "q" }] };
  expect(importDefinitions(source).topology.vhosts["/"]).toEqual({
    defaultQueueType: "classic",
    queues: { q: {} },
  });
  expect(listNotes(source)).toEqual([expect.stringContaining("only under `metadata`")]);
});

describe("an export that omits internal exchanges and exclusive queues", () => {
  const buildBinding = (source, destination, destination_type = "queue") => ({
    source,
    destination,
    destination_type,
  });
  const source = {
    rabbitmq_version: "4.3.6",
    rabbitmq_definition_format: "cluster",
    vhosts: [{ name: "/" }],
    exchanges: [
      { name: "in", type: "topic" },
      { name: "amq.rabbitmq.log", type: "topic" },
    ],
    queues: [{ name: "q" }],
    bindings: [
      buildBinding("in", "hidden", "exchange"),
      buildBinding("hidden", "q"),
      buildBinding("in", "reply"),
    ],
  };

  test("keeps both bindings of an internal exchange, and fails the check until its type is set", () => {
    const { topology } = importDefinitions(source);
    const { exchanges, queues, expect: expectations } = topology.vhosts["/"];
    expect({ exchanges, queues, expectations }).toEqual({
      exchanges: {
        in: { type: "topic" },
        hidden: { type: "unknown", internal: true, bindings: [{ exchange: "in" }] },
      },
      queues: { q: { bindings: [{ exchange: "hidden" }] } },
    });
    expect(() => loadImported(topology).config).toThrow("exchanges.hidden.type");
    exchanges.hidden.type = "fanout";
    expect(
      validateTopology(loadImported(topology), target).findings.filter(
        ({ severity }) => severity === "error",
      ),
    ).toEqual([]);
  });

  test("reports the cause and the alternative", () => {
    expect(listNotes(source)).toEqual([
      expect.stringMatching(/^exchange "hidden".*4\.3\.6 does not export internal exchanges.*running broker/),
      expect.stringMatching(/^any internal exchange that has no binding.*running broker/),
      expect.stringMatching(/^binding "in" -> "reply".*exclusive queue/),
    ]);
  });

  test("is recognised in a file from rabbitmqctl, and not in a hand-written one", () => {
    const { rabbitmq_definition_format, ...unmarked } = source;
    expect(listNotes({ ...unmarked, queues: [{ name: "q", type: "classic" }] })).toEqual(listNotes(source));
    expect(listNotes(unmarked).join()).not.toContain("internal exchanges");
  });

  test("restores the exchange that Warren generates", () => {
    const complete = exportTopology(loadTopology(["config/topologies/orders.yaml"]).config);
    const exchanges = complete.exchanges.flatMap(({ internal, ...exchange }) => (internal ? [] : [exchange]));
    expect(exchanges).toHaveLength(complete.exchanges.length - 1);
    const partial = { ...complete, rabbitmq_definition_format: "cluster", exchanges };
    expect(importDefinitions(partial).topology).toEqual(importDefinitions(complete).topology);
  });

  test("is not assumed for an older version or a live broker", () => {
    const results = [
      importDefinitions({ ...source, rabbitmq_version: "4.2.5" }),
      importDefinitions(source, undefined, { isLive: true }),
    ];
    for (const { topology } of results) expect(Object.keys(topology.vhosts["/"].exchanges)).toEqual(["in"]);
  });
});

test("old and hand-written formats", () => {
  const { topology, secrets } = importDefinitions({
    rabbit_version: "3.5.7",
    users: [
      { name: "old", password_hash: MD5_HASH, tags: "management, monitoring" },
      { name: "plain", password: "s3cret", tags: "" },
      { name: "certificate", administrator: true },
    ],
    vhosts: [
      {
        name: "/",
        limits: [
          ["max-queues", 5],
          ["max-connections", -1],
        ],
      },
    ],
    queues: [{ name: "q", vhost: "/", durable: "false", arguments: [] }],
    bindings: null,
  });
  expect(topology).toEqual({
    vhosts: {
      "/": { defaultQueueType: "classic", limits: { maxQueues: 5 }, queues: { q: { durable: false } } },
    },
    users: {
      old: { tags: ["management", "monitoring"] },
      plain: {},
      certificate: { tags: ["administrator"] },
    },
  });
  expect(secrets).toEqual({
    passwords: { plain: "s3cret" },
    passwordHashes: { old: `md5:${MD5_HASH}`, certificate: "md5:" },
    uris: {},
  });
});

test("a single vhost's export takes its own name, or the given one", () => {
  const source = {
    original_vhost_name: "a",
    default_queue_type: "quorum",
    limits: { "max-queues": 9 },
    queues: [],
  };
  expect(importDefinitions(source).topology).toEqual({ vhosts: { a: { limits: { maxQueues: 9 } } } });
  expect(Object.keys(importDefinitions(source, "b").topology.vhosts)).toEqual(["b"]);
  expect(listNotes({ queues: [{ name: "q" }] })).toEqual([expect.stringContaining('vhost "/": assumed')]);
});

test("a user named admin with only a hash gets a note", () => {
  expect(listNotes({ users: [{ name: "admin", password_hash: SHA256_HASH }] })).toEqual([
    expect.stringContaining("warren:passwords"),
  ]);
  expect(listNotes({ users: [{ name: "admin", password: "known" }] })).toEqual([]);
});

test("one vhost of many comes with its users alone", () => {
  const [a, b] = [buildLegacyDefinitions("a"), buildLegacyDefinitions("b")];
  const both = Object.fromEntries(
    Object.entries(a).map(([key, part]) => [key, Array.isArray(part) ? [...part, ...b[key]] : part]),
  );
  expect(importDefinitions(both, "b")).toEqual(importDefinitions(b));
  expect(() => importDefinitions(both, "c")).toThrow('The source has no vhost "c". It has: "a", "b".');
});

test("every omitted object is reported", () => {
  const binding = { source: "amq.direct", destination_type: "queue" };
  expect(
    listNotes({
      vhosts: [{ name: "/", metadata: { protected_from_deletion: true } }, { name: "warren.tmp.lock" }],
      users: [{ name: "u", password_hash: "{{hash}}" }],
      permissions: [{ user: "gone", configure: "", write: "", read: "" }],
      topic_permissions: [{ user: "u", exchange: "amq.topic", write: "", read: "" }],
      global_parameters: [
        { name: "cluster_name" },
        { name: "warren.owner.x" },
        { name: "cluster_tags", value: [] },
      ],
      exchanges: [
        { name: "amq.topic", type: "topic" },
        { name: "x", type: "topics" },
      ],
      queues: [
        { name: "amq.gen-1" },
        { name: "warren.tmp.copy" },
        { name: "federation: a", arguments: { "x-internal-purpose": "federation" } },
        { name: "mqtt", type: "rabbit_mqtt_qos0_queue" },
        { name: "huge", arguments: { "x-custom": 2 ** 63 } },
        { name: "twice" },
        { name: "twice", durable: false },
      ],
      bindings: [
        { ...binding, destination: "amq.gen-1" },
        { ...binding, destination: "nowhere" },
      ],
      queue: [],
    }),
  ).toMatchInlineSnapshot(`
    [
      "section "queue": left out: definitions have no such section",
      "deletion protection of vhost "/": left out: a topology has no such setting",
      "global parameter "cluster_name": left out: it belongs to the broker, not to a topology",
      "queue "mqtt" in "/": left out: Warren does not manage queues of type "mqtt_qos0"",
      "permissions of "gone" in "/": left out: its user is not in the source",
      "topic permissions of "u" on "amq.topic" in "/": left out: the user's permission in that vhost is not in the source",
      "exchange "x" in "/": left out: RabbitMQ has no exchange type "topics"",
      "queue "amq.gen-1" in "/": left out: only the broker can create names that start with amq.",
      "queue "federation: a" in "/": left out: a plugin creates it for its own use",
      "queue "huge" in "/": edit it: a topology cannot contain null or a number above 2^53",
      "queue "twice" in "/": listed twice with different settings: the first is kept",
      "binding "amq.direct" -> "amq.gen-1" by "" in "/": left out: so is its destination queue",
      "binding "amq.direct" -> "nowhere" by "" in "/": left out: its destination queue is not in the source; an \`expect\` entry records the binding, and fails \`warren check\`",
      "password of user "u": left out: password_hash is not a salted SHA-256, SHA-512 or MD5 hash in base64 that fits hashing_algorithm. Correct it, or give the plain text as \`password\`",
    ]
  `);
});

test("a binding to a missing queue fails the check until the queue is declared", () => {
  const buildBinding = (destination, routing_key) => ({
    source: "x",
    destination,
    destination_type: "queue",
    routing_key,
  });
  const { topology } = importDefinitions({
    exchanges: [{ name: "x", type: "topic" }],
    queues: [{ name: "all" }],
    bindings: [buildBinding("all", "#"), buildBinding("lost", "order.*")],
  });
  const errors = () =>
    validateTopology(loadImported(topology), target).findings.filter(({ severity }) => severity === "error");
  expect(errors()).toMatchObject([{ message: expect.stringContaining('"lost"') }]);
  topology.vhosts["/"].queues.lost = { bindings: [{ exchange: "x", key: "order.*" }] };
  expect(errors()).toEqual([]);
});

test("any definitions round-trip through import and export", async () => {
  const specialStrings = fc.constantFrom(
    "no",
    "404",
    "1e3",
    "~",
    "<<",
    "*",
    "#",
    "a: b",
    " a",
    "a\n\n",
    "null",
    "constructor",
    "订单",
    "'\"\\",
  );
  const text = fc.oneof(specialStrings, fc.string({ unit: "binary", minLength: 1, maxLength: 8 }));
  const name = text.filter((name) => !/[\r\n]|^\.\.?$|^__proto__$/.test(name));
  const amount = fc.oneof(
    fc.nat(2000),
    fc.nat(99).chain((n) => fc.constantFrom(n * 1000, n * 1024, n * 3_600_000)),
  );
  const value = fc.oneof(amount, text, fc.boolean(), fc.array(text, { maxLength: 2 }));
  const table = fc.record(
    {
      ...Object.fromEntries(
        "max-length max-length-bytes message-ttl expires delivery-limit max-priority quorum-initial-group-size dead-letter-exchange dead-letter-routing-key single-active-consumer"
          .split(" ")
          .map((key) => [`x-${key}`, value]),
      ),
      "x-overflow": fc.constantFrom("drop-head", "reject-publish", "Drop-Head"),
      "x-max-age": fc.tuple(fc.nat(120), fc.constantFrom(..."YMDdhms")).map((parts) => parts.join("")),
      "x-queue-type": fc.constantFrom("classic", "quorum", "stream"),
    },
    { requiredKeys: ["x-queue-type"], noNullPrototype: true },
  );
  const custom = fc.dictionary(name, value, { maxKeys: 2, noNullPrototype: true });
  const buildNamedArbitrary = (fields) =>
    fc.uniqueArray(fc.record({ name, ...fields }), { selector: (o) => o.name, minLength: 1, maxLength: 4 });
  const flags = { durable: fc.boolean(), auto_delete: fc.boolean() };
  const parts = fc.record({
    vhost: name,
    type: fc.constantFrom("classic", "quorum", "stream"),
    queues: buildNamedArbitrary({ ...flags, arguments: table }),
    exchanges: buildNamedArbitrary({
      ...flags,
      internal: fc.boolean(),
      type: fc.constantFrom("topic", "x-random"),
      arguments: custom,
    }),
    policies: buildNamedArbitrary({
      pattern: text,
      priority: fc.nat(9),
      "apply-to": fc.constantFrom("all", "queues"),
      definition: fc.record({ "max-length": amount }),
    }),
    bindings: fc.array(fc.record({ source: name, routing_key: text, arguments: custom }), { maxLength: 4 }),
  });
  await fc.assert(
    fc.property(parts, ({ vhost, type, queues, exchanges, policies, bindings }) => {
      const withVhost = (entries) => entries.map((entry) => ({ ...entry, vhost }));
      const source = {
        ...{ users: [], permissions: [], topic_permissions: [], parameters: [], global_parameters: [] },
        vhosts: [{ name: vhost, metadata: { default_queue_type: type } }],
        queues: withVhost(queues),
        exchanges: withVhost(exchanges),
        policies: withVhost(policies),
        bindings: withVhost(
          bindings.map((b) => ({ ...b, destination: queues[0].name, destination_type: "queue" })),
        ).filter((b) => b.source !== ""),
      };
      const roundTripped = exportTopology(loadImported(importDefinitions(source).topology).config);
      roundTripped.vhosts[0].metadata.default_queue_type ??= "quorum";
      expect(indexById(fromDefinitions(roundTripped))).toEqual(indexById(fromDefinitions(source)));
    }),
    { seed: 5, numRuns: 200 },
  );
});

describe.each([DEFAULT_BROKER_VERSION, "4.2.5", "3.13.7"])("a %s broker that Warren manages", (version) => {
  test.each(["site", "orders", "pipeline", "backpressure", "timeouts"])(
    "%s imports as a valid topology with the same settings",
    (name) => {
      const source = exportTopology(loadTopology([`config/topologies/${name}.yaml`]).config, version);
      const imported = loadImported(importDefinitions(source).topology);
      expect(
        validateTopology(imported, { version }).findings.filter(({ severity }) => severity === "error"),
      ).toEqual([]);
      const indexBehaviour = (definitions) => {
        const objects = fromDefinitions(definitions);
        const policies = new PolicyIndex(objects, version);
        const queues = filterByKind(objects, "queue").map((queue) => ({
          ...queue,
          settings: policies.getSettings(queue),
        }));
        return indexById([
          ...queues,
          ...filterByKind(objects, "binding"),
          ...filterByKind(objects, "exchange").map((exchange) => ({
            ...exchange,
            alternate: policies.getAlternateExchange(exchange),
          })),
          ...filterByKind(objects, "permission"),
        ]);
      };
      expect(indexBehaviour(exportTopology(imported.config, version))).toEqual(indexBehaviour(source));
    },
  );
});

test("a vhost whose exchanges all keep unroutable messages imports with the default", () => {
  const topology = { vhosts: { v: { defaultQueueType: "classic", exchanges: { e: { type: "topic" } } } } };
  expect(importDefinitions(exportTopology(loadTopology([], topology).config)).topology).toEqual(topology);
});

test("a generated queue that is exempt from a policy stays exempt", () => {
  const policies = { short: { pattern: ".", applyTo: "queues", definition: { "message-ttl": 5 } } };
  const { config } = loadTopology([], { vhosts: { v: { queues: { q: { deadLetter: true } }, policies } } });
  const objects = fromDefinitions(
    exportTopology(loadImported(importDefinitions(exportTopology(config)).topology).config),
  );
  const index = new PolicyIndex(objects, target.version);
  const ttls = filterByKind(objects, "queue").map((queue) => [
    queue.name,
    index.getSettings(queue)["message-ttl"],
  ]);
  expect(Object.fromEntries(ttls)).toEqual({ q: 5, "q.dead": undefined });
});

describe("the command", () => {
  const source = buildLegacyDefinitions("shop");
  const uris = ["amqp://u:p4ss@a.invalid", "amqp://u:p4ss@b.invalid"];
  const link = {
    vhost: "shop",
    component: "federation-upstream",
    name: "eu",
    value: { uri: uris, "max-hops": 1 },
  };
  const file = write("linked.json", { ...source, parameters: [...source.parameters, link] });
  const hash = source.users[0].password_hash;

  test("secrets go only to the secrets file, and come back only from it", async () => {
    const secrets = join(dir, "secrets.json");
    const imported = await runWarren(["import", file, "--secrets", secrets]);
    expect(imported).toMatchObject({ exitCode: 0, stderr: "" });
    expect(statSync(secrets).mode & 0o777).toBe(0o600);
    const topology = write("linked.yaml", imported.stdout);

    const exportWithoutSecrets = await runWarren(["export", topology]);
    expect(exportWithoutSecrets.stderr).toMatch(/federation-upstream "eu"[\s\S]*erases[\s\S]*user "shop"/);
    const importWithoutSecrets = await runWarren(["import", file]);
    expect(importWithoutSecrets.stderr).toContain("only --secrets FILE writes secrets");
    for (const secret of [hash, "p4ss"])
      expect(JSON.stringify([imported, exportWithoutSecrets, importWithoutSecrets])).not.toContain(secret);

    const full = JSON.parse((await runWarren(["export", topology, "--secrets", secrets])).stdout);
    expect(full.users).toEqual(source.users);
    expect(full.parameters).toContainEqual(link);
  });

  test.each([
    ["accepts", "{ deadLetter: { exchange: missing } }", 0, "dead-letter-nowhere"],
    ["refuses", "{ bindings: [{ exchange: missing }] }", 1, "binding-source"],
  ])("export names an error that the broker %s", async (_, queue, exitCode, rule) => {
    const result = await runWarren([
      "export",
      write("faulty.yaml", `vhosts: { v: { queues: { q: ${queue} } } }`),
    ]);
    expect(result).toMatchObject({ exitCode, stderr: expect.stringContaining(rule) });
    expect(JSON.parse(result.stdout).queues).toMatchObject([{ name: "q" }]);
  });

  test.each(["not_base64", "changeme"])("the invalid hash %s is omitted, with its line", async (hash) => {
    const input = write("hash.json", `{"users": [{"name": "app",\n"password_hash": "${hash}"}]}`);
    const { notes } = JSON.parse((await runWarren(["import", input, "--json"])).stdout);
    expect(notes).toEqual([
      {
        subject: `password of user "app" (${input}:2)`,
        message: expect.stringContaining("password_hash is not a salted"),
      },
    ]);
  });

  test("check uses the version of the imported source, unless --broker-version is given", async () => {
    const policies = [{ vhost: "/", name: "ha", pattern: ".*", definition: { "ha-mode": "all" } }];
    const input = write("mirrored.json", { rabbit_version: "3.13.7", vhosts: [{ name: "/" }], policies });
    const topology = write("mirrored.yaml", (await runWarren(["import", input])).stdout);
    expect(await runWarren(["check", topology])).toMatchObject({ exitCode: 0 });
    expect(await runWarren(["check", topology, "--broker-version", "4.2"])).toMatchObject({
      exitCode: 1,
      stdout: expect.stringContaining("ha-mode"),
    });
  });

  test("another file is never overwritten", async () => {
    const other = write("other.json", "existing content");
    expect(await runWarren(["import", file, "--secrets", other])).toMatchObject({ exitCode: 2, stdout: "" });
    expect(readFileSync(other, "utf8")).toBe("existing content");
  });

  test("a byte-order mark, CRLF, tabs and a trailing comma change nothing", async () => {
    const saved = `\uFEFF${JSON.stringify(source, null, "\t").replace(/\n}$/, ",\n}").replaceAll("\n", "\r\n")}`;
    const { stdout } = await runWarren(["import", write("saved.json", saved)]);
    expect(`${stdout}\n`).toBe(`x-broker-version: 4.2.5\n${toYaml(importDefinitions(source).topology)}`);
  });

  test.each([
    ['{"name": "a package"}', "These are not RabbitMQ definitions"],
    ['{"queues": [{"nam": "q"}]}', "queues[0].name"],
    ['{"queues": [],\n"queues": []}', "duplicate of the key on line 1"],
    ['{"users": [{"name": "u",\n"password": "p4ss" "tags": ""}]}', "bad.json:2"],
    [Buffer.from('\uFEFF{"queues": []}', "utf16le"), "not UTF-8"],
    [
      'Exporting definitions in JSON to a file at "-" ...\n{"queues": []}',
      "bad.json:1: error: is not JSON: the JSON object starts on line 2",
    ],
  ])("bad input names its cause: %#", async (content, cause) => {
    const { exitCode, stdout, stderr } = await runWarren(["import", write("bad.json", content)]);
    expect({ failed: exitCode > 0, stdout }).toEqual({ failed: true, stdout: "" });
    expect(stderr).toContain(cause);
    expect(stderr).not.toContain("p4ss");
  });
});
