import { readdirSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { delayHeaders } from "../../../../topology/expand/delay-headers.ts";
import { filterByKind } from "../../../../topology/model/objects.ts";
import { PolicyIndex } from "../../../../topology/rabbitmq/effective-settings.ts";
import { usesAtLeastOnce } from "../../../../topology/rabbitmq/queue-limits.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";
import { validateTopology } from "../../../../topology/validate/index.ts";

const validateVhost = (vhost) =>
  validateTopology(loadTopology([], { vhosts: { v: vhost } }), { version: DEFAULT_VERSION });
const listErrorRules = (vhost) =>
  validateVhost(vhost)
    .findings.filter(({ severity }) => severity === "error")
    .map(({ rule }) => rule);

describe("delayHeaders", () => {
  test("the waits add up to the delay, rounded up to seconds, whatever the message waited before", async () => {
    const delay = fc.integer({ min: 0, max: 2 ** 38 });
    const property = fc.property(delay, delay, (before, milliseconds) => {
      const earlier = { ...delayHeaders(before, { trace: "kept" }), "x-death": [] };
      const {
        "x-delay": stated,
        trace,
        "warren-delay-first": first = 0,
        ...rest
      } = delayHeaders(milliseconds, earlier);
      const later = Object.keys(rest).map((name) => Number(name.replace("warren-delay-", "")));
      expect([stated, trace]).toEqual([milliseconds, "kept"]);
      expect(later.reduce((sum, wait) => sum + wait, first)).toBe(Math.ceil(milliseconds / 1000));
      expect(later.filter((wait) => wait >= first)).toEqual([]);
    });
    await fc.assert(property, { seed: 1 });
  });

  test("a time that has passed means no delay", () => {
    expect(delayHeaders(-5000)).toEqual({ "x-delay": 0 });
  });

  test.each([Number.NaN, Number.POSITIVE_INFINITY, "5s", undefined])("refuses %s", (delay) => {
    expect(() => delayHeaders(delay)).toThrow("A delay is a number of milliseconds");
  });
});

test.each([
  ["retry-dead-letter", { queues: { q: { retry: ["1s"], deadLetter: { exchange: "dlx" } } } }],
  ["retry-dead-letter", { queues: { q: { retry: ["1s"], deadLetter: { queue: "q" } } } }],
  ["delays-exchange", { exchanges: { "amq.topic": { type: "topic", delays: ["1s"] } } }],
  ["delays-exchange", { exchanges: { x: { type: "x-delayed-message", delays: ["1s"] } } }],
  ["generated-name-taken", { exchanges: { x: { delays: ["1s"] }, "x.due": {} } }],
  ["name-too-long", { queues: { ["q".repeat(245)]: { retry: ["1s"] } } }],
  ["wait-too-long", { exchanges: { x: { delays: { upTo: "20y" } } } }],
  ["argument-refused", { queues: { q: { type: "stream", retry: ["1s"] } } }],
])("%s, case %#", (rule, vhost) => {
  expect(listErrorRules(vhost)).toContain(rule);
});

test("a delaying exchange's bindings, type and alternate apply once messages are due", () => {
  const { model, findings } = validateVhost({
    defaults: { maxBytes: "1MB" },
    exchanges: { x: { type: "topic", delays: { upTo: "1d" }, alternate: "rest" }, rest: { type: "fanout" } },
    queues: {
      q: { bindings: [{ exchange: "x", key: "a.*" }] },
      others: { bindings: [{ exchange: "rest" }] },
    },
    expect: [
      { exchange: "x", key: "a.b", reaches: ["q"] },
      { exchange: "x", key: "b", reaches: ["others"] },
    ],
  });
  expect(findings).toEqual([]);
  expect(
    filterByKind(model.objects, "queue").filter(({ origin }) => origin.generated === "wait"),
  ).toHaveLength(17);
});

test.each(["3.13.7", DEFAULT_VERSION])(
  "the five scenarios have no findings on %s, alone or together",
  (version) => {
    const files = readdirSync("config/topologies").map((file) => `config/topologies/${file}`);
    expect(files).toHaveLength(5);
    for (const selectedFiles of [files, ...files.map((file) => [file])]) {
      expect(validateTopology(loadTopology(selectedFiles), { version, nodes: 1 }).findings).toEqual([]);
    }
  },
);

test("every queue that holds a waiting message dead-letters at least once", () => {
  const { model } = validateVhost({
    exchanges: { x: { delays: ["1s"] } },
    queues: { work: { retry: ["1s"] }, wait: { delay: "1s", deadLetter: { queue: "work" } } },
  });
  const policies = new PolicyIndex(model.objects, DEFAULT_VERSION);
  const safeQueues = filterByKind(model.objects, "queue").filter((queue) =>
    usesAtLeastOnce(policies.getSettings(queue)),
  );
  expect(safeQueues.map(({ name }) => name).sort()).toEqual([
    "wait",
    "warren.wait.work.1",
    "warren.wait.x.1000ms",
    "work",
  ]);
});

test("a due message that matches no binding reaches `unroutable`, even with `unroutable: drop`", () => {
  const expectation = { exchange: "x", key: "none", headers: { "x-delay": 1000 }, reaches: ["unroutable"] };
  expect(
    listErrorRules({ unroutable: "drop", exchanges: { x: { delays: ["1s"] } }, expect: [expectation] }),
  ).toEqual([]);
});
