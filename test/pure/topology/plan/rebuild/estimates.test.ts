import { expect, test } from "vitest";
import { getQueueId } from "../../../../../topology/model/identity.ts";
import { canDelayMessages } from "../../../../../topology/plan/rebuild/delayed-messages.ts";
import { buildRebuildEstimates } from "../../../../../topology/plan/rebuild/estimates.ts";
import {
  buildTemporaryObjects,
  selectHoldType,
} from "../../../../../topology/plan/rebuild/temporary-objects.ts";
import {
  buildBinding,
  buildExchange,
  buildOperatorPolicy,
  buildQueue,
  buildRebuild,
  buildRoutingIndex,
} from "../../../../support/rebuild-objects.ts";

function buildEstimates(changes, { objects = [], messageCounts = { q: 0 }, ...observation } = {}) {
  return buildRebuildEstimates(changes, {
    routing: buildRoutingIndex(objects),
    backlogs: new Map(
      Object.entries(messageCounts).map(([name, messages]) => [
        getQueueId("v", name),
        { messages, consumers: 0 },
      ]),
    ),
    modeByVhost: new Map([["v", { mode: "disconnect", reason: "of a reason" }]]),
    idleVhosts: new Set(["v"]),
    operatorPoliciesLocked: false,
    now: 0,
    ...observation,
  });
}

test("an empty queue in a vhost without clients is unused", () => {
  expect(buildEstimates([buildRebuild()])).toMatchObject([
    { mode: "unused", expectedPauseMs: 0, refusal: undefined },
  ]);
});

const AT_LEAST_ONCE = {
  "x-dead-letter-strategy": "at-least-once",
  "x-overflow": "reject-publish",
  "x-dead-letter-exchange": "d",
};

test.each([
  ["has a message", {}, { messageCounts: { q: 1 } }],
  ["has an unknown count", {}, { messageCounts: {} }],
  ["is in a vhost that may have clients", {}, { idleVhosts: new Set() }],
  ["is moved", { to: { name: "other" } }, {}],
  ["can hold dead letters", { from: { type: "quorum", arguments: AT_LEAST_ONCE } }, {}],
  [
    "has an auto-delete source",
    {},
    { objects: [buildExchange("x", "direct", { autoDelete: true }), buildBinding("x", "q")] },
  ],
  [
    "can receive dead letters",
    {},
    {
      objects: [buildBinding("x", "q"), buildQueue("wait", { arguments: { "x-dead-letter-exchange": "x" } })],
    },
  ],
])("a queue that %s is copied, and the plan says why clients are disconnected", (_, change, observation) => {
  const [{ mode, notes }] = buildEstimates([buildRebuild(change)], observation);
  expect(mode).toBe("disconnect");
  expect(notes).toContain("Pause mode is unavailable because of a reason");
});

test("moves to one queue add up against its limit", () => {
  const moves = ["a", "b"].map((name) => buildRebuild({ from: { name }, settings: { "max-length": 10 } }));
  const [first, second] = buildEstimates(moves, { messageCounts: { q: 3, a: 4, b: 4 } });
  const overLimit = expect.stringContaining("the backlog is over the limit");
  expect(first.notes).not.toContainEqual(overLimit);
  expect(second.notes).toContainEqual(overLimit);
});

test("a limiting operator policy is refused only if it is locked and temporary queues are needed", () => {
  const objects = [buildOperatorPolicy({ "max-length": 5 })];
  const isRefused = (operatorPoliciesLocked, messages, change = {}) =>
    buildEstimates([buildRebuild(change)], {
      objects,
      operatorPoliciesLocked,
      messageCounts: { q: messages },
    })[0].refusal !== undefined;
  expect([
    isRefused(true, 1),
    isRefused(false, 1),
    isRefused(true, 0),
    isRefused(true, 1, { to: { name: "other" } }),
  ]).toEqual([true, false, false, false]);
});

test.each([
  ["4.2.5", "quorum", "all", false],
  ["4.3.6", "quorum", "all", true],
  ["4.3.6", "quorum", "disabled", false],
  ["4.3.6", "quorum", undefined, false],
  ["4.4.2", "quorum", undefined, true],
  ["4.4.2", "classic", "all", false],
])(
  "on %s, a %s queue with delayed-retry-type %s can delay messages: %s",
  (version, type, retryType, expected) => {
    expect(canDelayMessages({ type }, { "delayed-retry-type": retryType }, version)).toBe(expected);
  },
);

test.each([
  ["4.3.6", "quorum"],
  ["4.4.2", "classic"],
])("on %s, the hold of a quorum queue is a %s queue", (version, expectedType) => {
  const rebuild = buildRebuild();
  const { storageQueues } = buildTemporaryObjects(
    { ...rebuild, holdType: selectHoldType(rebuild.to, version) },
    version,
  );
  expect(storageQueues.map(({ name, type }) => [name, type])).toEqual([
    ["warren.tmp.rebuild.90edba1c9d0b.hold", expectedType],
    ["warren.tmp.rebuild.90edba1c9d0b.stash", "quorum"],
  ]);
});

test.each([{}, { "x-dead-letter-routing-key": "q" }])(
  "a source that dead-letters through the default exchange with %j is held, up to 10,000 messages",
  (fields) => {
    const objects = [buildQueue("wait", { arguments: { "x-dead-letter-exchange": "", ...fields } })];
    const getEstimate = (wait, mode = "disconnect") =>
      buildEstimates([buildRebuild()], {
        objects,
        messageCounts: { q: 0, wait },
        modeByVhost: new Map([["v", { mode }]]),
      })[0];
    expect(getEstimate(10_000)).toMatchObject({ mode: "disconnect", refusal: undefined });
    expect(getEstimate(10_001).refusal.reason).toBe(
      "10001 messages could expire into it while it is missing",
    );
    expect(getEstimate(10_001, "pause").refusal).toBeUndefined();
  },
);
