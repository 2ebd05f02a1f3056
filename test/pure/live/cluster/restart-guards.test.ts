import { expect, test } from "vitest";
import {
  assertNoResourceAlarm,
  describeRestart,
  findRestartViolations,
} from "../../../../live/cluster/restart-guards.ts";
import { parseDiscardConsent } from "../../../../topology/plan/discard.ts";

const node = { container: "mq" };
const buildContents = (fields) => ({
  alarms: [],
  queues: [
    {
      ...{ vhost: "v", name: "q", durable: true, autoDelete: false, exclusive: false, limits: {} },
      ...{ messages: 20, transientMessages: 0, bytes: 200, consumers: 1, ...fields },
    },
  ],
});
const listViolatingQueues = (fields, discard = "") =>
  findRestartViolations(buildContents(fields), parseDiscardConsent(discard)).map(({ object }) => object.name);

test.each([
  { transientMessages: 2 },
  { limits: { "x-max-length": 19 } },
  { limits: { "x-max-length-bytes": 199 } },
  { exclusive: true },
  { autoDelete: true },
  { durable: false },
])("a restart is refused for a queue with %j, unless the loss is accepted", (fields) => {
  expect(listViolatingQueues(fields)).toEqual(["q"]);
  expect(listViolatingQueues(fields, "other")).toEqual(["q"]);
  expect(listViolatingQueues(fields, "q")).toEqual([]);
  expect(listViolatingQueues(fields, "all")).toEqual([]);
});

test.each([
  {},
  { limits: { "x-max-length": 20, "x-max-length-bytes": 200 } },
  { autoDelete: true, consumers: 0 },
  { exclusive: true, durable: false, messages: 0, bytes: 0 },
  { durable: false, messages: 0, bytes: 0 },
])("a restart is allowed for a queue with %j", (fields) => {
  expect(listViolatingQueues(fields)).toEqual([]);
});

test("a restart is refused during an alarm", () => {
  const checkAlarms = (alarms) => () => assertNoResourceAlarm(node, { alarms, queues: [] });
  expect(checkAlarms(["disk"])).toThrow(/a disk alarm.*docker exec mq rabbitmqctl set_disk_free_limit/);
  expect(checkAlarms(["disk", "memory"])).toThrow(/a disk and memory alarm.*set_vm_memory_high_watermark/);
  expect(checkAlarms([])).not.toThrow();
});

const previewQueue = (fields) => describeRestart(node, buildContents(fields), parseDiscardConsent());

test("a preview refuses a queue at risk, but only warns if consumers may drain it", () => {
  expect(() => previewQueue({ transientMessages: 2, consumers: 0 })).toThrow(
    "would drop 2 transient messages",
  );
  expect(previewQueue({ transientMessages: 2 })).toEqual([
    expect.stringContaining('unless consumers drain queue "q"'),
  ]);
  expect(previewQueue({})).toEqual([]);
});

test("a preview names an empty non-durable queue that no connection owns", () => {
  const fields = { durable: false, messages: 0 };
  expect(previewQueue(fields)).toEqual([expect.stringContaining('bindings: "q" in "v"')]);
  expect(previewQueue({ ...fields, exclusive: true })).toEqual([]);
});
