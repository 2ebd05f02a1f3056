import { expect, test } from "vitest";
import { diagnoseLosses } from "../../../../live/status/losses.ts";
import { toQueueHistory } from "../../../../live/status/metrics.ts";

const defaults = {
  vhost: "v",
  name: "q",
  durable: true,
  thresholds: { purpose: "work" },
  history: toQueueHistory(),
};
const rejecting = { "max-length": 10, overflow: "reject-publish" };

test.each([
  [
    "classic",
    rejecting,
    { messages: 15, messages_ready: 5 },
    [/^crash-exposure .* lose the oldest 5 messages/],
  ],
  ["classic", rejecting, { messages: 10, messages_ready: 5 }, []],
  ["classic", { "max-length": 10 }, { messages: 15, messages_ready: 5 }, []],
  ["quorum", rejecting, { messages: 15, messages_ready: 5 }, []],
  [
    "classic",
    { "max-length-bytes": 1000, overflow: "reject-publish" },
    { messages: 2, message_bytes: 1500 },
    [/^crash-exposure .* oldest 500 B/],
  ],
  ["quorum", rejecting, { messages: 10, messages_delayed: 10 }, [/^full .* refuses new messages/]],
  ["quorum", {}, { messages: 10, messages_delayed: 10 }, []],
  ["quorum", {}, { messages: 10, messages_dlx: 10 }, [/^dead-letters-held /]],
  [
    "quorum",
    { ...rejecting, overflow: "reject-publish-dlx" },
    { messages: 10, messages_ready: 10 },
    [/^full .* drops its oldest/],
  ],
])("a %s queue with %j and %j", (type, settings, metrics, expected) => {
  const findings = diagnoseLosses({ ...defaults, type, settings, ...metrics }).filter(Boolean);
  expect(findings.map(({ rule, message }) => `${rule} ${message}`)).toEqual(
    expected.map((pattern) => expect.stringMatching(pattern)),
  );
});
