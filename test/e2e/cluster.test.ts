import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { runDocker, runWarren } from "../support/broker.ts";
import { createBrokerStack, findFreePorts, inspectContainer } from "../support/broker-stack.ts";
import { createCertificates } from "../support/certificates.ts";
import { DeliveryTracker, NO_DELIVERY_ERRORS } from "../support/delivery-tracker.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { buildQueueConfig } from "../support/rebuild-fixture.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

let stack;
let firstNode;
let user;
const getNodeSuffix = (index) => (index === 0 ? "" : `-${index + 1}`);
const listNodeNames = (count) =>
  Array.from({ length: count }, (_, index) => `rabbit@rabbit${getNodeSuffix(index)}`);
const getContainerName = (index) => stack.container + getNodeSuffix(index);
const getQueue = async (name) =>
  (await firstNode.api("GET", "queues/test?disable_stats=true")).find((found) => found.name === name);

const buildTopology = (revision, type = "quorum") => ({
  vhosts: { test: { queues: { rebuilt: buildQueueConfig(type, revision, { bindings: [] }) } } },
});

async function updateStack(changes) {
  await stack.configure(changes);
  return expectSuccess(await stack.up());
}

async function expectReplicasOn(count) {
  expect((await firstNode.api("GET", "nodes")).map(({ name }) => name).sort()).toEqual(listNodeNames(count));
  for (const name of ["quorum", "stream"])
    expect((await getQueue(name)).members.sort()).toEqual(listNodeNames(count));
  expect([await firstNode.depth("quorum"), await firstNode.depth("classic")]).toEqual([50, 40]);
}

/** Requires the node to be a member of the stream coordinator, which RabbitMQ extends only periodically. */
async function expectStreamServedBy(index) {
  const { amqpUrl } = await stack.clients(index);
  const { channel, connection } = await createAmqpClient(amqp.connect(amqpUrl));
  const members = await runDocker(
    ...["exec", "--user=rabbitmq", getContainerName(index), "rabbitmqctl", "eval"],
    "{ok, Members, _} = ra:members({rabbit_stream_coordinator, node()}), length(Members).",
  );
  expect(Number(members)).toBe(index + 1);
  let received = 0;
  await channel.prefetch(10);
  await channel.consume("stream", () => received++, { arguments: { "x-stream-offset": "first" } });
  await waitUntil(() => received === 10);
  await connection.close();
}

/** Runs `operation` while clients of one node publish and consume, and returns the tracker's counts. */
async function runUnderTraffic(nodeIndex, name, operation) {
  const tracker = new DeliveryTracker((await stack.clients(nodeIndex)).amqpUrl);
  try {
    await tracker.consume(name);
    await tracker.publish({ key: name, rate: 50 });
    await operation();
    return await tracker.close(60_000);
  } finally {
    await tracker.stop();
  }
}

/** Delays each deletion of quorum queue metadata on a node by `delayMs`, to simulate a busy disk. */
const delayDeletions = (index, delayMs) =>
  runDocker(
    ...["exec", "--user=rabbitmq", getContainerName(index), "rabbitmqctl", "eval"],
    `#{names := #{log_meta := Meta}} = ra_system:fetch(quorum_queues),
     sys:install(Meta, {fun(_, {in, {_, _, {delete, _}}}, _) -> timer:sleep(${delayMs}); (_, _, _) -> ok end, ok}).`,
  );

/** Rebuilds the queue "rebuilt" while clients use node `nodeIndex`, and returns the tracker's counts. */
async function rebuildUnderTraffic(nodeIndex, revision, flags) {
  const counts = await runUnderTraffic(nodeIndex, "rebuilt", () =>
    user.apply(buildTopology(revision), { flags }),
  );
  const replicas = await firstNode.api("GET", "queues/quorum/test/rebuilt/status");
  expect(replicas.map((each) => each["Raft State"]).sort()).toEqual(["follower", "follower", "leader"]);
  expect((await getQueue("rebuilt")).arguments["x-max-length"]).toBe(5_000_000 + revision);
  return counts;
}

beforeAll(async () => {
  stack = await createBrokerStack({ sandbox: true });
  await updateStack({ version: "3.13.7" });
  firstNode = await stack.clients();
  user = createOwnerClient(firstNode);
  await firstNode.fill("quorum", "quorum", 50);
  await firstNode.fill("classic", "classic", 40);
  await firstNode.fill("stream", "stream", 10);
});
afterAll(() => stack.cleanup());

describe("a cluster on one host", () => {
  test("growing to 3 extends existing queues, and restarts nothing", async () => {
    const { State } = await inspectContainer(getContainerName(0));
    await updateStack({ version: "3.13.7", nodes: 3 });
    await expectStreamServedBy(2);
    await expectReplicasOn(3);
    expect((await inspectContainer(getContainerName(0))).State.StartedAt).toBe(State.StartedAt);
    expect(Object.keys((await inspectContainer(getContainerName(1))).HostConfig.PortBindings).sort()).toEqual(
      ["15672/tcp", "5672/tcp"],
    );
    expectSuccess(await stack.preview("--expect-no-changes"));
  });

  test("both modes rebuild a queue whose clients are on another node, and whose old replicas terminate late", async () => {
    const pauseFlags = ["--container", getContainerName(0)];
    await user.apply(buildTopology(0, "classic"));
    expect(await rebuildUnderTraffic(1, 1, pauseFlags)).toMatchObject(NO_DELIVERY_ERRORS);
    await Promise.all([delayDeletions(0, 100), delayDeletions(2, 700)]);
    expect(await rebuildUnderTraffic(1, 2, pauseFlags)).toMatchObject(NO_DELIVERY_ERRORS);
    expect(await rebuildUnderTraffic(2, 3, [])).toMatchObject({ lost: 0, reordered: 0 });
  });

  test("an upgrade rolls one node at a time, and loses no confirmed message", async () => {
    await firstNode.fill("rolled", "quorum", 0);
    const filters = [0, 1, 2].map((index) => `--filter=container=${getContainerName(index)}`);
    const exitEvents = execa({
      lines: true,
      reject: false,
    })`docker events --filter=event=die ${filters} --format={{.TimeNano}}`;
    const counts = await runUnderTraffic(1, "rolled", () =>
      updateStack({ version: "4.2.5", nodes: 3 }),
    ).finally(() => exitEvents.kill());
    expect(counts).toMatchObject({ lost: 0 });
    const stopTimes = (await exitEvents).stdout.map((nanoseconds) => Number(nanoseconds) / 1e6);
    for (const index of [0, 1, 2]) {
      const log = await runDocker("logs", "--timestamps", getContainerName(index));
      expect(log).toContain("RabbitMQ 4.2.5");
      const listenerStartTime = Date.parse(/^(\S+) .*started TCP listener on \S+:5672/m.exec(log)[1]);
      if (index < 2) expect(stopTimes[index + 1]).toBeGreaterThan(listenerStartTime);
    }
    await expectReplicasOn(3);
  });

  test("after an upgrade to the default version, Pause mode rebuilds a queue on three nodes", async () => {
    await updateStack({ version: DEFAULT_BROKER_VERSION, nodes: 3 });
    expect((await firstNode.api("GET", "overview")).rabbitmq_version).toBe(DEFAULT_BROKER_VERSION);
    const counts = await rebuildUnderTraffic(1, 4, ["--container", getContainerName(0)]);
    expect(counts).toMatchObject(NO_DELIVERY_ERRORS);
  });

  test("killing a queue's leader loses no confirmed message, and status reports the node", async () => {
    await (await stack.clients(2)).fill("led", "quorum", 0);
    expect((await getQueue("led")).node).toBe("rabbit@rabbit-3");
    const counts = await runUnderTraffic(0, "led", async () => {
      await runDocker("kill", getContainerName(2));
      await waitUntil(async () => (await getQueue("led")).node !== "rabbit@rabbit-3");
    });
    expect(counts).toMatchObject({ lost: 0 });
    await waitUntil(async () => {
      const { stdout } = await runWarren(["status", "--json"], { env: firstNode.env });
      const rules = JSON.parse(stdout).findings.map(({ rule }) => rule);
      expect(rules).toEqual(expect.arrayContaining(["node-down", "under-replicated"]));
    });
  });

  test("a queue is rebuilt while a node is down", async () => {
    await user.apply(buildTopology(5));
    expect((await getQueue("rebuilt")).arguments["x-max-length"]).toBe(5_000_005);
  });

  test("a change that cannot roll is refused, and up recreates a missing node", async () => {
    const drill = await runWarren(["drill", "restart", "--yes", "--container", getContainerName(0)], {
      env: firstNode.env,
    });
    expect(drill).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("A node is down") });
    await runDocker("rm", getContainerName(2));
    await stack.configure({ nodes: 3, heartbeat: "30s" });
    expect(expectFailure(await stack.preview())).toContain(
      `${getContainerName(2)} is down, so restarting another node`,
    );
    await stack.configure({ nodes: 3, tls: createCertificates("mq.test")[0] });
    expect(expectFailure(await stack.preview())).toContain("Nodes with and without TLS cannot connect");

    await updateStack({ nodes: 3 });
    expect((await firstNode.api("GET", "nodes")).map(({ running }) => running)).toEqual([true, true, true]);
  });

  test("growing to 5 extends queues again, and new ones span every node", async () => {
    await updateStack({ nodes: 5 });
    await expectStreamServedBy(4);
    await expectReplicasOn(5);
    await firstNode.fill("wide", "quorum", 0);
    expect((await getQueue("wide")).members).toHaveLength(5);
  });

  test("shrinking refuses to strand a classic queue, and otherwise moves the replicas", async () => {
    await (await stack.clients(4)).fill("stranded", "classic", 1);
    await stack.configure({ nodes: 3 });
    expect(expectFailure(await stack.up())).toContain(
      'would strand classic queues: "stranded" in vhost "test"',
    );
    await expectReplicasOn(5);
    await firstNode.api("DELETE", "queues/test/stranded");
    expectSuccess(await stack.up());
    await expectReplicasOn(3);
    expect(await runDocker("ps", "--all", "--quiet", `--filter=name=${getContainerName(4)}`)).toBe("");
  });

  test("a node that lost its data rejoins, once the loss is accepted", async () => {
    await runDocker("rm", "--force", getContainerName(0));
    await runDocker("volume", "rm", `${getContainerName(0)}-data`);
    expect(expectFailure(await stack.preview())).toContain("has vanished");
    stack.env.WARREN_DISCARD = "all";
    expectSuccess(await stack.up());
    delete stack.env.WARREN_DISCARD;
    await firstNode.fill("classic", "classic", 40);
    await expectReplicasOn(3);
  });

  test("with every node stopped, a change that cannot roll is applied", async () => {
    await runDocker("stop", "--time=60", ...[0, 1, 2].map(getContainerName));
    const [amqps, managementTls] = await Promise.all([findFreePorts(3), findFreePorts(3)]);
    const ports = { amqp: stack.amqpPorts, management: stack.managementPorts, amqps, managementTls };
    await updateStack({ nodes: 3, ports, tls: createCertificates("mq.test")[0] });
    await expectReplicasOn(3);
  });
});
