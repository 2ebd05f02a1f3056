import { expect, test } from "vitest";
import { toQueueHistory } from "../../../../live/status/metrics.ts";
import { diagnoseCluster, diagnoseReplicas, diagnoseResources } from "../../../../live/status/nodes.ts";

/** Samples, newest first, of a metric that changes by `step` every 5 s. */
const buildSamples = (now, step) => ({
  samples: Array.from({ length: 13 }, (_, age) => ({ sample: now - age * step })),
});
const queue = { vhost: "v", name: "q", type: "quorum", settings: {}, messages: 9000, messages_ready: 9000 };
const growing = { ...queue, history: toQueueHistory({ messages_ready_details: buildSamples(9000, 500) }) };
const idle = { ...queue, history: toQueueHistory({ messages_ready_details: buildSamples(9000, 0) }) };
const node = {
  name: "rabbit@a",
  running: true,
  ...{ mem_used: 600e6, mem_limit: 1000e6, mem_used_details: buildSamples(600e6, 10e6) },
  ...{ disk_free: 10e9, disk_free_limit: 1e9, disk_free_details: buildSamples(10e9, -50e6) },
};
const getMessages = (node, queue) =>
  [...diagnoseResources(node, { connections: [] }, [queue])].map(({ message }) => message);

test("the time until an alarm is given only while a backlog grows", () => {
  expect(getMessages(node, growing)).toEqual([
    expect.stringMatching(/memory alarm.* in 3m 20s at the current rate/),
    expect.stringMatching(/disk alarm.* in 15m at the current rate/),
  ]);
  expect(getMessages(node, idle)).toEqual([]);
  expect(getMessages({ ...node, mem_used: 801e6 }, idle)).toEqual([
    expect.stringContaining("801 MB used, with the watermark at 1 GB."),
  ]);
});

test("a cluster's missing, stopped and partitioned nodes", () => {
  const nodes = [
    { name: "a", running: true, partitions: ["b"] },
    { name: "b", running: false },
  ];
  expect([...diagnoseCluster(nodes, 3)].map(({ rule }) => rule)).toEqual([
    "partition",
    "node-down",
    "node-missing",
  ]);
});

test.each([
  ["abc", "abc", 3, {}, undefined],
  ["a", "a", 1, {}, undefined],
  ["a", "a", 3, { "quorum-initial-group-size": 1 }, undefined],
  ["abc", "abc", 5, {}, undefined],
  ["a", "a", 3, {}, "under-replicated"],
  ["abc", "ab", 3, {}, "under-replicated"],
  ["abc", "a", 3, {}, "queue-down"],
])("members %s, online %s, on %i nodes with %o: %s", (members, online, nodes, settings, rule) => {
  expect(
    diagnoseReplicas({ ...queue, members: [...members], online: [...online], settings }, nodes)?.rule,
  ).toBe(rule);
});
