import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createManagementApi, runDocker } from "../support/broker.ts";
import { createBrokerStack, inspectContainer } from "../support/broker-stack.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

// A plugin is a zip of an Erlang application, which needs no code.
const BUILD_PLUGIN = `
  App = <<"{application,homemade,[{vsn,\\"1.0\\"},{modules,[]},{applications,[kernel,stdlib,rabbit]}]}.">>,
  {ok, _} = zip:create("/out/homemade-1.0.ez", [{"homemade-1.0/ebin/homemade.app", App}]), halt().`;

const PLUGIN = { pluginFiles: ["homemade-1.0.ez"], plugins: ["homemade"] };

async function expectOrderedUpgrade(stack, settings, messageCounts) {
  await stack.configure({ ...settings, version: DEFAULT_BROKER_VERSION });
  expect(expectSuccess(await stack.preview())).toContain(`upgrading from 4.2.5 to ${DEFAULT_BROKER_VERSION}`);
  expectSuccess(await stack.up());
  const { api, readBodies } = await stack.clients();
  expect((await api("GET", "overview")).rabbitmq_version).toBe(DEFAULT_BROKER_VERSION);
  for (const [queue, count] of Object.entries(messageCounts))
    expect(await readBodies(queue)).toEqual(Array.from({ length: count }, (_, index) => String(index)));
}

let stack;
let legacy;
let takeover;

beforeAll(async () => {
  stack = await createBrokerStack();
  legacy = `${stack.name}-compose`;
  takeover = { version: "3.13.7", dataFolder: join(stack.dir, "data"), hostname: "legacy" };
  mkdirSync(takeover.dataFolder);
});
afterAll(() => stack.cleanup());

describe("a 3.13 broker from docker-compose", () => {
  test("is not taken over while it runs, or under another host name", async () => {
    const mount = `--volume=${takeover.dataFolder}:/var/lib/rabbitmq`;
    // It starts with only the flags that 3.13 requires, as after upgrades from older versions.
    const flags = "--env=RABBITMQ_FEATURE_FLAGS=quorum_queue";
    await runDocker(
      "run",
      "--detach",
      `--name=${legacy}`,
      "--hostname=legacy",
      mount,
      flags,
      "rabbitmq:3.13.7-management",
    );
    await waitUntil(() => runDocker("exec", legacy, "bash", "-c", "</dev/tcp/127.0.0.1/5672"), {
      timeout: 240_000,
      interval: 500,
    });
    await stack.configure(takeover);
    expect(expectFailure(await stack.preview())).toContain(`is in use by ${legacy}`);
    await stack.configure({ name: legacy });
    expect(expectFailure(await stack.preview())).toContain(
      "this stack did not create it. Choose another broker.name",
    );
    await runDocker("stop", "--time=60", legacy);
    await runDocker("rm", legacy);
    await stack.configure({ ...takeover, hostname: "rabbit" });
    expect(expectFailure(await stack.preview())).toContain("Set broker.hostname to legacy");
    await stack.configure({ ...takeover, version: undefined });
    expect(expectFailure(await stack.preview())).toContain("no record of its RabbitMQ version");
  });

  test("is taken over with its data, and `guest` can no longer log in", async () => {
    await stack.configure(takeover);
    expectSuccess(await stack.up());
    const { api, fill } = await stack.clients();
    expect(await api("GET", "vhosts")).toMatchObject([{ name: "/" }]);
    expect(await api("GET", "feature-flags")).toContainEqual(
      expect.objectContaining({ stability: "stable", state: "disabled" }),
    );
    const guest = createManagementApi(`http://guest:guest@127.0.0.1:${stack.managementPorts[0]}`);
    await expect(guest("GET", "whoami")).rejects.toMatchObject({ status: 401 });
    await fill("classic", "classic", 300);
    await fill("quorum", "quorum", 200);
  });

  test("refuses to skip a series, and an image that holds another version", async () => {
    const { Id } = await inspectContainer(stack.container);
    await stack.configure({ ...takeover, version: "4.3.5" });
    expect(expectFailure(await stack.preview())).toContain("Upgrade to the latest 4.2 first");
    await stack.configure({ ...takeover, image: "rabbitmq:4.2.5-management" });
    expect(expectFailure(await stack.up())).toContain(
      "holds RabbitMQ 4.2.5, but the broker's version is 3.13.7",
    );
    expect((await inspectContainer(stack.container)).Id).toBe(Id);
  });

  test("upgrades to 4.2.5 with its messages, and takes a plugin from a file", async () => {
    await runDocker(
      "run",
      "--rm",
      `--volume=${stack.dir}:/out`,
      "rabbitmq:4.2.5-management",
      "erl",
      "-noshell",
      "-eval",
      BUILD_PLUGIN,
    );
    await stack.configure({
      ...takeover,
      version: "4.2.5",
      ...PLUGIN,
    });
    expect(expectSuccess(await stack.preview())).toContain("will restart, upgrading from 3.13.7 to 4.2.5");
    expectSuccess(await stack.up());
    const { api, depth } = await stack.clients();
    expect((await api("GET", "overview")).rabbitmq_version).toBe("4.2.5");
    expect([await depth("classic"), await depth("quorum")]).toEqual([300, 200]);
    await waitUntil(async () => expect((await api("GET", "nodes"))[0].enabled_plugins).toContain("homemade"));
  });

  test("keeps 4.2.5 when the stack stops naming a version", async () => {
    await stack.configure({ ...takeover, ...PLUGIN, version: undefined });
    expect(expectSuccess(await stack.preview("--expect-no-changes"))).toContain(
      "This stack keeps RabbitMQ 4.2.5",
    );
  });

  test("with only its data left, refuses a downgrade and boots the data's version", async () => {
    await runDocker("stop", "--time=60", stack.container);
    await runDocker("rm", stack.container);
    await stack.configure(takeover);
    expect(expectFailure(await stack.up())).toContain("cannot be downgraded from 4.2.5 to 3.13.7");
    await stack.configure({ ...takeover, version: undefined });
    expectSuccess(await stack.up());
    const { api } = await stack.clients();
    expect((await api("GET", "overview")).rabbitmq_version).toBe("4.2.5");
    expect(await api("GET", "feature-flags")).toContainEqual(
      expect.objectContaining({ name: "khepri_db", state: "disabled" }),
    );
  });

  test("upgrades from 4.2.5 on Mnesia to the default version, with its messages in order", async () => {
    await expectOrderedUpgrade(stack, takeover, { classic: 300, quorum: 200 });
  });
});

test("a sandbox on a custom 4.2.5 image needs no version, and upgrades from Khepri with its messages in order", async () => {
  const sandbox = await createBrokerStack({ sandbox: true });
  onTestFinished(sandbox.cleanup);
  await sandbox.configure({ image: "rabbitmq:4.2.5-management" });
  expectSuccess(await sandbox.up());
  // Only the module preload loads this module.
  const script = '{erlang:module_loaded(ssl_crl_hash_dir), os:getenv("ERL_AFLAGS")}.';
  expect(await runDocker("exec", sandbox.container, "rabbitmqctl", "eval", script)).toBe("{true,false}");
  const { fill } = await sandbox.clients();
  await fill("classic", "classic", 300);
  await fill("quorum", "quorum", 200);
  await expectOrderedUpgrade(sandbox, {}, { classic: 300, quorum: 200 });
});
