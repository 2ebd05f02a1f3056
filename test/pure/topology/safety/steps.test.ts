// The analysis of the steps that no plan contains: restarts, the deletion of data, and publishing.
import { expect, test } from "vitest";
import { getQueueId } from "../../../../topology/model/identity.ts";
import { parseDiscardConsent } from "../../../../topology/plan/discard.ts";
import { analyzeSafety } from "../../../../topology/safety/index.ts";
import { buildQueue } from "../../../support/rebuild-objects.ts";

function getReasons(queue, step, contents, consent = "", others = []) {
  return analyzeSafety({ version: "4.3.6", objects: [queue, ...others] }, [step])
    .findViolations(
      new Map([[getQueueId("v", "q"), { consumers: 0, ...contents }]]),
      parseDiscardConsent(consent),
    )
    .map(({ reason }) => reason);
}

const REJECTING = { "x-overflow": "reject-publish" };

test.each([
  [{}, { messages: 5, transientMessages: 2 }, "would drop 2 transient messages"],
  [{ durable: false }, { messages: 5 }, "a restart would delete it with 5 messages"],
  [{ autoDelete: true }, { messages: 5, consumers: 1 }, "a restart would delete it with 5 messages"],
  [
    { arguments: { ...REJECTING, "x-max-length": 10 } },
    { messages: 11 },
    "drops what exceeds its max-length when",
  ],
  [
    { arguments: { "x-max-length-bytes": 10 } },
    { messages: 1, bytes: 11 },
    "drops what exceeds its max-length-bytes",
  ],
  [{ arguments: { "x-max-length": 10 } }, { messages: 10 }, undefined],
  [{ type: "quorum", arguments: { "x-max-length": 10 } }, { messages: 11 }, undefined],
  [{ durable: false }, { messages: 0 }, undefined],
])("a restart of %j with %j gives %s", (fields, contents, expected) => {
  const queue = buildQueue("q", fields);
  const step = { action: "restartNode", objects: [queue] };
  expect(getReasons(queue, step, contents)).toEqual(expected ? [expect.stringContaining(expected)] : []);
  for (const consent of ["all", "q"]) expect(getReasons(queue, step, contents, consent)).toEqual([]);
});

test("data is deleted only if it has no message", () => {
  const queue = buildQueue("q");
  const step = { action: "deleteData", objects: [queue] };
  expect(getReasons(queue, step, { messages: 1 })).toEqual([
    "it would be deleted with 1 message and 0 consumers",
  ]);
  expect(getReasons(queue, step, { messages: 0 })).toEqual([]);
});

test.each([
  [{ "x-max-length": 50 }, 0, undefined],
  [{ "x-max-length": 49 }, 0, "max-length 49 with drop-head"],
  [{ ...REJECTING, "x-max-length": 1 }, 0, undefined],
  [
    { "x-overflow": "reject-publish-dlx", "x-max-length-bytes": 200 },
    0,
    "max-length-bytes 200 with drop-head",
  ],
  [
    { "x-max-length": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" },
    0,
    '35 messages would be lost in "dead"',
  ],
  [{ "x-max-length": 10, "x-dead-letter-exchange": "missing" }, 0, "its dead letters would reach no queue"],
  [{ "x-message-ttl": 1000 }, 0, "with no dead-letter exchange"],
  [{ "x-message-ttl": 1000 }, 1, undefined],
  [{ "x-message-ttl": 3_600_000 }, 0, undefined],
  [{ "x-expires": 1000 }, 0, "`expires` would delete"],
])(
  "publishing 45 messages to 5 in a quorum queue with %j and %i consumers gives %s",
  (args, consumers, expected) => {
    const queue = buildQueue("q", { type: "quorum", arguments: args });
    const step = { action: "publish", objects: [{ to: queue, messages: 45, bytes: 450 }] };
    const deadLetterQueue = buildQueue("dead", { arguments: { "x-max-length": 5 } });
    expect(getReasons(queue, step, { messages: 5, bytes: 50, consumers }, "", [deadLetterQueue])).toEqual(
      expected ? [expect.stringContaining(expected)] : [],
    );
  },
);

const TO_DEAD = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" };

test("overflow is lost if a later step deletes the queue that received it", () => {
  const [from, dead] = [buildQueue("q", { arguments: TO_DEAD }), buildQueue("dead")];
  const steps = [
    {
      action: "rebuildQueues",
      objects: [{ from, to: buildQueue("q", { arguments: { ...TO_DEAD, "x-max-length": 1 } }) }],
    },
    { action: "rebuildQueues", objects: [{ from, to: buildQueue("q") }] },
    { action: "delete", objects: [dead] },
  ];
  const violations = analyzeSafety({ version: "4.3.6", objects: [from, dead] }, steps).findViolations(
    new Map([[getQueueId("v", "q"), { messages: 5, consumers: 0 }]]),
  );
  expect(violations).toMatchObject([
    { reason: expect.stringContaining('4 messages would be lost in "dead": the update deletes') },
  ]);
});

test("a new TTL may not apply before its dead-letter queue exists", () => {
  const from = buildQueue("q");
  const steps = [
    { action: "write", objects: [buildQueue("dead")] },
    {
      action: "rebuildQueues",
      objects: [{ from, to: buildQueue("q", { arguments: { ...TO_DEAD, "x-message-ttl": 1 } }) }],
    },
  ];
  const getKinds = (ordered) =>
    analyzeSafety({ version: "4.3.6", objects: [from] }, ordered)
      .findViolations(new Map())
      .map(({ kind }) => kind);
  expect([getKinds(steps), getKinds(steps.toReversed())]).toEqual([[], ["step-order"]]);
});
