import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { topologySchema } from "../../../../config/topology.ts";
import { expandTopology } from "../../../../topology/expand/index.ts";
import { filterByKind } from "../../../../topology/model/objects.ts";
import { PolicyIndex } from "../../../../topology/rabbitmq/effective-settings.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";

function expandVhost(vhost, { version = DEFAULT_VERSION, users = {} } = {}) {
  const { model, findings } = expandTopology(topologySchema.parse({ vhosts: { v: vhost }, users }), {
    version,
  });
  const queue = (name) => filterByKind(model.objects, "queue").find((object) => object.name === name);
  const policies = new PolicyIndex(model.objects, version);
  return {
    objects: model.objects,
    findings,
    rules: findings.map(({ rule }) => rule),
    queue,
    settings: (name) => policies.getSettings(queue(name)),
  };
}

describe("queues", () => {
  test("get exactly the arguments that were written", () => {
    const { queue } = expandVhost({
      queues: { q: { type: "classic", maxLength: 1000, maxBytes: "50MiB", ttl: "24h", maxPriority: 5 } },
    });
    expect(queue("q").arguments).toEqual({
      "x-max-length": 1000,
      "x-max-length-bytes": 52_428_800,
      "x-message-ttl": 86_400_000,
      "x-max-priority": 5,
    });
  });

  test.each([
    [{ type: "classic", maxLength: 1 }, DEFAULT_VERSION, { "max-length": 1, overflow: "reject-publish" }],
    [
      { type: "classic", maxLength: 1, overflow: "drop-head" },
      DEFAULT_VERSION,
      { "max-length": 1, overflow: "drop-head" },
    ],
    [{ type: "classic", maxLength: 1, safeDefaults: false }, DEFAULT_VERSION, { "max-length": 1 }],
    [{}, DEFAULT_VERSION, { "delivery-limit": -1 }],
    [{}, "3.13.7", {}],
    [{ deliveryLimit: 3 }, DEFAULT_VERSION, { "delivery-limit": 3 }],
    [{ type: "stream", maxAge: "168h" }, DEFAULT_VERSION, { "max-age": "7D" }],
    [
      { maxLength: 1, deadLetter: true },
      "3.13.7",
      { "max-length": 1, "dead-letter-exchange": "warren.dead-letters", "dead-letter-routing-key": "q.dead" },
    ],
  ])("%j on %s has %j in force", (config, version, settings) => {
    expect(expandVhost({ queues: { q: config } }, { version }).settings("q")).toEqual(settings);
  });

  test("take a vhost's defaults where their type has them, unless generated", () => {
    const { queue } = expandVhost({
      defaults: { maxBytes: 5, deliveryLimit: 2, deadLetter: true },
      queues: { q: { type: "classic", maxBytes: 7 }, s: { type: "stream" } },
    });
    expect(Object.keys(queue("q").arguments)).toEqual([
      "x-max-length-bytes",
      "x-dead-letter-exchange",
      "x-dead-letter-routing-key",
    ]);
    expect(queue("q").arguments["x-max-length-bytes"]).toBe(7);
    expect(queue("s").arguments).toEqual({ "x-max-length-bytes": 5 });
    expect(queue("q.dead").arguments).toEqual({});
  });

  test("that Warren generates never take a limit from a user's policy, and say so", () => {
    const { settings, rules } = expandVhost({
      defaultQueueType: "classic",
      queues: { q: { deadLetter: true } },
      policies: { all: { pattern: ".", definition: { "max-length": 5 } } },
    });
    expect(settings("q")["max-length"]).toBe(5);
    expect(settings("q.dead")).toEqual({ overflow: "reject-publish" });
    expect(rules).toEqual(["policy-on-generated-queue"]);
  });

  test("each get their own policy settings, whatever their names and number", async () => {
    const name = fc
      .string({ unit: "grapheme", minLength: 1, maxLength: 30 })
      .filter((text) => Buffer.byteLength(text) < 200 && !/^\.\.?$|^__proto__$|[\r\n]/.test(text));
    const limits = fc.uniqueArray(fc.tuple(name, fc.integer({ min: 1, max: 2 })), {
      selector: ([text]) => text,
      minLength: 1,
      maxLength: 600,
      size: "max",
    });
    await fc.assert(
      fc.property(limits, (entries) => {
        const queues = Object.fromEntries(
          entries.map(([text, maxLength]) => [text, { settings: "policy", maxLength }]),
        );
        const { settings, objects } = expandVhost({ queues });
        expect(entries.map(([text]) => settings(text)["max-length"])).toEqual(
          entries.map(([, limit]) => limit),
        );
        expect(
          Math.max(...filterByKind(objects, "policy").map(({ pattern }) => Buffer.byteLength(pattern))),
        ).toBeLessThanOrEqual(1024);
      }),
      { seed: 7, numRuns: 15 },
    );
  });
});

test("a raw pattern adds to the derived one, and an empty one adds nothing", () => {
  const users = { u: { access: { v: { publish: ["q", "a.b"], consume: ["q"], write: "^tmp", read: "" } } } };
  const [permission] = filterByKind(expandVhost({ queues: { q: {} } }, { users }).objects, "permission");
  expect(permission).toMatchObject({ configure: "^$", write: "^(?:a\\.b|amq\\.default)$|^tmp", read: "^q$" });
});

test("a permission pattern is minified only if the broker would refuse it, and matches the same names", () => {
  const consume = Array.from({ length: 200 }, (_, index) => `orders.${index}`);
  const getReadPattern = (version: string) =>
    filterByKind(
      expandVhost({}, { version, users: { u: { access: { v: { consume, read: "^tmp" } } } } }).objects,
      "permission",
    )[0].read;
  expect(getReadPattern("4.3.8")).toBe(`^(?:${consume.toSorted().join("|").replaceAll(".", "\\.")})$|^tmp`);
  const minified = getReadPattern("4.3.6");
  expect(minified.length).toBeLessThanOrEqual(1024);
  const candidates = [...consume, "tmp.1", "orders.200", "orders.", "orders.01", "ordersx1"];
  expect(candidates.filter((name) => RegExp(minified).test(name))).toEqual([...consume, "tmp.1"]);
});

test("a vhost's consumerTimeout reaches classic queues only before 4.3", () => {
  const vhost = { defaults: { consumerTimeout: "1m" }, queues: { classic: { type: "classic" }, quorum: {} } };
  const listTimeouts = (version: string) =>
    ["classic", "quorum"].map((name) => expandVhost(vhost, { version }).settings(name)["consumer-timeout"]);
  expect(listTimeouts("4.2.5")).toEqual([60_000, 60_000]);
  expect(listTimeouts("4.3.6")).toEqual([undefined, 60_000]);
});

describe("delayedRetry", () => {
  test("becomes arguments or policy keys of quorum queues", () => {
    const { queue, settings, rules } = expandVhost({
      defaults: { delayedRetry: { min: "1s" } },
      queues: {
        a: {},
        b: { settings: "policy", delayedRetry: { min: "1s", max: "1m", type: "failed" } },
        c: { type: "classic" },
      },
    });
    expect(rules).toEqual([]);
    expect(queue("a").arguments).toEqual({ "x-delayed-retry-type": "all", "x-delayed-retry-min": 1000 });
    expect([queue("b").arguments, queue("c").arguments]).toEqual([{}, {}]);
    expect(settings("b")).toMatchObject({
      "delayed-retry-type": "failed",
      "delayed-retry-min": 1000,
      "delayed-retry-max": 60_000,
    });
  });

  test("an operator policy raises `min` and lowers `max`", () => {
    const { settings } = expandVhost({
      queues: { q: { settings: "policy", delayedRetry: { min: "1s", max: "1m" } } },
      operatorPolicies: {
        p: { pattern: "", definition: { "delayed-retry-min": 2000, "delayed-retry-max": 3000 } },
      },
    });
    expect(settings("q")).toMatchObject({ "delayed-retry-min": 2000, "delayed-retry-max": 3000 });
  });

  test.each([
    ["4.2.9", {}, "delayed retry needs RabbitMQ 4.3, and the broker is 4.2.9"],
    ["4.3.0", { settings: "policy" }, "RabbitMQ 4.3.0 refuses delayed retry in a policy"],
    ["4.3.6", { type: "classic" }, "a classic queue has no delayed retry"],
    ["4.3.6", { delayedRetry: { min: "0ms" } }, "a `min` of 0 disables delayed retry"],
    ["4.3.6", { delayedRetry: { min: "2s", max: "1s" } }, "`max` (1000 ms) is below `min` (2000 ms)"],
  ])("is an error on %s with %j", (version, fields, message) => {
    const { findings } = expandVhost(
      { queues: { q: { delayedRetry: { min: "1s" }, ...fields } } },
      { version },
    );
    expect(findings).toMatchObject([{ severity: "error", rule: "delayed-retry", message }]);
  });
});

test.each([
  ["delay-destination", { queues: { q: { delay: "1s" } } }],
  ["dead-letter-key", { exchanges: { x: {} }, queues: { q: { deadLetter: { exchange: "x", queue: "d" } } } }],
  ["set-twice", { queues: { q: { maxLength: 1, arguments: { "x-max-length": 2 } } } }],
  ["set-twice", { queues: { q: { type: "quorum", arguments: { "x-queue-type": "classic" } } } }],
  [
    "priority-reserved",
    { policies: { p: { pattern: "", priority: 1_000_000, definition: { expires: 1 } } } },
  ],
])("%s, case %#", (rule, vhost) => {
  expect(expandVhost(vhost).rules).toEqual([rule]);
});
