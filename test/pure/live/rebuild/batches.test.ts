import * as fc from "fast-check";
import { expect, test } from "vitest";
import { packBatch, unpackBatch } from "../../../../live/rebuild/batches.ts";

const SMALL_MESSAGES = [
  { exchange: "", key: "work", properties: Buffer.of(0x10, 0, 2), content: Buffer.from("one") },
  { exchange: "out", key: "é", properties: Buffer.of(0, 0), content: Buffer.alloc(0) },
];
/** What version 0.1.0 stores for `SMALL_MESSAGES`. */
const RELEASED_BATCH =
  "0000000000000004776f726b00000003100002000000036f6e65000000036f757400000002c3a900000002000000000000";

test("small messages are stored as version 0.1.0 stores them", () => {
  const content = Buffer.from(RELEASED_BATCH, "hex");
  expect(packBatch(SMALL_MESSAGES, "batches")).toEqual({
    deliveryCount: 2,
    messages: [{ exchange: "batches", key: "", properties: Buffer.of(0x10, 0, 2), content }],
  });
  expect(unpackBatch(content)).toEqual(SMALL_MESSAGES);
});

test("a large message keeps its body, and has its address and priority in a header", () => {
  const message = {
    exchange: "x",
    key: "k",
    properties: Buffer.of(0x08, 0, 9),
    content: Buffer.alloc(30_000, 1),
  };
  const record = "0000000178" + "000000016b" + "00000003080009" + "00000000";
  const headerName = Buffer.from("warren-envelope").toString("hex");
  const { deliveryCount, messages } = packBatch([message, ...SMALL_MESSAGES], "batches");
  expect(deliveryCount).toBe(1);
  expect(messages[0].properties.toString("hex")).toBe(`30000000002a0f${headerName}7800000015${record}02`);
  expect(messages[0].content).toBe(message.content);
  expect(unpackBatch(message.content, { "warren-envelope": Buffer.from(record, "hex") })).toEqual([message]);
});

test("a batch of small messages unpacks to the messages that it covers, and has at most 48 KiB", async () => {
  const text = fc.string({ unit: "grapheme", maxLength: 8 });
  const content = fc.oneof(fc.nat(300), fc.nat(30_000)).map((size) => Buffer.alloc(size, size));
  const message = fc.record({
    exchange: text,
    key: text,
    properties: fc.uint8Array().map(Buffer.from),
    content,
  });
  const messageLists = fc
    .array(message, { minLength: 1, maxLength: 120, size: "max" })
    .filter(([first]) => first.content.length < 20_000);
  const property = fc.property(messageLists, (messages) => {
    const { deliveryCount, messages: batches } = packBatch(messages, "batches");
    expect(deliveryCount).toBeGreaterThan(0);
    expect(batches[0].content.length).toBeLessThanOrEqual(48 * 1024);
    expect(JSON.stringify(unpackBatch(batches[0].content))).toBe(
      JSON.stringify(messages.slice(0, deliveryCount)),
    );
  });
  await fc.assert(property, { seed: 4, numRuns: 50 });
});
