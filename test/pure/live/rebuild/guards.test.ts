import { afterEach, describe, expect, test, vi } from "vitest";
import { ApiError } from "../../../../live/client/management.ts";
import { Copy } from "../../../../live/rebuild/copy.ts";
import { withClientsDisconnected } from "../../../../live/rebuild/disconnect.ts";
import { startDraining } from "../../../../live/rebuild/drain.ts";
import {
  areDrained,
  areTotalsZero,
  findDelayingQueues,
  waitUntilEmpty,
} from "../../../../live/rebuild/emptiness.ts";
import { rebuildOperation } from "../../../../live/rebuild/operations/rebuild.ts";
import { assertDiskSpace, assertNoAlarm } from "../../../../live/rebuild/preflight.ts";
import { removeTemporaryObjects } from "../../../../live/rebuild/restore.ts";
import {
  buildOperatorPolicy,
  buildQueue,
  buildRebuild,
  buildRoutingIndex,
} from "../../../support/rebuild-objects.ts";

const QUORUM_QUEUE = buildQueue("q", { type: "quorum" });
const RETRYING_QUEUE = { ...QUORUM_QUEUE, arguments: { "x-delayed-retry-type": "all" } };

afterEach(() => vi.restoreAllMocks());

/** Makes each read of the clock advance it by `stepMs`, so that timeouts pass at once. */
function accelerateClock(stepMs) {
  let now = 0;
  vi.spyOn(Date, "now").mockImplementation(() => (now += stepMs));
}

/** A context on RabbitMQ 4.3 whose queue "q" has this state. `requests` records the management API's writes. */
function createContext({
  total = 0,
  readyCount = 0,
  statistics = {},
  protocol = "AMQP 0-9-1",
  features = {},
  journal = {},
  responses = {},
} = {}) {
  const requests = [];
  const get = async (path) => {
    const responsesByPrefix = {
      ...responses,
      "queues/v?": () => [{ name: "q", messages: total }],
      "queues/v/q": () => statistics,
      "vhosts/v/connections": () => [{ protocol }],
      overview: responses.overview ?? (() => ({ object_totals: { connections: 0 } })),
    };
    return Object.entries(responsesByPrefix).find(([prefix]) => path.startsWith(prefix))?.[1](path) ?? [];
  };
  const request = async (method, path) => void requests.push(`${method} ${path}`);
  const api = {
    get,
    find: get,
    request,
    put: (path) => request("PUT", path),
    delete: (path) => request("DELETE", path),
  };
  const channel = {
    on: () => channel,
    checkQueue: async () => ({ messageCount: readyCount, consumerCount: 0 }),
    get: async () => false,
    close: async () => {},
  };
  return {
    api,
    requests,
    session: { api },
    vhost: "v",
    username: "warren",
    journal: { kind: "rebuild", vhost: "v", phase: "preparing", connectionLimit: null, ...journal },
    features: { version: "4.3.6", statisticsEnabled: true, operatorPoliciesLocked: false, ...features },
    execution: { log() {}, signal: new AbortController().signal },
    connections: { reading: { createChannel: async () => channel } },
  };
}

describe("emptiness", () => {
  test("a classic queue is drained by its total, and a quorum queue by its passive declare", async () => {
    expect(await areDrained(createContext({ total: 1 }), [buildQueue("q")])).toBe(false);
    expect(await areDrained(createContext({ readyCount: 1 }), [QUORUM_QUEUE])).toBe(false);
    expect(await areDrained(createContext(), [buildQueue("q"), QUORUM_QUEUE])).toBe(true);
  });

  test("a total counts only when it is 0 and newer than the last arrival", async () => {
    expect(await areTotalsZero(createContext(), [QUORUM_QUEUE], Date.now())).toBe(false);
    expect(await areTotalsZero(createContext({ total: 1 }), [QUORUM_QUEUE], 0)).toBe(false);
    expect(await areTotalsZero(createContext(), [QUORUM_QUEUE], 0)).toBe(true);
  });

  test.each([
    ["an ordinary queue", QUORUM_QUEUE, {}, 0],
    ["delayed retry", RETRYING_QUEUE, {}, 1],
    ["a delayed message", QUORUM_QUEUE, { statistics: { messages_delayed: 1 } }, 1],
    ["an AMQP 1.0 client", QUORUM_QUEUE, { protocol: "AMQP 1-0" }, 1],
    ["no statistics", QUORUM_QUEUE, { features: { statisticsEnabled: false } }, 1],
  ])("waiting for the total with %s", async (_, queue, state, expectedCount) => {
    expect(await findDelayingQueues(createContext(state), [queue], buildRoutingIndex())).toHaveLength(
      expectedCount,
    );
  });

  test.each([
    [QUORUM_QUEUE, {}, "probably dead letters"],
    [RETRYING_QUEUE, {}, "it holds delayed messages"],
    [QUORUM_QUEUE, { messages_delayed: 2 }, "it holds 2 delayed messages"],
  ])("a queue that stays non-empty is refused with its cause", async (queue, statistics, expectedMessage) => {
    accelerateClock(2000);
    await expect(
      waitUntilEmpty(createContext({ statistics }), [queue], buildRoutingIndex(), async () => false),
    ).rejects.toThrow(expectedMessage);
  });

  test("a message that is due after the timeout is refused without waiting for the timeout", async () => {
    accelerateClock(2000);
    const isEmpty = vi.fn(async () => false);
    const context = createContext({ statistics: { messages_delayed: 1, last_delayed_at: 1e9 } });
    await expect(waitUntilEmpty(context, [QUORUM_QUEUE], buildRoutingIndex(), isEmpty)).rejects.toThrow(
      "1 delayed message,",
    );
    expect(isEmpty).toHaveBeenCalledOnce();
  });
});

test.each([
  ["a ready message", { readyCount: 1 }],
  ["a delayed message", { total: 1 }],
])("Unused mode deletes no queue that has %s", async (_, state) => {
  accelerateClock(1000);
  const queues = [{ ...buildRebuild({ from: RETRYING_QUEUE }), bindings: [] }];
  const context = createContext({ ...state, journal: { mode: "unused", queues } });
  expect(await rebuildOperation.execute(context, buildRoutingIndex())).toBe(false);
  expect(context.requests).toEqual([
    "PUT vhost-limits/v/max-connections",
    "DELETE vhost-limits/v/max-connections",
  ]);
});

const createIdleCopy = async () => ({
  copiedCount: 0,
  async waitUntilNearlyDone() {},
  async waitUntilCaughtUp() {},
  async finish() {},
});

test.each([
  [RETRYING_QUEUE, { total: 1 }, "it holds delayed messages"],
  [QUORUM_QUEUE, { readyCount: 1 }, "still holds messages"],
])("draining fails if the queue has a message after the copy", async (queue, state, expectedMessage) => {
  accelerateClock(2000);
  const finishDraining = await startDraining(
    createContext(state),
    [queue],
    buildRoutingIndex(),
    createIdleCopy,
  );
  await expect(finishDraining(async () => {})).rejects.toThrow(expectedMessage);
});

test("temporary queues that stay non-empty are not deleted", async () => {
  vi.spyOn(Copy, "toTargets").mockImplementation(createIdleCopy);
  const queues = [{ ...buildRebuild(), bindings: [], holdType: "quorum" }];
  const context = createContext({ readyCount: 1, journal: { queues } });
  await expect(removeTemporaryObjects(context, queues, buildRoutingIndex())).rejects.toThrow(
    "are not empty after 20 drain attempts",
  );
  expect(context.requests.filter((request) => request.startsWith("DELETE queues"))).toEqual([]);
});

test("a rebuild declares nothing under a locked operator policy with a limit", async () => {
  const context = createContext({
    features: { operatorPoliciesLocked: true },
    journal: { mode: "disconnect", queues: [buildRebuild()] },
  });
  await expect(
    rebuildOperation.execute(context, buildRoutingIndex([buildOperatorPolicy({ expires: 5 })])),
  ).rejects.toThrow("would apply expires");
  expect(context.requests).toEqual([]);
});

test("Disconnect mode waits for the collector to list an external user's connection, and closes it", async () => {
  accelerateClock(200);
  const [own, external] = ["warren", "ldap"].map((user) => ({ name: user, user, vhost: "v" }));
  const listOpen = () =>
    context.requests.some((request) => request.includes("connections/ldap")) ? [own] : [own, external];
  const context = createContext({
    responses: {
      "connections?": () => (Date.now() > 5000 ? listOpen() : [own]),
      "connections/username/": (path) => listOpen().filter(({ user }) => path.endsWith(`/${user}`)),
      overview: () => ({ object_totals: { connections: listOpen().length } }),
    },
  });
  expect(await withClientsDisconnected(context, async () => listOpen())).toEqual([own]);
});

describe("preflight", () => {
  const rejectWith = (status) => () => Promise.reject(new ApiError(status, "The reason."));

  test("an alarm is refused", async () => {
    await expect(assertNoAlarm({ get: rejectWith(503) })).rejects.toThrow("memory or disk alarm");
    await expect(assertNoAlarm({ get: async () => ({}) })).resolves.toBeUndefined();
  });

  test("the disk must have 2.4 times the backlog above its alarm limit", async () => {
    const checkFreeBytes = (freeBytes) =>
      assertDiskSpace(
        { get: async () => [{ name: "n", disk_free: 1000 + freeBytes, disk_free_limit: 1000 }] },
        [{ bytes: 100 }],
      );
    await expect(checkFreeBytes(239)).rejects.toThrow("needs 240 B of disk, and n has 239 B");
    await expect(checkFreeBytes(240)).resolves.toBeUndefined();
  });
});
