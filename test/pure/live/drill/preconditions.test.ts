import { expect, test } from "vitest";
import {
  assertAllNodesRunning,
  assertContainersKnown,
  assertNoAlarm,
} from "../../../../live/drill/preconditions.ts";
import { countTransientMessages } from "../../../../live/drill/restart.ts";

test.each([
  ["has a resource alarm", assertNoAlarm, true, false],
  ["A node is down", assertAllNodesRunning, false, true],
  ["add --container NAME", assertContainersKnown, 0, 1],
])("a drill is refused with %j", (message, assertPrecondition, refused, accepted) => {
  expect(() => assertPrecondition(refused)).toThrow(message);
  expect(() => assertPrecondition(accepted)).not.toThrow();
});

test("a restart loses a classic queue's transient messages, and all in a non-durable or exclusive queue", () => {
  const queue = { type: "classic", durable: true, messages: 5, messages_persistent: 3 };
  const queues = [
    queue,
    { ...queue, durable: false },
    { ...queue, exclusive: true },
    { ...queue, type: "quorum" },
  ];
  expect(countTransientMessages({ queues }).map(({ messages }) => messages)).toEqual([2, 5, 5]);
});
