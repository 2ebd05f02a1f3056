import amqp from "amqplib";
import { afterAll, expect, test } from "vitest";
import { stringify } from "yaml";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { createManagementApi, createUniqueName, runDocker } from "../support/broker.ts";
import { createCertificates } from "../support/certificates.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const PASSWORD = createUniqueName("link-password");
const VERIFIED = "cacertfile=/etc/warren/private/ca.pem&verify=verify_peer";
const uri = { secret: "east" };
const link = { reconnectDelay: "1s", prefetch: 20 };
const bindTo = (exchange) => ({ bindings: [{ exchange }] });
const defaults = { maxBytes: "10MB" };

const eastTopology = {
  vhosts: {
    data: {
      defaults,
      exchanges: { events: { type: "fanout" }, inbound: { type: "fanout" } },
      queues: { outbound: bindTo("events"), shared: bindTo("events"), pushed: bindTo("inbound") },
    },
  },
  users: {
    west: {
      access: {
        data: {
          publish: ["inbound"],
          consume: ["outbound", "shared"],
          configure: "^federation: ",
          write: "^federation: ",
          read: "^(federation: |events$)",
        },
      },
    },
  },
};

const westTopology = {
  vhosts: {
    "/": {
      defaults,
      exchanges: { events: { type: "fanout" } },
      queues: { copied: bindTo("events"), returning: bindTo("events"), pulled: {}, shared: {} },
      federation: { east: { uri, exchanges: ["events"], queues: ["shared"], ...link } },
      shovels: {
        pull: { from: { uri, queue: "outbound" }, to: { queue: "pulled" }, ...link },
        push: { from: { queue: "returning" }, to: { uri, exchange: "inbound" }, ...link },
      },
    },
  },
};

let tls;
const wan = createUniqueName("warren-wan");
const stacks = [];
afterAll(async () => {
  await Promise.all(stacks.map((stack) => stack.cleanup()));
  await runDocker("network", "rm", wan);
});

async function createRegion(hostname, version, topology, secretPath, secret) {
  const ports = {
    amqp: await findFreePort(),
    management: await findFreePort(),
    amqps: await findFreePort(),
    managementTls: await findFreePort(),
  };
  // Heartbeats are what tell a link that the network is gone.
  const broker = { version, hostname, ports, nofile: 16384, heartbeat: 5, tls: tls[hostname] };
  const stack = await createStack({
    config: { sandbox: true, topology: "topology.yaml", broker, perObjectResources: "never" },
    files: { "topology.yaml": stringify(topology) },
  });
  stacks.push(stack);
  await stack.setSecret(secretPath, secret);
  const output = expectSuccess(await stack.up());
  expect(output + stack.stateText()).not.toContain(PASSWORD);

  const { credentials } = await stack.outputs();
  const container = `warren-${stack.name}-broker`;
  const joinNetwork = () => runDocker("network", "connect", "--alias", hostname, wan, container);
  await joinNetwork();
  const api = createManagementApi(`http://admin:${credentials.admin}@127.0.0.1:${ports.management}`);
  async function openChannel() {
    // After a restart, links run before the broker accepts clients.
    const connection = await waitUntil(() =>
      amqp.connect(
        `amqp://admin:${credentials.admin}@127.0.0.1:${ports.amqp}/${encodeURIComponent(Object.keys(topology.vhosts)[0])}?heartbeat=0`,
      ),
    );
    return connection.on("error", () => {}).createConfirmChannel();
  }
  return {
    stack,
    container,
    api,
    openChannel,
    joinNetwork,
    leaveNetwork: () => runDocker("network", "disconnect", wan, container),
  };
}

test("two stacks linked by federation and shovels over TLS lose nothing through a partition and a restart", async () => {
  const [eastTls, westTls] = createCertificates("east", "west");
  tls = { east: eastTls, west: westTls };
  await runDocker("network", "create", "--internal", wan);
  const [east, west] = await Promise.all([
    createRegion("east", "3.13.7", eastTopology, "passwords.west", PASSWORD),
    createRegion(
      "west",
      DEFAULT_VERSION,
      westTopology,
      "uris.east",
      `amqps://west:${PASSWORD}@east/data?${VERIFIED}`,
    ),
  ]);
  const waitForLinks = () =>
    waitUntil(
      async () => {
        const [federation, shovels] = [
          await west.api("GET", "federation-links"),
          await west.api("GET", "shovels"),
        ];
        const states = [...federation, ...shovels].map(({ status, state }) => status ?? state);
        expect(states, JSON.stringify([federation, shovels])).toEqual(Array(4).fill("running"));
      },
      { timeout: 180_000, interval: 500 },
    );
  await waitForLinks();

  const publisher = await east.openChannel();
  const confirmed = [];
  async function publish(count) {
    const batch = Array.from({ length: count }, (_, index) => String(confirmed.length + index));
    for (const id of batch) publisher.publish("events", "", Buffer.from(id), { persistent: true });
    await publisher.waitForConfirms();
    confirmed.push(...batch);
  }

  // With a small prefetch, the partition interrupts messages in flight.
  await Promise.all([publish(1000), east.leaveNetwork()]);
  await publish(200);
  await runDocker("stop", "--time", "120", west.container);
  await east.joinNetwork();
  await publish(200);
  await runDocker("start", west.container);
  await waitForLinks();

  // A clean stop with the link up is when RabbitMQ would delete the buffer.
  await runDocker("stop", "--time", "120", west.container);
  await publish(200);
  await runDocker("start", west.container);
  await waitForLinks();

  const inWest = await west.openChannel();
  const ends = { copied: inWest, pulled: inWest, shared: inWest, pushed: publisher };
  for (const [queue, channel] of Object.entries(ends)) {
    const missing = new Set(confirmed);
    await channel.consume(queue, ({ content }) => missing.delete(content.toString()), { noAck: true });
    await waitUntil(() => expect(missing.size, `missing from ${queue}`).toBe(0), { timeout: 120_000 });
  }
  expect(confirmed).toHaveLength(1600);

  const { exitCode, stdout, stderr } = await west.stack.warren("plan");
  expect(exitCode, stdout + stderr).toBe(0);
  expect(stdout + stderr + (await runDocker("inspect", west.container))).not.toContain(PASSWORD);
});
