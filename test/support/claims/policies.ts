import {
  buildPolicy,
  type Claim,
  expectAppliedPolicy,
  expectDepthsAfterPublish,
  withQueue,
  withQuorumQueue,
} from "./proofs.ts";

export const POLICY_CLAIMS: Claim[] = [
  {
    rule: "policy-refused",
    about: "a glob",
    vhost: { policies: { p: buildPolicy({ "max-length": 1 }, { pattern: "*.q" }) } },
  },
  { rule: "policy-refused", about: "no keys", vhost: { policies: { p: buildPolicy({}) } } },
  {
    rule: "policy-refused",
    about: "an x- prefix",
    vhost: { policies: { p: buildPolicy({ "x-max-length": 1 }) } },
  },
  {
    rule: "policy-refused",
    about: "ha-params alone",
    vhost: { policies: { p: buildPolicy({ "ha-params": 2 }) } },
  },
  {
    rule: "policy-skipped",
    about: "a classic queue is unbounded",
    vhost: withQueue({}, { policies: { p: buildPolicy({ "max-length": 1, "delivery-limit": 3 }) } }),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 3 }),
  },
  {
    rule: "policy-not-applied",
    about: "lazy on quorum",
    vhost: withQuorumQueue({}, { policies: { p: buildPolicy({ "queue-mode": "lazy" }) } }),
    proof: expectAppliedPolicy("q", [undefined]),
  },
  {
    rule: "policy-shadowed",
    about: "keys are not merged",
    vhost: withQueue(
      {},
      {
        policies: {
          cap: buildPolicy({ "max-length": 1 }),
          ttl: buildPolicy({ "message-ttl": 600_000 }, { priority: 1 }),
        },
      },
    ),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 3 }),
  },
  {
    rule: "policy-equal-priority",
    about: "one of them applies",
    vhost: withQueue(
      {},
      { policies: { a: buildPolicy({ "max-length": 1 }), b: buildPolicy({ "message-ttl": 600_000 }) } },
    ),
    proof: expectAppliedPolicy("q", ["a", "b"]),
  },
  {
    rule: "policy-unused",
    about: "the wrong type",
    vhost: withQueue({}, { policies: { p: buildPolicy({ "max-length": 1 }, { applyTo: "quorum_queues" }) } }),
    proof: expectDepthsAfterPublish("", "q", 3, { q: 3 }),
  },
  {
    rule: "policy-unanchored",
    about: "the middle of a name",
    vhost: {
      queues: { "my.orders.dlq": {} },
      policies: { p: buildPolicy({ "max-length": 1 }, { pattern: "orders" }) },
    },
    proof: expectAppliedPolicy("my.orders.dlq", ["p"]),
  },
  {
    rule: "policy-key-ignored",
    about: "a limit for exchanges",
    vhost: withQueue(
      { bindings: [{ exchange: "q" }] },
      { exchanges: { q: {} }, policies: { p: buildPolicy({ "max-length": 1 }, { applyTo: "exchanges" }) } },
    ),
    proof: expectDepthsAfterPublish("q", "", 3, { q: 3 }),
  },
  {
    rule: "policy-overridden",
    about: "a policy cannot raise a limit",
    vhost: withQueue({ maxLength: 2 }, { policies: { p: buildPolicy({ "max-length": 4 }) } }),
    proof: expectDepthsAfterPublish("", "q", 6, { q: 2 }),
  },
  {
    rule: "policy-overridden",
    about: "a field that travels by policy",
    vhost: withQueue(
      { maxLength: 4, settings: "policy" },
      { policies: { p: buildPolicy({ "max-length": 2 }) } },
    ),
    proof: expectDepthsAfterPublish("", "q", 6, { q: 4 }),
  },
  {
    rule: "argument-overridden",
    about: "a lower operator policy",
    vhost: withQueue({ maxLength: 4 }, { operatorPolicies: { p: buildPolicy({ "max-length": 2 }) } }),
    proof: expectDepthsAfterPublish("", "q", 6, { q: 2 }),
  },
  {
    rule: "argument-overridden",
    about: "overflow on quorum",
    vhost: withQuorumQueue(
      { maxLength: 1, overflow: "reject-publish" },
      { policies: { p: buildPolicy({ overflow: "drop-head" }) } },
    ),
    proof: expectDepthsAfterPublish("", "q", 6, { q: 1 }),
  },
  {
    rule: "policy-on-generated-queue",
    about: "dead letters are kept",
    vhost: withQueue(
      { deadLetter: true },
      { policies: { p: buildPolicy({ "max-length": 1 }, { pattern: "^q" }) } },
    ),
    proof: expectDepthsAfterPublish("", "q", 4, { q: 1, "q.dead": 3 }),
  },
];
