import { expect } from "vitest";
import { waitUntil } from "../wait.ts";
import { type Claim, expectDepthsAfterPublish, logIn, withBinding, withQueue } from "./proofs.ts";

export const ROUTING_CLAIMS: Claim[] = [
  {
    rule: "plugin-missing",
    about: "delayed messages",
    vhost: { exchanges: { x: { type: "x-delayed-message", arguments: { "x-delayed-type": "direct" } } } },
  },
  {
    rule: "plugin-missing",
    about: "consistent hash",
    vhost: { exchanges: { x: { type: "x-consistent-hash" } } },
  },
  { rule: "plugin-needed", about: "an unknown type", vhost: { exchanges: { x: { type: "x-lvc" } } } },
  {
    rule: "alternate-nowhere",
    about: "missing",
    vhost: withQueue({}, { exchanges: { x: { alternate: "gone" } } }),
    proof: expectDepthsAfterPublish("x", "q", 1, { q: 0 }),
  },
  {
    rule: "alternate-nowhere",
    about: "a cycle",
    vhost: withQueue({}, { exchanges: { x: { alternate: "y" }, y: { alternate: "x" } } }),
    proof: expectDepthsAfterPublish("x", "q", 1, { q: 0 }),
  },
  {
    rule: "exchange-dead-end",
    about: "the first alternate is not used",
    vhost: withQueue(
      { bindings: [{ exchange: "amq.fanout" }] },
      { exchanges: { x: { alternate: "amq.fanout" }, y: { bindings: [{ exchange: "x", key: "k" }] } } },
    ),
    proof: expectDepthsAfterPublish("x", "k", 1, { q: 0 }),
  },
  { rule: "binding-source", about: "missing", vhost: withQueue({ bindings: [{ exchange: "gone" }] }) },
  {
    rule: "binding-source",
    about: "the default exchange",
    vhost: withQueue({ bindings: [{ exchange: "amq.default", key: "k" }] }),
  },
  {
    rule: "binding-refused",
    about: "x-match",
    vhost: withBinding("headers", { arguments: { "x-match": "ALL" } }),
  },
  {
    rule: "topic-wildcard",
    about: "log*",
    vhost: withBinding("topic", { key: "log*" }),
    proof: expectDepthsAfterPublish("x", "logs", 1, { q: 0 }),
  },
  {
    rule: "topic-empty-word",
    about: ".order.",
    vhost: withBinding("topic", { key: ".order." }),
    proof: expectDepthsAfterPublish("x", "log.order.success", 1, { q: 0 }),
  },
  {
    rule: "topic-empty-word",
    about: "no key",
    vhost: withBinding("topic", {}),
    proof: expectDepthsAfterPublish("x", "a", 1, { q: 0 }),
  },
  {
    rule: "direct-wildcard",
    about: "#",
    vhost: withBinding("direct", { key: "#" }),
    proof: expectDepthsAfterPublish("x", "a", 1, { q: 0 }),
  },
  {
    rule: "binding-ignored",
    about: "a fanout key",
    vhost: withBinding("fanout", { key: "a" }),
    proof: expectDepthsAfterPublish("x", "b", 1, { q: 1 }),
  },
  {
    rule: "binding-ignored",
    about: "an x- header",
    vhost: withBinding("headers", { arguments: { "x-kind": "a" } }),
    proof: expectDepthsAfterPublish("x", "", 1, { q: 1 }, { "x-kind": "b" }),
  },
  {
    rule: "binding-ignored",
    about: "headers on direct",
    vhost: withBinding("direct", { arguments: { "x-match": "all", a: 1 } }),
    proof: expectDepthsAfterPublish("x", "", 1, { q: 1 }),
  },
  {
    rule: "expect",
    about: "a missing *",
    vhost: {
      ...withBinding("topic", { key: "*.order" }),
      expect: [{ exchange: "x", key: "log.order.paid", reaches: ["q"] }],
    },
    proof: expectDepthsAfterPublish("x", "log.order.paid", 1, { q: 0 }),
  },
  { rule: "name-refused", about: "amq.", vhost: { queues: { "amq.mine": {} } } },
  {
    rule: "max-queues",
    about: "one too many",
    vhost: withQueue({}, { limits: { maxQueues: 0 } }),
    async proof({ vhost }, { api }) {
      await api("PUT", `vhost-limits/${vhost}/max-queues`, { value: 1 });
      await expect(api("PUT", `queues/${vhost}/second`, { durable: true })).rejects.toMatchObject({
        status: 400,
      });
    },
  },
  { rule: "access-refused", about: "a glob", vhost: {}, access: { read: "*" } },
  {
    rule: "access-refused",
    about: "an internal exchange",
    vhost: { exchanges: { x: { internal: true } } },
    access: { publish: ["x"] },
    proof: async ({ publish }) => expect(await publish("x", "")).toBe(false),
  },
  {
    rule: "publish-to-queue",
    about: "the other queue is open",
    vhost: withQueue({}, { queues: { other: {} } }),
    access: { publish: ["q"] },
    tags: ["management"],
    async proof({ vhost, getDepth }, broker) {
      const api = await logIn(vhost, ["management"], broker);
      await api("POST", `exchanges/${vhost}/amq.default/publish`, {
        routing_key: "other",
        properties: {},
        payload: "",
        payload_encoding: "string",
      });
      await waitUntil(async () => expect(await getDepth("other")).toBe(1));
    },
  },
  {
    rule: "tag-misspelt",
    about: "admin",
    vhost: {},
    access: {},
    tags: ["admin"],
    proof: async ({ vhost }, broker) =>
      expect((await logIn(vhost, ["admin"], broker))("GET", "whoami")).rejects.toMatchObject({ status: 401 }),
  },
];
