import amqp from "amqplib";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { runDocker } from "../support/broker.ts";
import { findFreePorts, inspectContainer } from "../support/broker-stack.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";

let stack;
let config;
let container;
let uri;
const connectClient = () =>
  createAmqpClient(amqp.connect(uri).then((connection) => connection.on("error", () => {})));
const configure = (broker, sandbox = true) =>
  stack.setConfig({ ...config, sandbox, broker: { ...config.broker, ...broker } });
const listVolumes = () => runDocker("volume", "ls", "--quiet", "--filter", `name=${stack.name}`);

function expectRefusal(result, message) {
  const output = expectFailure(result);
  expect(output).toContain(message);
  expect(output).not.toMatch(/error serializing property|\n\s+at .*:\d+:\d+/);
}

beforeAll(async () => {
  const [amqpPort, management] = await findFreePorts(2);
  const broker = { nofile: 16384, ports: { amqp: amqpPort, management } };
  config = { topology: ["topology.yaml"], sandbox: true, broker };
  const files = {
    "topology.yaml": "vhosts: { shop: { queues: { jobs: { type: classic, maxLength: 10 } } } }",
  };
  stack = await createStack({ config, files });
  container = `warren-${stack.name}-broker`;
  expectSuccess(await stack.up());
  const { credentials } = await stack.outputs();
  uri = `amqp://admin:${encodeURIComponent(credentials.admin)}@127.0.0.1:${amqpPort}/shop`;
});
afterAll(() => stack.cleanup());

test("a refused downgrade prints its message alone", async () => {
  await configure({ version: "4.2.5" });
  expectRefusal(await stack.preview(), "4.2.5");
});

test("a restart is refused while a queue exceeds its limit, and then keeps every message", async () => {
  const { channel, publish } = await connectClient();
  await channel.prefetch(10);
  await channel.consume("jobs", () => {});
  expect(await publish("", "jobs", 20)).toBe(20);
  await configure({ heartbeat: "30s" });
  expect(expectSuccess(await stack.preview())).toContain('refused unless consumers drain queue "jobs"');
  expectRefusal(await stack.up(), 'Refused: queue "jobs"');

  const { Id } = await inspectContainer(container);
  await channel.purgeQueue("jobs");
  expectSuccess(await stack.up());
  expect((await inspectContainer(container)).Id).not.toBe(Id);
  expect(await (await connectClient()).count("jobs")).toBe(10);
});

test("after an update that stopped the node and replaced no container, the next one checks the restart again", async () => {
  await configure({ heartbeat: "40s" });
  const target = await stack.up("--target", "**::broker-before");
  expect(expectSuccess(target)).toContain("starts again by itself");
  await expect(connectClient()).rejects.toThrow();
  const output = expectSuccess(await stack.up());
  expect(output).toContain("which an unfinished update stopped");
  expect(output).toContain(`Restarting ${container}`);
  expect(await (await connectClient()).count("jobs")).toBe(10);
});

test("destroy is refused once the stack's file says that it is no sandbox", async () => {
  await configure({ heartbeat: "40s" }, false);
  expectRefusal(await stack.destroy(), "does not set `sandbox: true`");
  expect(await (await connectClient()).count("jobs")).toBe(10);

  expectSuccess(await stack.up());
  expect(await (await connectClient()).count("jobs")).toBe(10);
  stack.env.WARREN_DISCARD = "all";
  expectSuccess(await stack.destroy());
  expect(await listVolumes()).toBe(`${container}-data`);
});
