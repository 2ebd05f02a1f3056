// The expected values are the output of version 0.1.0.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import * as json from "../../../../views/json/operations.ts";
import { serializeMessages } from "../../../../views/operations/messages.ts";

const time = new Date("2027-01-08T13:33:15Z");
/** Stands for a field that an internal type gains, which must not reach the output. */
const internal = { internal: true };
const source = { kind: "queue", name: "jobs", ...internal };
const queue = { vhost: "/", queue: "jobs.dead", ...internal };
const finding = { severity: "warning", message: "M", next: "N", ...internal };

test.each([
  [
    "status",
    json.serializeStatus(
      {
        findings: [
          { ...finding, rule: "disk-near-alarm", node: "rabbit@rabbit" },
          { ...finding, rule: "dead-letters", ...queue },
        ],
        totals: { nodes: 1, queues: 2, messages: 2, consumers: 0, connections: 1, ...internal },
      },
      time,
    ),
    '{"well":false,"time":"2027-01-08T13:33:15.000Z","findings":[{"severity":"warning","rule":"disk-near-alarm","node":"rabbit@rabbit","message":"M","next":"N"},{"severity":"warning","rule":"dead-letters","vhost":"/","queue":"jobs.dead","message":"M","next":"N"}],"totals":{"nodes":1,"queues":2,"messages":2,"consumers":0,"connections":1}}',
  ],
  [
    "dlq list",
    json.serializeSummaries([
      {
        ...queue,
        readyCount: 2,
        unavailableCount: 0,
        groups: [
          { source, reason: "expired", messages: 1, oldest: time, newest: time },
          { reason: "unknown", messages: 1, ...internal },
        ],
      },
      { ...queue, readyCount: 3, unavailableCount: 0, groups: [], refusal: "R" },
    ]),
    '{"queues":[{"vhost":"/","queue":"jobs.dead","messages":2,"groups":[{"source":{"kind":"queue","name":"jobs"},"reason":"expired","messages":1,"oldest":"2027-01-08T13:33:15.000Z","newest":"2027-01-08T13:33:15.000Z"},{"reason":"unknown","messages":1}]},{"vhost":"/","queue":"jobs.dead","messages":3,"groups":[],"refusal":"R"}]}',
  ],
  [
    "dlq replay",
    json.serializeReplay(
      [
        {
          ...queue,
          replayed: 1,
          destinations: [{ ...source, messages: 1 }],
          skipped: [{ reason: "W", messages: 1 }],
        },
      ],
      true,
    ),
    '{"dryRun":true,"queues":[{"vhost":"/","queue":"jobs.dead","replayed":1,"destinations":[{"kind":"queue","name":"jobs","messages":1}],"left":[{"why":"W","messages":1}]}]}',
  ],
  ["dlq save", json.serializeSave(2, "saved.jsonl"), '{"saved":2,"file":"saved.jsonl"}'],
  ["dlq restore", json.serializeRestore(2), '{"restored":2}'],
  [
    "purge",
    json.serializePurgeCandidates(
      [{ vhost: "/", name: "jobs.dead", messages: 2, bytes: 8, sheddable: false, ...internal }],
      false,
    ),
    '{"alarm":false,"queues":[{"vhost":"/","name":"jobs.dead","messages":2,"bytes":8,"sheddable":false}]}',
  ],
  [
    "purge QUEUE",
    json.serializePurge({ vhost: "/", name: "jobs.dead", ...internal }, 2, "p.jsonl"),
    '{"vhost":"/","queue":"jobs.dead","purged":2,"file":"p.jsonl"}',
  ],
  [
    "drill",
    json.serializeDrill([{ check: "alarm", passed: true, detail: "the memory alarm is on", ...internal }]),
    '{"passed":true,"checks":[{"check":"alarm","passed":true,"detail":"the memory alarm is on"}]}',
  ],
  [
    "load",
    json.serializeLoadTest(
      {
        type: "quorum",
        size: 1024,
        rate: 1000,
        duration: 0,
        burst: 10,
        consumers: 1,
        prefetch: 100,
        work: 0,
        ...internal,
      },
      [
        {
          phase: "burst",
          messages: 10,
          publishedPerSecond: 1732,
          consumedPerSecond: 1970,
          latencyMs: { p50: 4.23, p95: 4.45, p99: 4.45, max: 4.45 },
          peakBacklog: 0,
          drainMs: 0,
          ...internal,
        },
      ],
    ),
    '{"test":{"type":"quorum","size":1024,"rate":1000,"duration":0,"burst":10,"consumers":1,"prefetch":100,"work":0},"phases":[{"phase":"burst","messages":10,"publishedPerSecond":1732,"consumedPerSecond":1970,"latencyMs":{"p50":4.23,"p95":4.45,"p99":4.45,"max":4.45},"peakBacklog":0,"drainMs":0}]}',
  ],
])("the --json output of %s", (_, output, expected) => {
  expect(JSON.stringify(output)).toBe(expected);
});

test("`dlq show --json` and `dlq save` write the same records as version 0.1.0", () => {
  const lines = readFileSync(new URL("../../../fixtures/dlq-save/0.1.0.jsonl", import.meta.url), "utf8")
    .trim()
    .split("\n");
  const inputs = [
    {
      metadata: { reason: "expired", source, routingKey: "jobs", count: 1, time, ...internal },
      content: Buffer.from("héllo"),
    },
    { metadata: { reason: "unknown", routingKey: "jobs.dead" }, content: Buffer.of(255, 0) },
  ].map((input, index) => {
    const { properties, rawProperties } = JSON.parse(lines[index]);
    return { ...queue, ...input, properties, rawProperties: Buffer.from(rawProperties, "base64") };
  });
  expect(JSON.stringify(serializeMessages(inputs))).toBe(`{"messages":[${lines.join()}]}`);
});
