import { once } from "node:events";
import { createServer } from "node:net";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createManagementApi, runDocker } from "../support/broker.ts";
import { createBrokerStack, inspectContainer } from "../support/broker-stack.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const EXTRA_SECRET = "extra#key-secret";
const settings = {
  memory: "1GiB",
  diskFreeLimit: "0.15GB",
  channelMax: 512,
  heartbeat: "20s",
  maxMessageSize: "2MiB",
  consumerTimeout: "10m",
  plugins: ["rabbitmq_shovel"],
  config: { "ssl_options.password": EXTRA_SECRET },
};

let stack;
let container;
const runCtl = (...args) => runDocker("exec", container, "rabbitmqctl", ...args);
const getContainerId = async () => (await inspectContainer(container)).Id;
const listStackObjects = (kind, ...flags) =>
  runDocker(kind, "ls", "--quiet", ...flags, "--filter", `name=${stack.name}`);

async function expectMessagesKept() {
  const { depth } = await stack.clients();
  expect([await depth("classic"), await depth("quorum")]).toEqual([30, 20]);
}

beforeAll(async () => {
  stack = await createBrokerStack(settings);
  container = stack.container;
});
afterAll(() => stack.cleanup());

describe("one broker's lifecycle", () => {
  let firstOutput;

  test("a missing engine is named, with the fix", async () => {
    stack.env.DOCKER_HOST = `unix://${stack.dir}/absent.sock`;
    const output = expectFailure(await stack.up());
    delete stack.env.DOCKER_HOST;
    expect(output).toContain("Cannot reach the Docker engine. Start Docker");
  });

  test("up creates a container with the configured limits, on loopback only", async () => {
    firstOutput = expectSuccess(await stack.up());
    const { HostConfig, Config, Mounts } = await inspectContainer(container);
    expect(HostConfig).toMatchObject({
      Memory: 2 ** 30,
      MemorySwap: 2 ** 30,
      RestartPolicy: { Name: "unless-stopped" },
      LogConfig: { Type: "json-file", Config: { "max-file": "5", "max-size": "10000000" } },
    });
    expect(HostConfig.PortBindings).toEqual({
      "5672/tcp": [{ HostIp: "127.0.0.1", HostPort: String(stack.amqpPorts[0]) }],
      "15672/tcp": [{ HostIp: "127.0.0.1", HostPort: String(stack.managementPorts[0]) }],
    });
    expect(Config).toMatchObject({ Hostname: "rabbit", StopTimeout: 120 });
    expect(Mounts).toMatchObject([{ Name: `${container}-data`, Destination: "/var/lib/rabbitmq" }]);
    expect(await runDocker("exec", container, "cat", "/proc/1/limits")).toMatch(/open files +16384 +16384/);
  });

  test("the broker runs with the settings, one administrator and no vhost", async () => {
    const { api, fill } = await stack.clients();
    expect(await api("GET", "users")).toMatchObject([
      { name: "admin", tags: ["administrator", "impersonator"] },
    ]);
    expect(await api("GET", "vhosts")).toEqual([]);
    await waitUntil(async () => {
      const [node] = await api("GET", "nodes");
      expect(node).toMatchObject({
        name: "rabbit@rabbit",
        mem_limit: 429496729,
        disk_free_limit: 150_000_000,
      });
      expect(node.enabled_plugins).toContain("rabbitmq_shovel");
    });
    const keys = "[channel_max, heartbeat, max_message_size, consumer_timeout]";
    const values = await runCtl(
      "eval",
      `{[application:get_env(rabbit, K, 0) || K <- ${keys}], application:get_env(rabbit, ssl_options)}.`,
    );
    expect(values).toContain("[512,20,2097152,600000]");
    expect(values).toContain(EXTRA_SECRET);
    await fill("classic", "classic", 30);
    await fill("quorum", "quorum", 20);
    await waitUntil(async () =>
      expect((await inspectContainer(container)).State.Health.Status).toBe("healthy"),
    );
  });

  test("no secret is in output, logs, process arguments, docker inspect or state", async () => {
    const cookie = await runDocker("exec", container, "cat", "/var/lib/rabbitmq/.erlang.cookie");
    const texts = [
      firstOutput,
      stack.stateText(),
      await runDocker("inspect", container),
      await runDocker("logs", container),
      await runDocker("top", container),
    ].join();
    for (const secret of [await stack.password(), cookie]) expect(texts).not.toContain(secret);
    expect(await runDocker("inspect", container)).not.toContain(EXTRA_SECRET);
  });

  test("a second up changes nothing, with or without a refresh", async () => {
    expectSuccess(await stack.up("--expect-no-changes"));
    expectSuccess(await stack.up("--refresh", "--expect-no-changes"));
  });

  test("a new label rotates the administrator's password, with no restart", async () => {
    const [old, { State }] = await Promise.all([stack.password(), inspectContainer(container)]);
    await stack.configure({ rotateAdmin: "second" });
    expectSuccess(await stack.up());
    const withOld = createManagementApi(`http://admin:${old}@127.0.0.1:${stack.managementPorts[0]}`);
    await expect(withOld("GET", "whoami")).rejects.toMatchObject({ status: 401 });
    await expectMessagesKept();
    expect((await inspectContainer(container)).State.StartedAt).toBe(State.StartedAt);
  });

  test("what would fail a new container is named while the old one still runs", async () => {
    const [id, port] = await Promise.all([getContainerId(), findFreePort()]);
    const portHolder = createServer().listen(port, "127.0.0.1");
    await once(portHolder, "listening");
    const invalidChanges = [
      [{ ports: { amqp: port, management: stack.managementPorts } }, `Port ${port} is taken`],
      [{ nofile: 2 ** 31 }, "Lower broker.nofile"],
      [{ image: `127.0.0.1:${await findFreePort()}/absent:1` }, "cannot be pulled. Check broker.version"],
      [{ hostname: "other" }, "Set broker.hostname to rabbit"],
      [{ dataFolder: `${stack.dir}/elsewhere` }, "would orphan the data of rabbit@rabbit"],
      [{ config: { no_such_key: 1 } }, "no_such_key"],
      [{ plugins: ["rabbitmq_shovle"] }, "no plugin rabbitmq_shovle"],
    ] as const;
    for (const [change, message] of invalidChanges) {
      await stack.configure({ rotateAdmin: "second", ...change });
      expect(expectFailure(await stack.up())).toContain(message);
      expect(await getContainerId()).toBe(id);
    }
    portHolder.close();
  });

  test("a restart is refused during an alarm, announced otherwise, and keeps the messages", async () => {
    const id = await getContainerId();
    await stack.configure({ heartbeat: "30s", rotateAdmin: "second" });
    await runCtl("set_disk_free_limit", "1000000GB");
    expect(expectFailure(await stack.up())).toContain("has a disk alarm");
    expect(await getContainerId()).toBe(id);
    await runCtl("set_disk_free_limit", "1MB");
    expect(expectSuccess(await stack.preview())).toContain(`${container} will restart`);
    expectSuccess(await stack.up());
    expect(await getContainerId()).not.toBe(id);
    await expectMessagesKept();
  });

  test("a stopped container is shown by preview and started by up", async () => {
    const id = await getContainerId();
    await runDocker("stop", container);
    expect(expectSuccess(await stack.preview())).toContain(`${container} is stopped, and will be started`);
    expectSuccess(await stack.up());
    expect(await getContainerId()).toBe(id);
    await expectMessagesKept();
  });

  test("a removed container and network are shown by preview and recreated", async () => {
    await runDocker("rm", "--force", container);
    await runDocker("network", "rm", container);
    expect(expectSuccess(await stack.preview())).toContain(`${container} is missing`);
    expectSuccess(await stack.up());
    await expectMessagesKept();
    expectSuccess(await stack.preview("--expect-no-changes"));
  });

  test("destroy keeps the volume, and a later up regains access to it", async () => {
    expectSuccess(await stack.destroy());
    expect(await listStackObjects("container", "--all")).toBe("");
    await stack.configure({ sandbox: true });
    expectSuccess(await stack.up());
    await expectMessagesKept();
  });

  test("a vanished volume is refused, even after a refresh, until the loss is accepted", async () => {
    await runDocker("rm", "--force", container);
    await runDocker("volume", "rm", `${container}-data`);
    expect(expectFailure(await stack.up("--refresh"))).toContain("has vanished");
    expect(await listStackObjects("volume")).toBe("");
    stack.env.WARREN_DISCARD = "all";
    expectSuccess(await stack.up());
    delete stack.env.WARREN_DISCARD;
  });

  test("a sandbox's destroy leaves nothing, even with the broker stopped", async () => {
    await runDocker("stop", container);
    expectSuccess(await stack.destroy());
    expect([
      await listStackObjects("container", "--all"),
      await listStackObjects("volume"),
      await listStackObjects("network"),
    ]).toEqual(["", "", ""]);
  });
});
