import { afterEach, describe, expect, test, vi } from "vitest";
import {
  assertConnectionsClosable,
  assertVhostClosable,
} from "../../../../live/rebuild/connection-queues.ts";
import { readDefaultExchangeSources, withSourcesHeld } from "../../../../live/rebuild/dead-letter-sources.ts";
import { withClientsDisconnected } from "../../../../live/rebuild/disconnect.ts";
import { buildQueue, buildRoutingIndex } from "../../../support/rebuild-objects.ts";

afterEach(() => {
  vi.restoreAllMocks();
  vi.unstubAllEnvs();
});

/** A context whose vhost has `queues`, in the management API's form. Each read of the clock advances it by 10 s. */
function createContext(queues, { signal = new AbortController().signal } = {}) {
  let now = 0;
  vi.spyOn(Date, "now").mockImplementation(() => (now += 10_000));
  const listed = queues.map((queue) => ({ type: "classic", arguments: {}, ...queue }));
  const requests = [];
  const get = async (path) =>
    path.startsWith("queues/") ? listed : [{ name: "client", vhost: "v", user: "application" }];
  const recordRequest = (method) => async (path) => void requests.push(`${method} ${path}`);
  const channel = {
    on: () => channel,
    async checkQueue(name) {
      const { messages = 0, consumers = 0 } = listed.find((queue) => queue.name === name);
      return { messageCount: messages, consumerCount: consumers };
    },
    prefetch: async () => {},
    consume: vi.fn(),
    get: async () => false,
    close: async () => {},
  };
  return {
    api: { get, find: get, put: recordRequest("PUT"), delete: recordRequest("DELETE") },
    requests,
    channel,
    vhost: "v",
    journal: { vhost: "v", connectionLimit: null },
    features: { version: "4.2.5" },
    execution: { signal },
    connections: { reading: { createChannel: async () => channel } },
  };
}

describe("closing connections", () => {
  test.each([
    [{ exclusive: true }, "it is exclusive"],
    [{ auto_delete: true, consumers: 1 }, "it is auto-delete"],
  ])(
    "is refused while a queue with %j holds a message, and the vhost reopens",
    async (fields, expectedMessage) => {
      const context = createContext([{ name: "replies", messages: 1, ...fields }]);
      await expect(withClientsDisconnected(context, vi.fn())).rejects.toThrow(expectedMessage);
      expect(context.requests).toEqual([
        "PUT vhost-limits/v/max-connections",
        "DELETE vhost-limits/v/max-connections",
      ]);
    },
  );

  test.each([
    { exclusive: true, messages: 0 },
    { auto_delete: true, messages: 1 },
    { messages: 1, consumers: 1 },
  ])("is allowed with a queue that has %j", async (fields) => {
    await expect(
      assertVhostClosable(createContext([{ name: "replies", ...fields }])),
    ).resolves.toBeUndefined();
  });

  test("is allowed if WARREN_DISCARD names the queue", async () => {
    vi.stubEnv("WARREN_DISCARD", "replies");
    const context = createContext([{ name: "replies", exclusive: true, messages: 1 }]);
    await expect(assertVhostClosable(context)).resolves.toBeUndefined();
  });

  test("is refused after a signal", async () => {
    const context = createContext([], { signal: AbortSignal.abort(new Error("interrupted")) });
    await expect(assertVhostClosable(context)).rejects.toThrow("interrupted");
  });

  test("in Pause mode considers only the queues of those connections", async () => {
    const context = createContext(["own", "other"].map((name) => ({ name, exclusive: true, messages: 1 })));
    await expect(assertConnectionsClosable(context, async () => ({ own: 0 }), 0)).resolves.toBeUndefined();
    await expect(assertConnectionsClosable(context, async () => ({ own: 3 }), 0)).rejects.toThrow(
      "with 3 messages",
    );
  });
});

describe("dead-letter sources", () => {
  const buildSource = (name, exchange, key?) => ({
    name,
    arguments: { "x-dead-letter-exchange": exchange, ...(key && { "x-dead-letter-routing-key": key }) },
  });

  test("are the other queues that use the default exchange, with the queue's name or no routing key", async () => {
    const context = createContext([
      buildSource("work", ""),
      buildSource("keyless", ""),
      buildSource("keyed", "", "work"),
      buildSource("other key", "", "jobs"),
      buildSource("named", "orders", "work"),
      { name: "plain" },
      { name: "mqtt", type: "rabbit_mqtt_qos0_queue" },
    ]);
    const sources = await readDefaultExchangeSources(context, [buildQueue("work")], buildRoutingIndex());
    expect(sources.map(({ name }) => name)).toEqual(["keyless", "keyed"]);
  });

  test.each([
    { messages: 1, consumers: 1 },
    { messages: 0, consumers: 0 },
  ])("that report %j are not proved to be held, so nothing is deleted", async (counts) => {
    const context = createContext([{ name: "wait", ...counts }]);
    const replace = vi.fn();
    await expect(
      withSourcesHeld(context, [buildQueue("wait")], buildRoutingIndex(), replace),
    ).rejects.toThrow('Could not hold every message of "wait"');
    expect(replace).not.toHaveBeenCalled();
  });

  test("that are auto-delete get no consumer", async () => {
    const context = createContext([{ name: "wait" }]);
    const replace = vi.fn();
    await withSourcesHeld(context, [buildQueue("wait", { autoDelete: true })], buildRoutingIndex(), replace);
    expect(replace).toHaveBeenCalledOnce();
    expect(context.channel.consume).not.toHaveBeenCalled();
  });
});
