import { expect, test } from "vitest";
import { formatPlanReport, toPlanReport } from "../../../views/plan.ts";
import { buildTopology, planChange } from "../../support/planner.ts";

const classic = (fields = {}) => ({ type: "classic", ...fields });
const withReadPermission = (read) => ({ users: { app: { access: { shop: { read } } } } });

const report = toPlanReport(
  planChange(
    buildTopology(
      {
        exchanges: { events: { type: "topic" } },
        queues: { jobs: classic({ ttl: "1s" }), full: classic(), old: classic() },
      },
      withReadPermission("a"),
    ),
    buildTopology(
      {
        exchanges: { events: { type: "fanout" } },
        queues: { jobs: classic({ ttl: "2s" }), new: classic() },
        retired: { old: { moveTo: "new" } },
      },
      withReadPermission("b"),
    ),
    {
      version: "4.4.2",
      counts: { full: { messages: 2 } },
      unmanaged: [{ kind: "exchange", vhost: "shop", name: "theirs", type: "direct", arguments: {} }],
      observation: { unfinishedOperations: ["a rebuild"] },
    },
  ),
);

test("the JSON of a plan has fixed fields", () => {
  const estimate = { messages: 7, consumers: 1, mode: "pause", expectedPauseMs: 115 };
  expect(JSON.parse(JSON.stringify(report))).toEqual({
    changes: [
      {
        action: "rebuild",
        kind: "queue",
        object: 'queue "jobs" in "shop"',
        details: ["x-message-ttl: 1000 -> 2000", "a note"],
        ...estimate,
      },
      {
        action: "move",
        kind: "queue",
        object: 'queue "old" in "shop"',
        details: ['into "new"', "the old name then forwards to it", "a note"],
        ...estimate,
      },
      {
        action: "replace",
        kind: "exchange",
        object: 'exchange "events" in "shop"',
        details: ['type: "topic" -> "fanout"', "a note"],
      },
      { action: "remove", kind: "queue", object: 'queue "full" in "shop"', details: [] },
      {
        action: "update",
        kind: "permission",
        object: 'permissions of "app" in "shop"',
        details: ['read: "a" -> "b"', "the broker closes this user's connections to the vhost"],
      },
      { action: "create", kind: "queue", object: 'queue "new" in "shop"', details: [] },
    ],
    refusals: [
      {
        object: 'queue "full" in "shop"',
        reason: "it would be deleted with 2 messages and 0 consumers",
        fix: "Drain it and stop its consumers, or list it under the vhost's `retired` with `moveTo: QUEUE` or `discard`.",
      },
    ],
    notes: ['Not this stack\'s, and left alone: exchange "theirs" in "shop".'],
    unfinished: ["a rebuild"],
  });
});

test("the text of a plan states the impact of a rebuild", () => {
  expect(formatPlanReport(report)).toContain(
    '! rebuild queue "jobs" in "shop"\n    7 messages and 1 consumer; the vhost\'s clients pause for about 115 ms',
  );
});
