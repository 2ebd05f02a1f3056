import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { CONCURRENCY, mapConcurrently } from "../../../util/concurrency.ts";

const numbers = Array.from({ length: 10 * CONCURRENCY }, (_, index) => index);

test("results keep the order of their items", async () => {
  expect(await mapConcurrently(numbers, (number) => sleep(number % 3, number))).toEqual(numbers);
});

test.each(["failure", "interruption"])(
  "after the first %s, running calls are awaited and no more start",
  async (cause) => {
    const interruption = new AbortController();
    const reason = new Error(cause);
    const counts = { started: 0, running: 0 };
    async function mapItem(number) {
      counts.started++;
      counts.running++;
      await sleep(number === 0 ? 1 : 30);
      counts.running--;
      if (number > 0) return;
      if (cause === "failure") throw reason;
      interruption.abort(reason);
    }
    await expect(mapConcurrently(numbers, mapItem, interruption.signal)).rejects.toBe(reason);
    expect(counts).toEqual({ started: CONCURRENCY, running: 0 });
  },
);
