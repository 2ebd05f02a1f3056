import { expect, test, vi } from "vitest";
import { UnreachableError } from "../../../../live/client/management.ts";
import { holdsLock } from "../../../../live/state/lock.ts";
import {
  ConnectionLimitError,
  connectToVhost,
  restoreLiftedLimits,
  withQueueLimitsLifted,
} from "../../../../live/state/vhost-limits.ts";

vi.mock("../../../../live/state/lock.ts");

/** A management client for the vhost "v", which stores its limits and global parameters. */
function createApi(limits) {
  const globalParameters = new Map();
  const store = new Map(Object.entries(limits));
  const resolvePath = (path) => [
    path.startsWith("global") ? globalParameters : store,
    path.split("/").at(-1),
  ];
  return {
    globalParameters,
    getLimits: () => Object.fromEntries(store),
    find: async () => [{ value: Object.fromEntries(store) }],
    async put(path, { value }) {
      const [map, name] = resolvePath(path);
      map.set(name, value);
    },
    async delete(path) {
      const [map, name] = resolvePath(path);
      map.delete(name);
    },
  };
}

test("max-queues is stored while it is lifted, and restored after a failure", async () => {
  const api = createApi({ "max-queues": 3 });
  const failOperation = async () => {
    expect(api.getLimits()).toEqual({});
    expect([...api.globalParameters.values()]).toEqual([
      { format: 1, vhost: "v", name: "max-queues", value: 3 },
    ]);
    throw new Error("The cause");
  };
  await expect(withQueueLimitsLifted(api, [{ vhost: "v" }], failOperation)).rejects.toThrow("The cause");
  expect([api.getLimits(), api.globalParameters.size]).toEqual([{ "max-queues": 3 }, 0]);
});

test.each([
  [{}, 3],
  [{ "max-queues": 9 }, 9],
])("after an interruption that left %j, max-queues is %i", async (limits, expected) => {
  const api = createApi(limits);
  const stored = { format: 1, vhost: "v", name: "max-queues", value: 3 };
  await restoreLiftedLimits(api, { globalParameters: new Map([["warren.tmp.limit.x", stored]]) });
  expect(api.getLimits()).toEqual({ "max-queues": expected });
});

test.each([
  [1, true, false, true],
  [1, false, false, false],
  [0, true, false, false],
  [0, true, true, true],
])(
  "max-connections %i, lock held: %s, may open a closed vhost: %s; connects: %s",
  async (limit, isLocked, opensClosedVhost, connects) => {
    vi.mocked(holdsLock).mockReturnValue(isLocked);
    const api = createApi({ "max-connections": limit });
    const connect = async () =>
      "max-connections" in api.getLimits() ? Promise.reject(new UnreachableError("Refused.")) : "connection";
    const attempts = [1, 2].map(() =>
      connectToVhost({ api, connect }, "v", { opensClosedVhost }).catch((error) => error),
    );
    const expected = connects ? "connection" : expect.any(ConnectionLimitError);
    expect(await Promise.all(attempts)).toEqual([expected, expected]);
    expect(api.getLimits()).toEqual({ "max-connections": limit });
  },
);
