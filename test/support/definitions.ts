import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { hashPassword } from "../../topology/rabbitmq/passwords.ts";

/** A new directory, and a function that writes text or JSON into it and returns the file's path. */
export function createScratchDirectory() {
  const dir = mkdtempSync(join(tmpdir(), "warren-adopt-"));
  function write(name: string, content: unknown) {
    const isRaw = typeof content === "string" || Buffer.isBuffer(content);
    writeFileSync(join(dir, name), isRaw ? content : JSON.stringify(content, null, 2));
    return join(dir, name);
  }
  return { dir, write };
}

/** Definitions with one object of each kind, for a vhost and a user of this name. The user's password is `hunter2`. */
export function buildLegacyDefinitions(vhost: string) {
  const buildDeclaration = (name: string, table = {}) => ({
    vhost,
    name,
    durable: true,
    auto_delete: false,
    arguments: table,
  });
  const buildBinding = (source: string, destination: string, routing_key: string, overrides = {}) => ({
    ...{ vhost, source, destination, destination_type: "queue", routing_key, arguments: {} },
    ...overrides,
  });
  return {
    rabbit_version: "4.2.5",
    vhosts: [
      { name: vhost, metadata: { description: "The old shop", tags: ["eu"], default_queue_type: "classic" } },
    ],
    users: [
      {
        name: vhost,
        password_hash: hashPassword("hunter2", "sha512").split(":")[1],
        hashing_algorithm: "rabbit_password_hashing_sha512",
        tags: ["management"],
        limits: { "max-channels": 50 },
      },
    ],
    permissions: [{ user: vhost, vhost, configure: "", write: ".*", read: "^(orders|mail)" }],
    topic_permissions: [{ user: vhost, vhost, exchange: "events", write: "^order\\.", read: ".*" }],
    exchanges: [
      { ...buildDeclaration("events"), type: "topic" },
      { ...buildDeclaration("by header", { "alternate-exchange": "dead" }), type: "headers", internal: true },
      { ...buildDeclaration("dead"), type: "fanout" },
    ],
    queues: [
      buildDeclaration("orders", { "x-queue-type": "quorum", "x-max-length": 1000 }),
      buildDeclaration("mail/订单@eu", {
        "x-message-ttl": 86_400_000,
        "x-dead-letter-exchange": "dead",
        "x-max-priority": 5,
      }),
      buildDeclaration("log", {
        "x-queue-type": "stream",
        "x-max-age": "24h",
        "x-max-length-bytes": 2 ** 30,
      }),
      buildDeclaration("404"),
    ],
    bindings: [
      buildBinding("events", "orders", "order.#"),
      buildBinding("events", "by header", "#", { destination_type: "exchange" }),
      buildBinding("by header", "mail/订单@eu", "", {
        arguments: { "x-match": "all", region: "eu", tier: 2 },
      }),
      buildBinding("amq.topic", "log", "*.audit"),
      buildBinding("dead", "404", ""),
    ],
    policies: [
      {
        vhost,
        name: "cap",
        pattern: "^mail",
        "apply-to": "classic_queues",
        priority: 2,
        definition: { "max-length": 50 },
      },
    ],
    parameters: [
      { vhost, component: "vhost-limits", name: "limits", value: { "max-queues": 100 } },
      {
        ...{ vhost, component: "operator_policy", name: "ceiling" },
        value: {
          pattern: "^orders$",
          "apply-to": "queues",
          priority: 0,
          definition: { "max-length-bytes": 5e9 },
        },
      },
    ],
  };
}
