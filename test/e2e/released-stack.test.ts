// Stacks that release 0.1.0's own code created must keep running under this build.
import { rmSync } from "node:fs";
import { join } from "node:path";
import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { createManagementApi, runDocker } from "../support/broker.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { buildReleasedWarren, installBuild, PACKAGE_PROGRAM } from "../support/released-build.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const CHECKOUT = join(import.meta.dirname, "../..");
const RELEASED_DEFAULT_VERSION = "4.2.5";
const QUEUE_NAMES = ["classic", "quorum", "rebuilt"];
const BODIES = Array.from({ length: 3000 }, (_, index) => String(index));

let releasedDirectory;
beforeAll(async () => {
  releasedDirectory = await buildReleasedWarren();
});
afterAll(() => releasedDirectory && rmSync(releasedDirectory, { recursive: true }));

function buildTopology(rebuiltType) {
  const buildQueue = (type) => ({
    type,
    maxLength: 10_000,
    deadLetter: true,
    bindings: [{ exchange: "orders", key: "#" }],
  });
  const queues = {
    classic: buildQueue("classic"),
    quorum: buildQueue("quorum"),
    rebuilt: buildQueue(rebuiltType),
  };
  return stringify({
    vhosts: { shop: { exchanges: { orders: { type: "topic" } }, queues } },
    users: { billing: { access: { shop: { publish: ["orders"], consume: QUEUE_NAMES } } } },
  });
}

async function withChannel(uri, useChannel) {
  const connection = await amqp.connect(uri);
  try {
    return await useChannel(await connection.createConfirmChannel());
  } finally {
    await connection.close();
  }
}

/** Deploys a stack that names no `version` with the released build, and puts BODIES in each queue. */
async function deployReleasedStack() {
  const ports = { amqp: await findFreePort(), management: await findFreePort() };
  const stack = await createStack({
    config: { topology: "topology.yaml", broker: { nofile: 16384, ports } },
    files: { "topology.yaml": buildTopology("classic") },
    program: PACKAGE_PROGRAM,
  });
  onTestFinished(stack.cleanup);
  installBuild(stack, releasedDirectory);
  expectSuccess(await stack.up());
  const outputs = await stack.outputs();
  await withChannel(outputs.connectionUris.billing.shop, (channel) => {
    for (const body of BODIES) channel.publish("orders", "order", Buffer.from(body), { persistent: true });
    return channel.waitForConfirms();
  });
  return { stack, outputs };
}

/** Runs the released `warren apply`, and kills it once the whole backlog is in the stash. */
async function killReleasedRebuild(stack) {
  const command = [join(releasedDirectory, "dist/warren.js"), "apply", "--stack", stack.name];
  const apply = execa(process.execPath, command, { cwd: stack.dir, env: stack.env, reject: false });
  apply.stderr.on("data", (chunk) => String(chunk).includes("Replacing the queue") && apply.kill("SIGKILL"));
  const { signal, stderr } = await apply;
  expect(signal, stderr).toBe("SIGKILL");
}

async function consumeAll(channel, queue) {
  const { messageCount } = await channel.checkQueue(queue);
  const bodies = [];
  await channel.consume(queue, ({ content }) => bodies.push(String(content)), { noAck: true });
  await waitUntil(() => bodies.length === messageCount);
  return bodies;
}

test("an update finishes a killed rebuild, with no restart, no upgrade and no loss", async () => {
  const { stack, outputs } = await deployReleasedStack();
  const api = createManagementApi(
    outputs.managementUrl.replace("//", `//admin:${outputs.credentials.admin}@`),
  );
  const [{ container }] = outputs.warren.access.nodes;
  const inspectContainer = () => runDocker("inspect", "--format={{.Id}} {{.State.StartedAt}}", container);
  const originalContainer = await inspectContainer();

  stack.write("topology.yaml", buildTopology("quorum"));
  await killReleasedRebuild(stack);
  expect(JSON.stringify(await api("GET", "global-parameters"))).toContain("warren.journal.");
  await waitUntil(async () => {
    const stash = (await api("GET", "queues/shop")).find(({ name }) => name.endsWith(".stash"));
    expect(stash.messages).toBeGreaterThan(0);
  });

  installBuild(stack, CHECKOUT);
  const exported = JSON.parse(expectSuccess(await stack.warren("export", "--stack", stack.name)));
  expect(exported.rabbitmq_version).toBe(RELEASED_DEFAULT_VERSION);
  expectSuccess(await stack.up());
  expectSuccess(await stack.up("--expect-no-changes"));
  expect(JSON.parse(expectSuccess(await stack.warren("plan", "--json"))).changes).toEqual([]);

  expect(await inspectContainer()).toBe(originalContainer);
  const definitions = await api("GET", "definitions");
  expect(definitions.rabbitmq_version).toBe(RELEASED_DEFAULT_VERSION);
  expect(JSON.stringify(definitions)).not.toMatch(/warren\.(tmp|journal)/);
  expect((await api("GET", "queues/shop/rebuilt")).type).toBe("quorum");
  expect((await stack.outputs()).credentials).toEqual(outputs.credentials);
  await withChannel(outputs.connectionUris.billing.shop, async (channel) => {
    expect(await consumeAll(channel, "classic")).toEqual(BODIES);
    expect(await consumeAll(channel, "quorum")).toEqual(BODIES);
    // A kill that lands after the restore has begun may duplicate messages.
    expect([...new Set(await consumeAll(channel, "rebuilt"))]).toEqual(BODIES);
  });
  expectSuccess(await stack.destroy());
});

test("destroy reads the step inputs that the release stored", async () => {
  const { stack } = await deployReleasedStack();
  const listContainers = () => runDocker("ps", "--all", "--quiet", "--filter", `name=${stack.name}`);
  installBuild(stack, CHECKOUT);
  expect(expectFailure(await stack.destroy())).toMatch(/Refused: queue "classic".*3,000 messages/);
  expect(await listContainers()).not.toBe("");

  stack.env.WARREN_DISCARD = "all";
  expectSuccess(await stack.destroy());
  expect(await listContainers()).toBe("");
  expect(await runDocker("volume", "ls", "--quiet", "--filter", `name=${stack.name}`)).not.toBe("");
});
