import * as pulumi from "@pulumi/pulumi";
import { afterEach, expect, test, vi } from "vitest";
import { resolveProviderHost } from "../../components/docker-engine.ts";
import { Broker, Monitoring, Workers } from "../../components/index.ts";
import { loadTopology } from "../../config/load.ts";
import { readDockerContext } from "../../live/client/docker.ts";
import { mockEngine } from "../support/components.ts";
import { resolveOutput } from "../support/outputs.ts";

vi.mock("../../live/client/docker.ts", async (importOriginal) => ({
  ...(await importOriginal()),
  runDocker: async (_, args) => (args[0] === "container" ? "[]" : ""),
  readDockerContext: vi.fn(),
}));
afterEach(() => vi.unstubAllEnvs());

function mockContext(currentName, { DOCKER_CONTEXT, DOCKER_HOST, DOCKER_CONFIG } = {}) {
  vi.stubEnv("DOCKER_CONFIG", DOCKER_CONFIG);
  vi.stubEnv("DOCKER_CONTEXT", DOCKER_CONTEXT);
  vi.stubEnv("DOCKER_HOST", DOCKER_HOST);
  readDockerContext.mockImplementation((name = currentName) => ({ name, host: `unix:///${name}.sock` }));
}

/** Declares the components that run containers, and returns the settings of each Docker resource's provider. */
async function listProviderSettings(brokerArgs) {
  const registered = await mockEngine();
  const broker = new Broker("mq", { version: "4.3.6", ...brokerArgs });
  const topology = {
    config: loadTopology([], { vhosts: { shop: {} }, users: { mailer: { access: { shop: {} } } } }).config,
    connectionUris: pulumi.output({ mailer: { shop: "amqp://mailer:secret@mq/shop" } }),
    ready: broker.ready,
  };
  const workers = new Workers("workers", {
    broker,
    topology,
    workers: { mail: { image: "php:8", user: "mailer" } },
  });
  const monitoring = new Monitoring("monitoring", { broker, topology });
  await resolveOutput(
    [...workers.containers.mail, ...Object.values(monitoring.containers)].map(({ id }) => id),
  );
  const settings = registered
    .filter(({ type }) => type.startsWith("docker:"))
    .map(
      ({ provider }) => registered.find(({ type, name }) => provider?.includes(`${type}::${name}::`))?.inputs,
    )
    .map((inputs) => (inputs ? inputs.host : "default provider"));
  return [...new Set(settings)];
}

test.each([
  ["default", {}, "default provider"],
  ["default", { DOCKER_HOST: "unix:///other.sock" }, "default provider"],
  ["colima", {}, "unix:///colima.sock"],
  ["colima", { DOCKER_CONTEXT: "colima" }, "unix:///colima.sock"],
])("with the context %s and %j, every Docker resource uses %s", async (contextName, env, expected) => {
  mockContext(contextName, env);
  expect(await listProviderSettings({})).toEqual([expected]);
});

test("a remote host's resources use its provider under any current context", async () => {
  mockContext("colima");
  expect(await listProviderSettings({ hosts: [{ url: "ssh://mq" }] })).toEqual(["ssh://mq"]);
});

test.each([
  ["colima", { DOCKER_CONTEXT: "colima" }, { hosts: [{ url: "ssh://mq" }] }],
  ["default", { DOCKER_CONTEXT: "default" }, {}],
  ["default", { DOCKER_CONTEXT: "colima", DOCKER_HOST: "unix:///default.sock" }, {}],
  ["colima", { DOCKER_CONTEXT: "colima", DOCKER_CONFIG: "/elsewhere" }, {}],
])("with the context %s and %j, the broker %j is refused", async (contextName, env, args) => {
  mockContext(contextName, env);
  await mockEngine();
  expect(() => new Broker("mq", args)).toThrow("Unset DOCKER_CONTEXT");
});

test("the steps follow a provider that the user configured, unless DOCKER_CONTEXT would redirect it", () => {
  mockContext("default");
  expect(resolveProviderHost({})).toBeUndefined();
  expect(resolveProviderHost({ host: "ssh://mq" })).toBe("ssh://mq");
  expect(resolveProviderHost({ context: "colima" })).toBe("unix:///colima.sock");
  mockContext("colima");
  expect(resolveProviderHost({})).toBe("unix:///default.sock");
  mockContext("colima", { DOCKER_CONTEXT: "colima" });
  expect(resolveProviderHost({})).toBeUndefined();
  expect(() => resolveProviderHost({ host: "ssh://mq" })).toThrow("Unset DOCKER_CONTEXT");
});
