import { expect, test } from "vitest";
import { importDefinitions } from "../../../topology/import/index.ts";

const DELAY_ARGUMENTS = { "x-expires": 4000, "x-message-ttl": 2000 };

function importQueue(name, table = {}) {
  const binding = { source: "amq.topic", destination: name, destination_type: "queue", routing_key: "a" };
  return importDefinitions({
    vhosts: [{ name: "/" }],
    queues: [{ vhost: "/", name, durable: true, arguments: table }],
    bindings: [{ vhost: "/", ...binding, arguments: {} }],
  });
}

test.for([
  ["mqtt-subscription-sensor7qos1", "an MQTT client"],
  ["stomp-subscription-Zm9v", "a STOMP client"],
  ["celery@host.celery.pidbox", "a Celery worker"],
  ["orders.anonymous.kV3TiqBwQdaXcP0m1x-a_Q", "a Spring listener"],
  ["delay_messages__2000_retry", "a client that delays", DELAY_ARGUMENTS],
])("%s is left out with its binding, and reported", ([name, client, table]) => {
  const { topology, notes } = importQueue(name, table);
  expect(JSON.stringify(topology)).not.toContain(name);
  expect(notes).toContainEqual({
    subject: `queue "${name}" in "/"`,
    message: expect.stringContaining(client),
  });
});

test.for(["mqtt-bridge", "celery", "delay_orders"])("%s is imported", (name) => {
  expect(Object.keys(importQueue(name).topology.vhosts["/"].queues)).toEqual([name]);
});
