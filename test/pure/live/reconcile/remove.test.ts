import { expect, test, vi } from "vitest";
import { removeDroppedObjects, waitForRemovalCounts } from "../../../../live/reconcile/remove.ts";
import { readQueueCounts } from "../../../../live/state/queue-counts.ts";
import { readSnapshot } from "../../../../live/state/snapshot.ts";
import { buildForwardingQueue } from "../../../../topology/expand/forwarding.ts";
import { getQueueId } from "../../../../topology/model/identity.ts";
import {
  buildTopology,
  getAppliedObjects,
  planChange,
  planTopology,
  VHOST,
} from "../../../support/planner.ts";

vi.mock("../../../../live/state/queue-counts.ts");
vi.mock("../../../../live/state/snapshot.ts");
vi.mock("node:timers/promises", () => ({ setTimeout: async () => {} }));

const BINDING_PATH = "bindings/shop/e/amq.direct/q/jobs";
const UNBIND = ["record cut", `DELETE ${BINDING_PATH}/k`];
const EMPTY_VHOST = buildTopology({});

function createContext() {
  const lines = [];
  return { lines, log: (line) => lines.push(line), signal: new AbortController().signal };
}

const buildJobs = (fields) =>
  buildTopology({
    queues: { jobs: { safeDefaults: false, bindings: [{ exchange: "amq.direct", key: "k" }], ...fields } },
  });

/** Removes the queue `jobs`. `countMessages` returns its count when it is unbound. */
async function removeQueue(fields, countMessages, { after = EMPTY_VHOST, unmanaged = [] } = {}) {
  const plan = planChange(buildJobs(fields), after, { unmanaged });
  readSnapshot.mockResolvedValue({ version: "4.3.6", objects: [...plan.live.values()] });
  readQueueCounts.mockImplementation(
    async () => new Map([[getQueueId(VHOST, "jobs"), { messages: countMessages(), consumers: 0 }]]),
  );
  const requests = [];
  const api = {
    put: async (_, { value }) => void requests.push(value.cut ? "record cut" : "record"),
    request: async (method, path) => void requests.push(`${method} ${path}`),
    delete: async (path) => void requests.push(`DELETE ${path}`),
  };
  const context = createContext();
  const result = await removeDroppedObjects({ api }, plan, "test", context).catch((error) => error);
  return { requests, result, lines: context.lines };
}

test("a queue that stays empty is deleted after it is unbound", async () => {
  const { requests } = await removeQueue({}, () => 0);
  expect(requests.slice(0, 3)).toEqual([...UNBIND, "DELETE queues/shop/jobs"]);
});

test("a queue with a late message is kept with its dead-letter route and an application's binding", async () => {
  const binding = getAppliedObjects(buildJobs({})).find(({ kind }) => kind === "binding");
  const { requests, result, lines } = await removeQueue({ deadLetter: true }, () => 1, {
    unmanaged: [{ ...binding, key: "own" }],
  });
  expect(new Set(requests)).toEqual(
    new Set([...UNBIND, `DELETE ${BINDING_PATH}/own`, `POST ${BINDING_PATH}`]),
  );
  expect(result.removals.remove).toEqual([binding]);
  expect(lines).toContainEqual(expect.stringContaining('Kept the queue "jobs"'));
});

test("a vhost is kept with a queue that has a late message", async () => {
  const { result } = await removeQueue({}, () => 1, { after: {} });
  expect(result.removals.draining.map(({ kind }) => kind)).toEqual(["queue", "vhost"]);
});

test("an error restores the bindings", async () => {
  const { requests, result } = await removeQueue({}, () => {
    throw new Error("unreachable");
  });
  expect([result.message, requests]).toEqual(["unreachable", [...UNBIND, `POST ${BINDING_PATH}`, "record"]]);
});

test.each([
  [{}, 0],
  [{ type: "stream" }, 1],
  [{ overflow: "reject-publish", deadLetter: { queue: "dead", strategy: "at-least-once" } }, 1],
])("after unbinding a queue with %j, waits %i times for its total", async (fields, waitCount) => {
  expect((await removeQueue(fields, () => 0)).lines).toHaveLength(waitCount);
});

test.each([
  ["classic", 0, false],
  ["classic", 1, true],
  ["quorum", 0, true],
])(
  "before the update, waits for a %s queue that has had %i publishes: %s",
  async (type, publish, expected) => {
    const plan = planChange(buildJobs({ type }), EMPTY_VHOST);
    const api = { find: async () => [{ name: "jobs", message_stats: { publish } }] };
    expect(await waitForRemovalCounts({ api }, plan, createContext())).toBe(expected);
  },
);

test("a forwarding queue is not removed while clients publish to it", async () => {
  const objects = [...getAppliedObjects(EMPTY_VHOST), buildForwardingQueue({ vhost: VHOST, name: "old" })];
  const waitWithCounts = (counts) => {
    const api = { find: async () => [{ name: "old", message_stats: { publish: counts.shift() } }] };
    return waitForRemovalCounts({ api }, planTopology(EMPTY_VHOST, { objects }), createContext());
  };
  expect(await waitWithCounts([5, 5])).toBe(true);
  await expect(waitWithCounts([5, 6])).rejects.toThrow(/queue "old".*clients still publish to this name/);
});
