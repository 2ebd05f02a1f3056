import { expect, test, vi } from "vitest";
import { checkDeadLettersInFlight } from "../../../../live/state/queue-counts.ts";

vi.mock("node:timers/promises");

test.each([
  ["were delivered", 0, 0, true],
  ["are draining", 2, 0, true],
  ["are replaced by those of a steady publisher", 4, 50, true],
  ["stay in an idle queue", 3, 0, false],
  ["accumulate under a steady publisher", 253, 50, false],
  ["have no later sample", undefined, undefined, false],
])("three held dead letters that %s", async (_, laterCount, rate, expected) => {
  const find = async () => ({ messages_dlx: laterCount, message_stats: { publish_details: { rate } } });
  expect(await checkDeadLettersInFlight({ api: { find } }, { vhost: "v", name: "q" }, 3)).toBe(expected);
});
