// Claims that hold only on some versions. The conformance tests verify each on every version that it applies to.
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { waitUntil } from "../wait.ts";
import {
  buildPolicy,
  type Claim,
  type Deployed,
  expectDropAfterDeliveries,
  withQueue,
  withQuorumQueue,
} from "./proofs.ts";

/** Holds a message unacknowledged for ten times the consumer timeout of 50 ms, and expects no requeue. */
async function expectNoConsumerTimeout({ publish, channel, getDepth }: Deployed) {
  await publish("", "q");
  let deliveryCount = 0;
  await channel.consume("q", () => deliveryCount++);
  await waitUntil(() => deliveryCount > 0);
  await sleep(500);
  expect([deliveryCount, await getDepth("q")]).toEqual([1, 0]);
}

export const VERSION_CLAIMS: Claim[] = [
  {
    rule: "delivery-limit-drops",
    about: "the default limit",
    appliesTo: ({ defaultDeliveryLimit }) => defaultDeliveryLimit,
    vhost: withQuorumQueue({}),
    proof: expectDropAfterDeliveries(21),
  },
  {
    rule: "delivery-limit-negative",
    about: "-1",
    appliesTo: ({ defaultDeliveryLimit }) => !defaultDeliveryLimit,
    vhost: withQuorumQueue({ deliveryLimit: -1 }),
    proof: expectDropAfterDeliveries(1),
  },
  {
    rule: "delivery-limit-drops",
    about: "basic.nack counts",
    appliesTo: ({ nackCountsAsDelivery }) => nackCountsAsDelivery,
    vhost: withQuorumQueue({ deliveryLimit: 2 }),
    proof: expectDropAfterDeliveries(3, "nack"),
  },
  {
    rule: "delivery-limit-ignores-nack",
    about: "ten deliveries under a limit of two",
    appliesTo: ({ nackCountsAsDelivery }) => !nackCountsAsDelivery,
    vhost: withQuorumQueue({ deliveryLimit: 2 }),
    async proof({ publish, getMessage, channel }) {
      await publish("", "q", {}, "poison");
      for (let count = 1; count < 10; count++) channel.nack(await getMessage("q"));
      expect((await getMessage("q")).content.toString()).toBe("poison");
    },
  },
  {
    rule: "consumer-timeout-short",
    about: "the consumer keeps its message",
    appliesTo: ({ quorumConsumerTimeout }) => !quorumConsumerTimeout,
    vhost: withQueue({ consumerTimeout: "50ms" }),
    proof: expectNoConsumerTimeout,
  },
  {
    rule: "argument-ignored",
    about: "a classic queue's consumer timeout by policy",
    appliesTo: ({ quorumConsumerTimeout }) => quorumConsumerTimeout,
    vhost: withQueue({ consumerTimeout: "50ms", settings: "policy" }),
    proof: expectNoConsumerTimeout,
  },
  {
    rule: "argument-refused",
    about: "a classic queue's consumer timeout",
    appliesTo: ({ strictConsumerTimeoutArguments }) => strictConsumerTimeoutArguments,
    vhost: withQueue({ consumerTimeout: "1m" }),
  },
  {
    rule: "queue-flags",
    about: "a transient classic queue",
    appliesTo: ({ transientQueues }) => !transientQueues,
    vhost: withQueue({ durable: false }),
  },
  {
    rule: "argument-value",
    about: "an invalid delayed retry type disables the delay",
    appliesTo: ({ delayedRetry }) => delayedRetry,
    vhost: withQuorumQueue({
      arguments: { "x-delayed-retry-type": "always", "x-delayed-retry-min": 3_600_000 },
    }),
    async proof({ publish, getMessage, channel }) {
      await publish("", "q");
      channel.reject(await getMessage("q"), true);
      expect((await getMessage("q")).fields.redelivered).toBe(true);
    },
  },
  {
    rule: "argument-overridden",
    about: "a policy disables delayed retry",
    appliesTo: ({ delayedRetryPolicy }) => delayedRetryPolicy,
    vhost: withQuorumQueue(
      { delayedRetry: { min: "1h" } },
      { policies: { p: buildPolicy({ "delayed-retry-type": "disabled" }) } },
    ),
    async proof({ publish, getMessage, channel }) {
      await publish("", "q");
      channel.reject(await getMessage("q"), true);
      expect((await getMessage("q")).fields.redelivered).toBe(true);
    },
  },
  {
    rule: "access-refused",
    about: "a topic permission on a missing exchange",
    appliesTo: ({ topicPermissionNeedsExchange }) => topicPermissionNeedsExchange,
    vhost: {},
    access: { topics: { missing: { write: "a" } } },
  },
  {
    rule: "access-unknown",
    about: "a topic permission on a missing exchange",
    appliesTo: ({ topicPermissionNeedsExchange }) => !topicPermissionNeedsExchange,
    vhost: {},
    access: { topics: { missing: { write: "a" } } },
    proof: async ({ vhost }, { api }) =>
      expect(await api("GET", `topic-permissions/${vhost}/${vhost}`)).toMatchObject([
        { exchange: "missing" },
      ]),
  },
  {
    rule: "pattern-too-long",
    about: "a policy",
    appliesTo: ({ maxPatternBytes }) => maxPatternBytes < 5000,
    vhost: { policies: { p: buildPolicy({ "max-length": 1 }, { pattern: "q".repeat(5000) }) } },
  },
];
