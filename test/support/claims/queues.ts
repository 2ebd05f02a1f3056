import { expect } from "vitest";
import { waitUntil } from "../wait.ts";
import {
  buildPolicy,
  type Claim,
  expectDeleted,
  expectDepthsAfterPublish,
  expectDepthsAfterReject,
  expectDropAfterDeliveries,
  withQueue,
  withQuorumQueue,
} from "./proofs.ts";

export const QUEUE_CLAIMS: Claim[] = [
  {
    rule: "argument-misspelt",
    about: "x-max-lenght",
    vhost: withQueue({ arguments: { "x-max-lenght": 1 } }),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 3 }),
  },
  {
    rule: "argument-misspelt",
    about: "no x- prefix",
    vhost: withQueue({ arguments: { "max-length": 1 } }),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 3 }),
  },
  {
    rule: "argument-misspelt",
    about: "x-alternate-exchange",
    vhost: withQueue(
      { bindings: [{ exchange: "amq.fanout" }] },
      { exchanges: { x: { arguments: { "x-alternate-exchange": "amq.fanout" } } } },
    ),
    proof: expectDepthsAfterPublish("x", "k", 1, { q: 0 }),
  },
  { rule: "argument-refused", about: "priorities on quorum", vhost: withQuorumQueue({ maxPriority: 5 }) },
  {
    rule: "argument-refused",
    about: "a dead-letter key alone",
    vhost: withQueue({ arguments: { "x-dead-letter-routing-key": "k" } }),
  },
  {
    rule: "argument-value",
    about: "a quoted TTL",
    vhost: withQueue({ arguments: { "x-message-ttl": "5000" } }),
  },
  {
    rule: "argument-value",
    about: "a number as alternate",
    vhost: { exchanges: { x: { arguments: { "alternate-exchange": 5 } } } },
  },
  {
    rule: "argument-ignored",
    about: "x-ttl",
    vhost: withQueue({ arguments: { "x-ttl": 0 } }),
    proof: expectDepthsAfterPublish("", "q", 1, { q: 1 }),
  },
  {
    rule: "argument-ignored",
    about: "a limit on an exchange",
    vhost: withQueue(
      { bindings: [{ exchange: "x" }] },
      { exchanges: { x: { arguments: { "x-max-length": 1 } } } },
    ),
    proof: expectDepthsAfterPublish("x", "", 3, { q: 3 }),
  },
  {
    rule: "obsolete",
    about: "lazy mode",
    vhost: withQueue({ arguments: { "x-queue-mode": "lazy" } }),
    proof: expectDepthsAfterPublish("", "q", 1, { q: 1 }),
  },
  { rule: "queue-flags", about: "a transient quorum queue", vhost: withQuorumQueue({ durable: false }) },
  {
    rule: "queue-flags",
    about: "an auto-delete stream",
    vhost: withQueue({ type: "stream", autoDelete: true }),
  },
  {
    rule: "auto-delete",
    about: "a queue",
    vhost: withQueue({ autoDelete: true }),
    async proof(deployed, broker) {
      await deployed.publish("", "q");
      await deployed.channel.cancel((await deployed.channel.consume("q", () => {})).consumerTag);
      await expectDeleted("queues/q")(deployed, broker);
    },
  },
  {
    rule: "auto-delete",
    about: "an exchange",
    vhost: withQueue({ bindings: [{ exchange: "x" }] }, { exchanges: { x: { autoDelete: true } } }),
    proof: (deployed, broker) =>
      deployed.channel.deleteQueue("q").then(() => expectDeleted("exchanges/x")(deployed, broker)),
  },
  {
    rule: "queue-expires",
    about: "no dead letters",
    vhost: withQueue({ expires: "1s", deadLetter: true }),
    async proof(deployed, broker) {
      await deployed.publish("", "q");
      await expectDeleted("queues/q")(deployed, broker);
      expect(await deployed.getDepth("q.dead")).toBe(0);
    },
  },
  {
    rule: "keeps-nothing",
    about: "maxLength 0",
    vhost: withQueue({ maxLength: 0 }),
    proof: expectDepthsAfterPublish("", "q", 2, { q: 0 }),
  },
  {
    rule: "ttl-unit",
    about: "3600",
    vhost: withQueue({ arguments: { "x-message-ttl": 3600 } }),
    proof: expectDepthsAfterPublish("", "q", 1, { q: 0 }),
  },
  {
    rule: "no-cap",
    about: "all is kept",
    vhost: withQueue({}),
    proof: expectDepthsAfterPublish("", "q", 50, { q: 50 }),
  },
  {
    rule: "overflow-drops",
    about: "drop-head",
    vhost: withQueue({ maxLength: 2 }),
    proof: expectDepthsAfterPublish("", "q", 5, { q: 2 }),
  },
  {
    rule: "ttl-drops",
    about: "no exchange",
    vhost: withQueue({ ttl: "50ms" }),
    proof: expectDepthsAfterPublish("", "q", 2, { q: 0 }),
  },
  {
    rule: "delivery-limit-drops",
    about: "a stated limit",
    vhost: withQuorumQueue({ deliveryLimit: 2 }),
    proof: expectDropAfterDeliveries(3),
  },
  {
    rule: "overflow-unsupported",
    about: "the oldest goes",
    vhost: withQuorumQueue({ maxLength: 1, overflow: "reject-publish-dlx" }),
    async proof({ publish, getMessage }) {
      for (const body of ["old", "middle", "new"]) expect(await publish("", "q", {}, body)).toBe(true);
      expect((await getMessage("q")).content.toString()).toBe("new");
    },
  },
  {
    rule: "at-least-once-fallback",
    about: "nothing is held for a missing exchange",
    vhost: withQuorumQueue({
      overflow: "drop-head",
      deadLetter: { exchange: "gone", strategy: "at-least-once" },
    }),
    async proof(deployed, { prometheusUrl }) {
      await expectDepthsAfterReject({ q: 0 })(deployed);
      const counted =
        /rejected_total\{queue_type="rabbit_quorum_queue",dead_letter_strategy="at_least_once"\} (\d+)/;
      expect(counted.exec(await (await fetch(`${prometheusUrl}/metrics`)).text())?.[1]).toBe("0");
    },
  },
  {
    rule: "delay-cut-short",
    about: "a full classic queue",
    vhost: withQueue({ delay: "1h", maxLength: 1, deadLetter: { queue: "due" } }),
    proof: expectDepthsAfterPublish("", "q", 3, { due: 2 }),
  },
  {
    rule: "untyped-declare",
    about: "406",
    vhost: withQueue({ type: "classic" }, { defaultQueueType: "quorum" }),
    access: { declare: ["q"] },
    proof: ({ channel }) => expect(channel.assertQueue("q")).rejects.toMatchObject({ code: 406 }),
  },
  {
    rule: "policy-key-ignored",
    about: "a dead-letter key alone",
    vhost: withQueue(
      {},
      { queues: { d: {} }, policies: { p: buildPolicy({ "dead-letter-routing-key": "d" }) } },
    ),
    proof: expectDepthsAfterReject({ q: 0, d: 0 }),
  },
  {
    rule: "policy-unused",
    about: "the default exchange",
    vhost: withQueue(
      { bindings: [{ exchange: "amq.fanout" }] },
      { policies: { p: buildPolicy({ "alternate-exchange": "amq.fanout" }, { pattern: "^$" }) } },
    ),
    proof: expectDepthsAfterPublish("", "absent", 1, { q: 0 }),
  },
  {
    rule: "message-too-large",
    about: "it empties the queue",
    vhost: withQueue({ maxBytes: 20, traffic: { messageSize: 36 } }),
    proof: expectDepthsAfterPublish("", "q", 1, { q: 0 }),
  },
  {
    rule: "replicas-above-nodes",
    about: "one member",
    vhost: withQuorumQueue({ replicas: 3 }),
    proof: ({ vhost }, { api }) =>
      waitUntil(async () => expect((await api("GET", `queues/${vhost}/q`)).members).toHaveLength(1)),
  },
  {
    rule: "stream-retention",
    about: "the first message stays",
    vhost: withQueue({ type: "stream", maxBytes: 100 }),
    async proof({ publish, channel }) {
      for (let index = 0; index < 20; index++) await publish("", "q", {}, String(index).repeat(100));
      await channel.prefetch(1);
      const first = await new Promise((resolve) =>
        channel.consume("q", (message) => resolve(message?.content.toString()), {
          arguments: { "x-stream-offset": "first" },
        }),
      );
      expect(first).toBe("0".repeat(100));
    },
  },
];
