const vhost = "a/b";
const policy = {
  vhost,
  name: "cap",
  pattern: "^jobs$",
  applyTo: "queues",
  priority: 1,
  definition: { "max-length": 5 },
};
const declaration = { vhost, durable: true, autoDelete: false };
const binding = {
  kind: "binding",
  vhost,
  source: "events",
  destinationType: "queue",
  destination: "jobs",
  key: "k",
};

/** At least one object of every kind, with every field set. */
export const SAMPLE_OBJECTS = [
  {
    kind: "vhost",
    name: vhost,
    description: "Shop",
    tags: ["x", "y"],
    defaultQueueType: "quorum",
    limits: { "max-queues": 9 },
  },
  {
    kind: "user",
    name: "app",
    tags: ["monitoring"],
    limits: { "max-channels": 2 },
    passwordHash: "sha512:AAAA",
  },
  { kind: "permission", vhost, user: "app", configure: "c", write: "w", read: "r" },
  { kind: "topicPermission", vhost, user: "app", exchange: "events", write: "w", read: "r" },
  { kind: "exchange", ...declaration, name: "events", type: "headers", internal: true, arguments: { a: 1 } },
  { kind: "queue", ...declaration, name: "jobs", type: "quorum", arguments: { "x-max-length": 9 } },
  { ...binding, arguments: {} },
  { ...binding, arguments: { z: [{ b: 1, a: null }], é: "值" } },
  { kind: "policy", ...policy },
  { kind: "operatorPolicy", ...policy },
  { kind: "parameter", vhost, component: "shovel", name: "out", value: { "src-queue": "jobs" } },
];
