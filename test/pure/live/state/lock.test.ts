import { EventEmitter } from "node:events";
import { afterEach, expect, test, vi } from "vitest";
import { withLock } from "../../../../live/state/lock.ts";
import { Refusal } from "../../../../util/errors.ts";

afterEach(() => vi.unstubAllEnvs());

/** A session on which the first `refusalCount` declarations of the lock fail. */
function createSession(refusalCount, waiterCount = 0) {
  const calls = [];
  const channel = {
    on: () => channel,
    consume: async () => {},
    close: async () => {},
    checkQueue: async () => ({ consumerCount: waiterCount }),
    async assertQueue(name) {
      if (name === "lock" && refusalCount-- > 0) throw Object.assign(new Error("locked"), { code: 405 });
    },
  };
  const connection = Object.assign(new EventEmitter(), {
    createChannel: async () => channel,
    close: async () => calls.push("close connection"),
  });
  const api = {
    put: async () => {},
    find: async () => ({ arguments: { "warren-holder": 'stack "shop.prod"' } }),
    delete: async () => calls.push("delete vhost"),
  };
  const context = { log: (line) => calls.push(line), signal: new AbortController().signal };
  return { session: { api, connect: async () => connection }, context, calls };
}

test("a run waits for the lock, and names its holder", async () => {
  vi.stubEnv("WARREN_LOCK_TIMEOUT", "");
  const { session, context, calls } = createSession(3);
  await withLock(session, async () => calls.push("work"), { context });
  expect(calls).toEqual([
    'Another Warren run is changing this broker (stack "shop.prod"). Waiting up to 10m.',
    "work",
    "delete vhost",
  ]);
});

test("a run is refused after the timeout", async () => {
  vi.stubEnv("WARREN_LOCK_TIMEOUT", "1ms");
  const { session, context, calls } = createSession(Infinity);
  const error = await withLock(session, async () => calls.push("work"), { context }).catch((error) => error);
  expect(error).toBeInstanceOf(Refusal);
  expect(error.message).toContain('(stack "shop.prod"). It did not finish within 1ms.');
  expect(calls.slice(1)).toEqual(["close connection"]);
});

test("an interruption ends the wait", async () => {
  vi.stubEnv("WARREN_LOCK_TIMEOUT", "1h");
  const controller = new AbortController();
  const context = { log: () => controller.abort(new Error("Interrupted")), signal: controller.signal };
  await expect(withLock(createSession(Infinity).session, async () => {}, { context })).rejects.toThrow(
    "Interrupted",
  );
});

test("the vhost stays while another run waits in it", async () => {
  const { session, calls } = createSession(0, 1);
  await withLock(session, async () => {});
  expect(calls).toEqual(["close connection"]);
});

test("a timeout without a unit is an error that names the variable", async () => {
  vi.stubEnv("WARREN_LOCK_TIMEOUT", "30");
  await expect(withLock(createSession(0).session, async () => {})).rejects.toThrow(
    "WARREN_LOCK_TIMEOUT: 30 has no unit",
  );
});
