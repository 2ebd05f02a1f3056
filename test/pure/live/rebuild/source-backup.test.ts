import { afterEach, expect, test, vi } from "vitest";
import { Publisher, PublishRejectedError } from "../../../../live/amqp/publisher.ts";
import { packBatch } from "../../../../live/rebuild/batches.ts";
import { recoverDeadLetterSources, SourceBackup } from "../../../../live/rebuild/source-backup.ts";
import { Refusal } from "../../../../util/errors.ts";
import { buildQueue } from "../../../support/rebuild-objects.ts";

vi.mock("../../../../live/amqp/raw.ts", async (importOriginal) => ({
  ...(await importOriginal()),
  toRawMessage: ({ content }) => ({ content, properties: Buffer.alloc(2) }),
}));
afterEach(() => vi.restoreAllMocks());

const BOUND_EXCHANGE = "warren.tmp.rebuild.backup.bound";

/** The backup has one message for each of `exchangeNames`. Publishes fail with `publishError`, if given. */
function createContext(exchangeNames, publishError?) {
  const batches = exchangeNames.map((exchange) => {
    const original = { exchange, key: "work", properties: Buffer.alloc(2), content: Buffer.from("body") };
    return { content: packBatch([original], "").messages[0].content, properties: {} };
  });
  const channel = { on: () => channel, get: async () => batches.shift() ?? false, close: async () => {} };
  const send = vi.fn(async () => {});
  const flush = async () => publishError && Promise.reject(publishError);
  vi.spyOn(Publisher, "open").mockResolvedValue({ send, flush, channel });
  const binding = {
    vhost: "v",
    source: BOUND_EXCHANGE,
    destination_type: "queue",
    destination: "wait",
    arguments: {},
  };
  const api = {
    find: async () => ({}),
    get: async (path) =>
      path.startsWith("bindings") ? [binding] : [{ name: BOUND_EXCHANGE }, { name: "orders" }],
    put: vi.fn(),
    request: vi.fn(),
    post: vi.fn(),
    delete: vi.fn(),
  };
  return {
    api,
    send,
    vhost: "v",
    execution: { log() {}, signal: new AbortController().signal },
    connections: { reading: { createChannel: async () => channel }, addBufferedBytes() {} },
  };
}

test("recovery returns only the messages whose exchange is bound, and deletes the policy last", async () => {
  const context = createContext([BOUND_EXCHANGE, "warren.tmp.rebuild.backup.unbound"]);
  await recoverDeadLetterSources(context);
  expect(context.send.mock.calls.map(([exchange, key]) => [exchange, key])).toEqual([
    [BOUND_EXCHANGE, "work"],
  ]);
  expect(context.api.delete.mock.calls.flat()).toEqual([
    `exchanges/v/${BOUND_EXCHANGE}`,
    "queues/v/warren.tmp.rebuild.backup",
    "policies/v/warren.tmp.rebuild.backup",
  ]);
});

test("recovery keeps the backup if a source refuses a message", async () => {
  const context = createContext([BOUND_EXCHANGE], new PublishRejectedError("full"));
  await expect(recoverDeadLetterSources(context)).rejects.toThrow("Retry when its messages have expired");
  expect(context.api.delete).not.toHaveBeenCalled();
});

test("nothing is replaced unless the backup is confirmed", async () => {
  const backup = new SourceBackup(createContext([], new PublishRejectedError("full")));
  backup.addMessage(buildQueue("wait"), { content: Buffer.from("body"), fields: { routingKey: "work" } });
  const replace = vi.fn();
  await expect(backup.runProtected(replace)).rejects.toThrow("full");
  expect(replace).not.toHaveBeenCalled();
});

test.each([
  [new Refusal("failed"), 3],
  [new Error("failed"), 0],
])(
  "the backup is deleted after a refusal, and kept after another error (%#)",
  async (error, expectedDeleteCount) => {
    const context = createContext([]);
    const backup = new SourceBackup(context);
    backup.addMessage(buildQueue("wait"), { content: Buffer.from("body"), fields: { routingKey: "work" } });
    await expect(backup.runProtected(() => Promise.reject(error))).rejects.toThrow("failed");
    expect(context.api.delete).toHaveBeenCalledTimes(expectedDeleteCount);
  },
);
