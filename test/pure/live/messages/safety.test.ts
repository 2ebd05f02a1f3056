import { expect, test } from "vitest";
import { countUnavailableMessages } from "../../../../live/messages/counts.ts";
import { sortPurgeCandidates } from "../../../../live/messages/purge.ts";
import { findQueue } from "../../../../live/messages/queues.ts";
import { findSkipReason } from "../../../../live/messages/replay.ts";
import {
  assertConsumable,
  assertPurgeable,
  assertSafeToRequeue,
  canRejectPublishes,
  describePurge,
  selectReadStrategy,
} from "../../../../live/messages/safety.ts";
import { Refusal } from "../../../../util/errors.ts";

const buildQueue = (type, settings = {}, fields = {}) => ({
  vhost: "v",
  name: "q",
  type,
  settings,
  ...fields,
});

function getRefusal(callback) {
  try {
    callback();
  } catch (error) {
    expect(error).toBeInstanceOf(Refusal);
    return error.message;
  }
}
const matchOptional = (text) => text && expect.stringContaining(text);

test("a stream is neither read nor purged, and an auto-delete queue is only purged", () => {
  const [stream, autoDelete] = [buildQueue("stream"), buildQueue("classic", {}, { autoDelete: true })];
  expect(getRefusal(() => assertPurgeable(stream))).toContain('"q" in "v" is a stream');
  expect(getRefusal(() => assertConsumable(stream))).toContain("is a stream");
  expect(getRefusal(() => assertConsumable(autoDelete))).toContain("is auto-delete");
  expect(getRefusal(() => assertPurgeable(autoDelete))).toBeUndefined();
  expect(getRefusal(() => assertConsumable(buildQueue("quorum")))).toBeUndefined();
});

test.each([
  ["3.13.7", "quorum", {}, "close", undefined],
  ["3.13.7", "quorum", { "delivery-limit": -1 }, "close", "Remove the limit"],
  ["4.2.5", "quorum", { "delivery-limit": -1 }, "close", undefined],
  ["4.2.5", "quorum", { "delivery-limit": 20 }, "close", "delivery limit of 20"],
  ["4.2.5", "quorum", { "delayed-retry-type": "all" }, "close", undefined],
  ["4.3.6", "classic", { "delivery-limit": 20 }, "close", undefined],
  ["4.3.6", "quorum", { "delivery-limit": 20 }, "nack", undefined],
  ["4.3.6", "quorum", { "delivery-limit": 0 }, "nack", "A lost connection uses one delivery"],
  ["4.3.6", "quorum", { "delayed-retry-type": "failed" }, "nack", undefined],
  ["4.3.6", "quorum", { "delayed-retry-type": "all" }, "nack", "reading delays each message"],
  ["4.3.6", "quorum", { "delayed-retry-type": "returned", "delivery-limit": -1 }, "close", undefined],
  ["4.3.6", "quorum", { "delayed-retry-type": "returned", "delivery-limit": 20 }, "nack", "reading delays"],
])("on %s, a %s queue with %j is requeued by %s; refusal: %s", (version, type, settings, method, refusal) => {
  const queue = buildQueue(type, settings);
  expect(selectReadStrategy(queue, version).requeueMethod).toBe(method);
  expect(getRefusal(() => assertSafeToRequeue(queue, version))).toEqual(matchOptional(refusal));
});

test.each([
  ["4.3.6", "quorum", { "consumer-timeout": 4000 }, 4000],
  ["4.3.6", "quorum", {}, 1_800_000],
  ["4.3.6", "classic", {}, Infinity],
  ["4.2.5", "quorum", { "consumer-timeout": 4000 }, Infinity],
])("on %s, a %s queue with %j is read for at most %d ms", (version, type, settings, expected) => {
  expect(selectReadStrategy(buildQueue(type, settings), version).consumerTimeoutMs).toBe(expected);
});

const maxBytes = { "max-length-bytes": 100 };

test.each([
  ["classic", maxBytes, false],
  ["quorum", { ...maxBytes, overflow: "reject-publish-dlx" }, false],
  ["classic", { ...maxBytes, overflow: "reject-publish-dlx" }, true],
  ["quorum", { ...maxBytes, overflow: "reject-publish" }, true],
  ["quorum", { overflow: "reject-publish" }, false],
])("a %s queue with %j can nack a publish: %s", (type, settings, expected) => {
  expect(canRejectPublishes(buildQueue(type, settings))).toBe(expected);
});

test.each([
  ["queue", "open", undefined, [], undefined],
  ["exchange", "events", "admin", [], undefined],
  ["queue", "open", "app", [], 'impersonator tag on "admin"'],
  ["queue", "open", "app", ["impersonator"], undefined],
  ["queue", "absent", undefined, [], '"absent" no longer exists'],
  ["queue", "dead", undefined, [], "already in that queue"],
])("a replay to %s %s with user_id %s and tags %j is skipped for: %s", (kind, name, userId, tags, reason) => {
  const queues = {
    dead: buildQueue("quorum"),
    open: buildQueue("quorum"),
  };
  const scope = {
    queue: queues.dead,
    queuesByName: new Map(Object.entries(queues)),
    currentUser: { name: "admin", tags },
  };
  expect(findSkipReason(scope, { kind, name }, userId)).toEqual(matchOptional(reason));
});

test("a queue name must match exactly one queue", () => {
  const queues = [buildQueue("quorum"), buildQueue("quorum", {}, { vhost: "w" })];
  expect(findQueue(queues, "q", "w")).toBe(queues[1]);
  expect(() => findQueue(queues, "q")).toThrow('in each of "v", "w". Choose one with --vhost.');
  expect(() => findQueue(queues, "q", "x")).toThrow('There is no queue "q" in "x".');
});

test("the purge prompt counts delayed messages", () => {
  const totals = { type: "quorum", messages: 10, messages_ready: 3, messages_unacknowledged: 5 };
  const counts = { readyCount: 3, unavailableCount: countUnavailableMessages(totals) };
  expect(describePurge(buildQueue("quorum"), counts)).toMatch(
    /has 3 messages ready, and 2 delayed .* Purging deletes them permanently/,
  );
});

test("sheddable queues come first only during an alarm", () => {
  const candidates = [
    { name: "small", bytes: 1, messages: 9, sheddable: true },
    { name: "large", bytes: 2, messages: 1, sheddable: false },
  ];
  expect([false, true].map((alarm) => sortPurgeCandidates(candidates, alarm)[0].name)).toEqual([
    "large",
    "small",
  ]);
});
