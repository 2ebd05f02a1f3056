// The same topology for each tool: one topic exchange, and N queues (half quorum) with a limit and a binding each.
import { stringify } from "yaml";
import { withModulePreload } from "../deployment/module-preload.ts";
import { DEFAULT_VERSION } from "../topology/rabbitmq/versions.ts";

const createRange = (queueCount) => Array.from({ length: queueCount }, (_, index) => index);
const getQueueType = (index) => (index % 2 ? "quorum" : "classic");

export function buildWarrenTopology(queueCount, { quorumQueues = true } = {}) {
  const buildQueue = (index) => ({
    type: quorumQueues ? getQueueType(index) : "classic",
    maxLength: 1000,
    bindings: [{ exchange: "events", key: `key.${index}` }],
  });
  const queues = Object.fromEntries(
    createRange(queueCount).map((index) => [`queue.${index}`, buildQueue(index)]),
  );
  return stringify({ vhosts: { bench: { exchanges: { events: { type: "topic" } }, queues } } });
}

const buildContainerProgram = (name, ports, extraArguments = "") => `
import * as docker from "@pulumi/docker";

const image = new docker.RemoteImage("image", { name: "rabbitmq:${DEFAULT_VERSION}-management", keepLocally: true });
const container = new docker.Container("broker", {
  name: "${name}",
  image: image.imageId,
  ports: [
    { internal: 5672, external: ${ports.amqp}, ip: "127.0.0.1" },
    { internal: 15672, external: ${ports.management}, ip: "127.0.0.1" },
  ],
  healthcheck: { tests: ["CMD", "bash", "-c", "</dev/tcp/127.0.0.1/5672"], interval: "250ms", retries: 999 },
  wait: true,
  waitTimeout: 300,
  ${extraArguments}
});
`;

/** Only what Warren asks of the Docker provider: a container on a network of its own, booted as quickly. */
export const buildBareBrokerProgram = (name, ports) =>
  buildContainerProgram(
    name,
    ports,
    `networkMode: new docker.Network("network", { name: "${name}" }).name,
  command: ${JSON.stringify(withModulePreload(["docker-entrypoint.sh", "rabbitmq-server"]))},`,
  );

/** What people write by hand, with Pulumi's default settings: TypeScript, checked at each start. */
export const buildPulumiProgram = (queueCount, name, ports) => `
import * as rabbitmq from "@pulumi/rabbitmq";
${buildContainerProgram(name, ports)}
const provider = new rabbitmq.Provider(
  "broker",
  { endpoint: "http://127.0.0.1:${ports.management}", username: "guest", password: "guest" },
  { dependsOn: container },
);
const vhost = new rabbitmq.VHost("bench", { name: "bench" }, { provider }).name;
const events = new rabbitmq.Exchange("events", { vhost, name: "events", settings: { type: "topic", durable: true } }, { provider });
for (let n = 0; n < ${queueCount}; n++) {
  const argumentsJson = JSON.stringify({ "x-max-length": 1000, "x-queue-type": n % 2 ? "quorum" : "classic" });
  const queue = new rabbitmq.Queue("queue." + n, { vhost, name: "queue." + n, settings: { durable: true, argumentsJson } }, { provider });
  const ends = { source: events.name, destination: queue.name, destinationType: "queue" };
  new rabbitmq.Binding("binding." + n, { vhost, ...ends, routingKey: "key." + n }, { provider });
}
`;

export function buildTofuConfig(queueCount, managementUrl) {
  const { origin, username, password } = new URL(managementUrl);
  return `
terraform {
  required_providers {
    rabbitmq = { source = "cyrilgdn/rabbitmq" }
  }
}
provider "rabbitmq" {
  endpoint = "${origin}"
  username = "${username}"
  password = "${password}"
}
resource "rabbitmq_vhost" "bench" { name = "bench" }
resource "rabbitmq_exchange" "events" {
  name  = "events"
  vhost = rabbitmq_vhost.bench.name
  settings {
    type    = "topic"
    durable = true
  }
}
resource "rabbitmq_queue" "queue" {
  count = ${queueCount}
  name  = "queue.\${count.index}"
  vhost = rabbitmq_vhost.bench.name
  settings {
    durable        = true
    arguments_json = jsonencode({ "x-max-length" = 1000, "x-queue-type" = count.index % 2 == 1 ? "quorum" : "classic" })
  }
}
resource "rabbitmq_binding" "binding" {
  count            = ${queueCount}
  vhost            = rabbitmq_vhost.bench.name
  source           = rabbitmq_exchange.events.name
  destination      = rabbitmq_queue.queue[count.index].name
  destination_type = "queue"
  routing_key      = "key.\${count.index}"
}
`;
}
