import { expect, test } from "vitest";
import {
  findExactOverflows,
  findExchangeRefusal,
  findLockedPolicyRefusal,
  findQueueRefusal,
} from "../../../../../topology/plan/rebuild/refusals.ts";
import {
  buildBinding,
  buildExchange,
  buildOperatorPolicy,
  buildQueue,
  buildRebuild,
  buildRoutingIndex,
} from "../../../../support/rebuild-objects.ts";

const NOW = 1_000_000;

function getReason({ backlog = {}, objects = [], ...change }) {
  return findQueueRefusal(
    buildRebuild(change),
    { messages: 10, consumers: 0, ...backlog },
    buildRoutingIndex(objects),
    NOW,
  )?.reason;
}

const buildDeadLetterSource = (exchange, key) =>
  buildQueue("wait", { arguments: { "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key } });

test.each([
  [{ from: { type: "stream" } }, "a stream's offsets cannot be copied"],
  [{ to: { type: "stream" } }, "its consumers could not read a stream"],
  [{ from: { autoDelete: true } }, "an auto-delete queue"],
  [{ to: { autoDelete: true } }, "an auto-delete queue"],
  [
    { objects: [buildExchange("x", "x-consistent-hash"), buildBinding("x", "q")] },
    'x-consistent-hash exchange "x"',
  ],
  [
    { backlog: { delayedCount: 10, lastDueTime: NOW + 30_001 } },
    "it holds 10 delayed messages, not all due within 30 s",
  ],
])("%j is refused", (input, expectedReason) => {
  expect(getReason(input)).toContain(expectedReason);
});

test.each([
  {},
  { to: { name: "other", type: "stream" } },
  { to: { name: "other", autoDelete: true } },
  { objects: [buildDeadLetterSource("", "q")] },
  { objects: [buildExchange("x", "headers"), buildBinding("x", "q")] },
  { backlog: { delayedCount: 10, lastDueTime: NOW + 30_000 } },
  { backlog: { delayedCount: 0, lastDueTime: NOW + 60_000 } },
])("%j is allowed", (input) => {
  expect(getReason(input)).toBeUndefined();
});

test.each([
  "max-length",
  "max-length-bytes",
  "message-ttl",
  "expires",
  "delivery-limit",
  "delayed-retry-type",
])("a locked operator policy with %s is refused only if it matches the temporary queues", (key) => {
  const findRefusal = (pattern) =>
    findLockedPolicyRefusal(buildRebuild(), buildRoutingIndex([buildOperatorPolicy({ [key]: 5 }, pattern)]));
  expect(findRefusal(".*").reason).toContain(`"managed" would apply ${key} to`);
  expect(findRefusal("^q$")).toBeUndefined();
});

test("Amazon MQ's operator policy is allowed", () => {
  const routing = buildRoutingIndex(
    [buildOperatorPolicy({ "queue-version": 2, "ha-mode": "all" })],
    "3.13.7",
  );
  expect(findLockedPolicyRefusal(buildRebuild({ to: { type: "classic" } }), routing)).toBeUndefined();
});

test("an exchange is not replaced under an auto-delete source, or with over 10,000 messages to hold", () => {
  const exchange = buildExchange("x");
  const source = [
    buildExchange("source", "fanout", { autoDelete: true }),
    buildBinding("source", "x", { destinationType: "exchange" }),
  ];
  expect(findExchangeRefusal(exchange, 0, buildRoutingIndex(source)).reason).toContain(
    'auto-delete exchange "source"',
  );
  expect(findExchangeRefusal(exchange, 10_001, buildRoutingIndex()).reason).toContain(
    "10001 messages could expire",
  );
  expect(findExchangeRefusal(exchange, 10_000, buildRoutingIndex())).toBeUndefined();
});

test("a counted backlog overflows a quorum queue with reject-publish-dlx, unless the user accepts the loss", () => {
  const limited = { arguments: { "x-max-length": 5, "x-overflow": "reject-publish-dlx" } };
  const settings = { "max-length": 5, overflow: "reject-publish-dlx" };
  const countOverflows = (type, messages, consent = undefined) => {
    const rebuild = buildRebuild({ from: limited, to: { type, ...limited }, settings });
    const backlog = { messages, bytes: messages };
    return findExactOverflows([{ ...rebuild, backlog, consent }], buildRoutingIndex([rebuild.from])).length;
  };
  expect([countOverflows("quorum", 6), countOverflows("quorum", 5), countOverflows("classic", 6)]).toEqual([
    1, 0, 0,
  ]);
  expect(countOverflows("quorum", 6, { all: false, queueNames: new Set(["q"]) })).toBe(0);
});
