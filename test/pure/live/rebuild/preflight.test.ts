import { describe, expect, test } from "vitest";
import { parseMessageSizeLimit } from "../../../../live/amqp/message-size.ts";
import { ApiError } from "../../../../live/client/management.ts";
import { deleteObject } from "../../../../live/client/objects.ts";
import { packBatch } from "../../../../live/rebuild/batches.ts";
import { canScanQueue } from "../../../../live/rebuild/oversized-messages.ts";
import { checkExchangeTypes } from "../../../../live/rebuild/preflight.ts";
import { assertVhostsRecovered } from "../../../../live/rebuild/recovery-failures.ts";
import { declareNewOrOldQueues } from "../../../../live/rebuild/swap.ts";
import { runTrials } from "../../../../live/rebuild/trials.ts";
import { indexById } from "../../../../topology/model/identity.ts";
import { checkQueueLimits } from "../../../../topology/plan/queue-limit.ts";
import { UserError } from "../../../../util/errors.ts";
import { buildBinding, buildExchange, buildQueue, buildRebuild } from "../../../support/rebuild-objects.ts";

const buildPlan = ({
  create = [],
  update = [],
  remove = [],
  live = [],
  desired = [],
  exchanges = [],
} = {}) => ({
  live: indexById(live),
  desired,
  diff: { create, update },
  removals: { remove, moves: [], draining: [] },
  exchanges,
});

/** A management client that refuses the bodies that `refusedPattern` matches, and answers each GET with `response`. */
function createApi(refusedPattern = /^$/, response = []) {
  const requests = [];
  return {
    requests,
    get: async () => response,
    find: async () => response,
    delete: async (path) => void requests.push(`DELETE ${path}`),
    async request(method, path, body) {
      if (refusedPattern.test(JSON.stringify(body)))
        throw new ApiError(400, `The broker answered ${method} ${path} with 400: the reason`);
      requests.push(`${method} ${path}`);
    },
  };
}

describe("trials", () => {
  test.each([
    buildQueue("q", { arguments: { bad: 1 } }),
    buildExchange("x", "bad"),
    {
      kind: "policy",
      vhost: "v",
      name: "p",
      pattern: "q",
      applyTo: "all",
      priority: 0,
      definition: { bad: 1 },
    },
    buildBinding("amq.headers", "q", { arguments: { "x-match": "bad" } }),
  ])("a new $kind that the broker refuses is reported with the broker's reason", async (object) => {
    expect(await runTrials(createApi(/bad/), buildPlan({ create: [object] }))).toMatchObject([
      { object, reason: "the broker does not accept it, so nothing was changed: the reason" },
    ]);
  });

  test("an application's binding is tried on the new form of its exchange, and no trial object remains", async () => {
    const change = { from: buildExchange("x"), to: buildExchange("x", "x-consistent-hash"), remove: [] };
    const listed = {
      vhost: "v",
      source: "x",
      destination: "q",
      destination_type: "queue",
      routing_key: "bad",
      arguments: {},
    };
    const api = createApi(/bad/, [listed]);
    const errors = await runTrials(api, buildPlan({ update: [change], exchanges: [change] }));
    expect(errors).toMatchObject([{ object: { kind: "binding", key: "bad" } }]);
    const listPaths = (method) =>
      api.requests
        .filter((request) => request.startsWith(method) && !request.includes("limits"))
        .map((request) => request.split(" ")[1]);
    expect(listPaths("PUT")).toHaveLength(3);
    expect(listPaths("DELETE")).toEqual(listPaths("PUT"));
  });

  test("similar queues share one trial, in the lock's vhost", async () => {
    const api = createApi();
    const create = [1, 2, 3].map((number) =>
      buildQueue(`q${number}`, {
        arguments: { "x-max-length": number, "x-dead-letter-routing-key": `k${number}` },
      }),
    );
    expect(await runTrials(api, buildPlan({ create }))).toEqual([]);
    expect(api.requests.filter((request) => request.startsWith("PUT"))).toEqual([
      expect.stringMatching(/^PUT queues\/warren\.tmp\.lock\//),
    ]);
  });
});

test("an unknown exchange type is reported at preview, unless the update can enable its plugin", async () => {
  const api = createApi(undefined, { exchange_types: [{ name: "topic" }] });
  const diff = { create: [buildExchange("a", "topic"), buildExchange("b", "x-topic")], update: [] };
  expect(await checkExchangeTypes({ api, connectionConfig: { nodes: [] } }, diff)).toMatchObject([
    { object: { name: "b" }, reason: 'the broker has no exchange type "x-topic"' },
  ]);
  expect(await checkExchangeTypes({ api, connectionConfig: { nodes: [{}] } }, diff)).toEqual([]);
});

test.each([
  [3, [], []],
  [2, [], ["it would have 3 queues, and its limit is 2"]],
  [2, ["a"], []],
  [1, ["a"], []],
  [-1, [], []],
])("adding a third queue under max-queues %i, and removing %j", (limit, removedNames, expectedReasons) => {
  const plan = buildPlan({
    live: [buildQueue("a"), buildQueue("b")],
    desired: [{ kind: "vhost", name: "v", limits: { "max-queues": limit } }],
    create: [buildQueue("c")],
    remove: removedNames.map((name) => buildQueue(name)),
  });
  expect(checkQueueLimits(plan).map(({ reason }) => reason)).toEqual(expectedReasons);
});

test("an unrecovered journal blocks a plan that changes its vhost, or that declares it and changes nothing", () => {
  const failures = [
    {
      journal: { kind: "rebuild", vhost: "v", queues: [buildRebuild()] },
      error: new UserError("The cause."),
    },
  ];
  const [own, other] = [buildQueue("q"), buildQueue("q", { vhost: "other" })];
  const checkPlan = (fields) => () => assertVhostsRecovered(buildPlan(fields), failures);
  expect(checkPlan({ create: [own] })).toThrow(
    /rebuild of queue "q" in "v" is unfinished.*The cause\.\n.*warren apply/,
  );
  expect(checkPlan({ remove: [own] })).toThrow("unfinished");
  expect(checkPlan({ desired: [own] })).toThrow("unfinished");
  expect(checkPlan({ desired: [own, other], create: [other] })).not.toThrow();
  expect(checkPlan({ desired: [other] })).not.toThrow();
});

test("recovery declares the old form of a queue whose new form is refused", async () => {
  const api = createApi(/quorum/);
  await declareNewOrOldQueues(api, [buildRebuild()]);
  expect(api.requests).toEqual(["PUT queues/v/q"]);
});

test.each([
  [".", "%252e"],
  ["..", "%252e."],
  ["null", "%256eull"],
  ["undefined", "%2575ndefined"],
  ["nullable", "nullable"],
])("a binding with the key %j is deleted as %s", async (key, expectedSegment) => {
  const api = createApi();
  await deleteObject(api, buildBinding("x", "q", { key }));
  expect(api.requests).toEqual([`DELETE bindings/v/e/x/q/q/${expectedSegment}`]);
});

describe("message size", () => {
  test("the limit is read from the broker's refusal", () => {
    expect(parseMessageSizeLimit(new Error("message size 9 is larger than configured max size 8"))).toBe(8);
    expect(parseMessageSizeLimit(new Error("no exchange"))).toBeUndefined();
  });

  test("a batch stays within a lowered limit", () => {
    const message = { exchange: "", key: "q", properties: Buffer.of(0, 0), content: Buffer.alloc(1000) };
    expect(packBatch(Array(50).fill(message), "batches", 4096).messages[0].content).toHaveLength(4 * 1019);
  });

  test.each([
    ["classic", {}, true],
    ["quorum", { "delivery-limit": -1 }, true],
    ["quorum", { "delivery-limit": 20 }, false],
    ["quorum", { "delivery-limit": 20, "dead-letter-exchange": "x" }, true],
    ["quorum", { "delivery-limit": 0, "dead-letter-exchange": "x" }, false],
    ["quorum", { "delayed-retry-type": "all" }, false],
  ])("scanning a %s queue with %j is safe: %s", (type, settings, expected) => {
    expect(canScanQueue(buildQueue("q", { type }), settings, "4.3.6")).toBe(expected);
  });
});
