import { EventEmitter } from "node:events";
import { expect, test } from "vitest";
import { readQueueCounts } from "../../../../live/state/queue-counts.ts";

test.each([
  [7, 7],
  [0, undefined],
])(
  "a queue with %i ready messages that the totals omit is not reported as empty",
  async (messageCount, messages) => {
    const channel = Object.assign(new EventEmitter(), {
      checkQueue: async () => ({ messageCount, consumerCount: 0 }),
    });
    const session = {
      api: { find: async () => [] },
      connect: async () => ({ createChannel: async () => channel, close: async () => {} }),
    };
    const counts = await readQueueCounts(session, [
      { kind: "queue", vhost: "v", name: "q", type: "classic" },
    ]);
    expect([...counts]).toEqual([['["queue","v","q"]', { messages, consumers: 0 }]]);
  },
);
