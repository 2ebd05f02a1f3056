import { mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { readMessageFile, restoreMessages, saveMessages } from "../../../../live/messages/archive.ts";
import { MessageBrowser } from "../../../../live/messages/browser.ts";

const fixture = fileURLToPath(new URL("../../../fixtures/dlq-save/0.1.0.jsonl", import.meta.url));
const directory = mkdtempSync(join(tmpdir(), "warren-archive-"));
/** It has no session, so each refusal below is shown to precede any broker request. */
const browser = new MessageBrowser(undefined, undefined, { version: "4.2.5", objects: [] });
const queue = { vhost: "v", name: "q", type: "quorum", settings: {} };

test("a file that version 0.1.0 saved is read whole", async () => {
  expect(await Array.fromAsync(readMessageFile(fixture))).toEqual([
    { routingKey: "jobs", properties: expect.any(Buffer), content: Buffer.from("héllo") },
    { routingKey: "jobs.dead", properties: Buffer.of(0x38, 0, 0, 0, 0, 0, 2, 7), content: Buffer.of(255, 0) },
  ]);
});

test("restore refuses a truncated file, an excessive --skip, and messages that the safety analysis rejects", async () => {
  const truncated = join(directory, "truncated.jsonl");
  writeFileSync(truncated, readFileSync(fixture, "utf8").slice(0, -10));
  const options = { rate: 0, skip: 0 };
  await expect(restoreMessages(browser, queue, truncated, options)).rejects.toThrow(
    "truncated.jsonl:2 is not a message",
  );
  await expect(restoreMessages(browser, queue, fixture, { ...options, skip: 3 })).rejects.toThrow(
    /--skip is 3, but .* has 2 messages/,
  );
  const guard = { admitMessage: async () => "it is unsafe" };
  await expect(restoreMessages({ createPublishGuard: () => guard }, queue, fixture, options)).rejects.toThrow(
    "Nothing was restored, because it is unsafe.",
  );
});

test("save never overwrites a file", async () => {
  const file = join(directory, "existing.jsonl");
  writeFileSync(file, "content");
  await expect(saveMessages(browser, queue, file, {})).rejects.toThrow("exists. Name a new file.");
  expect(readFileSync(file, "utf8")).toBe("content");
});

test.each([
  [{ autoDelete: true }, "is auto-delete"],
  [{ settings: { "delivery-limit": 20 } }, "delivery limit of 20"],
])("save refuses a queue with %j, and leaves no file", async (fields, message) => {
  const file = join(directory, "refused.jsonl");
  await expect(saveMessages(browser, { ...queue, ...fields }, file, {})).rejects.toThrow(message);
  expect(() => readFileSync(file)).toThrow("ENOENT");
});
