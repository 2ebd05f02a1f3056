import { expect, test } from "vitest";
import { SHORT_MS } from "../../model/design.ts";
import { findLostMessages } from "../../model/oracle.ts";

const buildDesign = (...queues) => ({
  queues: queues.map((queue, index) => ({ name: `q${index}`, key: `k${index}`, type: "classic", ...queue })),
});
const DROP_HEAD = { maxLength: 10, overflow: "drop-head" };

// Each row has the queues before and after an update, and the fields of 30 confirmed messages that were not found.
test.each([
  ["a plain queue", [{}], [{}], {}, 30],
  ["a message without a confirm", [{}], [{}], { confirmed: false }, 0],
  ["a consumed message", [{}], [{}], { foundIn: ["q0"] }, 0],
  ["a bound route that fell to the alternate exchange", [{}], [{}], { foundIn: ["unroutable"] }, 30],
  ["an old TTL", [{ ttlMs: SHORT_MS }], [{}], {}, 0],
  ["an old TTL with a dead-letter queue", [{ ttlMs: SHORT_MS, deadLetter: "own" }], [{}], {}, 30],
  ["a new TTL over a backlog", [{}], [{ ttlMs: SHORT_MS }], {}, 30],
  ["a new TTL over later messages", [{}], [{ ttlMs: SHORT_MS }], { isBacklog: false }, 0],
  ["a new expiry over a backlog", [{}], [{ expiresMs: SHORT_MS }], {}, 30],
  ["an old drop-head limit", [DROP_HEAD], [{}], {}, 0],
  ["a new drop-head limit over a backlog", [{}], [DROP_HEAD], {}, 30],
  ["a limit that rejects publishes", [{ maxLength: 10 }], [{ maxLength: 10 }], { isBacklog: false }, 30],
  [
    "a new overflow into a full dead-letter queue",
    [{}, {}],
    [{ ...DROP_HEAD, deadLetter: "next" }, DROP_HEAD],
    {},
    30,
  ],
  ["a rename", [{}], [{ name: "renamed" }], { isBacklog: false }, 30],
  ["a removal with a backlog", [{}], [{ state: "removed" }], {}, 30],
  ["a removal with consent", [{}], [{ state: "discarded" }], {}, 0],
])("the oracle judges %s", (_, before, after, fields, lostCount) => {
  const message = {
    route: { queue: 0, via: "exchange" },
    isBacklog: true,
    confirmed: true,
    foundIn: [],
    ...fields,
  };
  const scenario = { before: buildDesign(...before), after: buildDesign(...after) };
  expect(findLostMessages(scenario, Array(30).fill(message), true)).toHaveLength(lostCount);
});
