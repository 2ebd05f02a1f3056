import { describe, expect, test, vi } from "vitest";
import { inspectBroker } from "../../components/broker/planning.ts";
import { Broker } from "../../components/broker.ts";
import { checkTopologyForAnyVersion } from "../../components/topology/check.ts";
import { brokerSchema } from "../../config/broker.ts";
import { loadTopology } from "../../config/load.ts";
import { buildNodeLayouts } from "../../deployment/nodes.ts";
import { formatUpgradeNotice } from "../../deployment/upgrade.ts";
import { DockerError, DockerUnavailableError, runDocker } from "../../live/client/docker.ts";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { mockEngine } from "../support/components.ts";
import { resolveOutput } from "../support/outputs.ts";

vi.mock("../../live/client/docker.ts", async (importOriginal) => ({
  ...(await importOriginal()),
  runDocker: vi.fn(),
  readDockerContext: () => ({ name: "default" }),
}));

/** `containers` has each stopped container's version, by name. `data` is what the data reader prints. */
function mockDocker({ containers = {}, data, imageVersion, isUnreachable = false }) {
  const inspected = Object.entries(containers).map(([name, version]) => ({
    Name: `/${name}`,
    State: { Status: "exited" },
    Config: { Labels: { "warren.version": version } },
    Mounts: [],
    NetworkSettings: {},
  }));
  runDocker.mockImplementation(async (_, args) => {
    if (isUnreachable) throw new DockerUnavailableError("Cannot reach the Docker engine.");
    if (args[0] === "container") return JSON.stringify(inspected);
    if (args[0] === "volume" && !data) throw new DockerError("", "no such volume");
    if (args[0] === "run") return args.at(-1) === "version" ? imageVersion : data;
    return "id";
  });
}

/** Release 0.1.0 stored the cookie as a string. */
const RELEASED_STATE = { "mq-cookie": "cookie" };
const CURRENT_STATE = { "mq-cookie": { cookie: "cookie", initialVersion: "4.3.1" } };

test.each([
  ["a new stack", DEFAULT_VERSION, {}, {}, {}],
  ["a new stack without Docker", DEFAULT_VERSION, {}, {}, { isUnreachable: true }],
  ["a stated version", "4.3.6", { version: "4.3.6" }, RELEASED_STATE, { containers: { mq: "4.2.5" } }],
  ["a stopped container", "3.13.7", {}, RELEASED_STATE, { containers: { mq: "3.13.7" } }],
  ["a cluster that grows", "4.1.3", { nodes: 3 }, CURRENT_STATE, { containers: { mq: "4.1.3" } }],
  ["a half-upgraded cluster", "4.2.10", { nodes: 3 }, {}, { containers: { mq: "4.2.10", "mq-2": "4.2.5" } }],
  ["a kept volume", "4.2.5", {}, {}, { data: "4.2.5\nrabbit@rabbit" }],
  ["released state alone", "4.2.5", {}, RELEASED_STATE, {}],
  ["released state without Docker", "4.2.5", {}, RELEASED_STATE, { isUnreachable: true }],
  ["current state without Docker", "4.3.1", {}, CURRENT_STATE, { isUnreachable: true }],
  ["a custom image", "4.1.3", { image: "mq:1" }, {}, { imageVersion: "4.1.3" }],
])("%s runs %s", async (_, expected, args, state, dockerState) => {
  await mockEngine(state);
  mockDocker(dockerState);
  const broker = new Broker("mq", { name: "mq", ...args });
  const checkedVersions = [];
  broker.addVersionCheck(({ version }) => checkedVersions.push(version));
  const input = JSON.parse(await resolveOutput(broker.ready.stdin));
  expect(input.nodes.map(({ labels }) => labels.version)).toEqual(Array(args.nodes ?? 1).fill(expected));
  expect(input.image).toBe(args.image ?? `rabbitmq:${expected}-management`);
  expect(input.isVersionAssumed).toBe(dockerState.isUnreachable);
  expect([await resolveOutput(broker.version), broker.target.version, ...checkedVersions]).toEqual(
    Array(3).fill(expected),
  );
});

test("data from elsewhere is refused until the stack names its version", async () => {
  mockDocker({ data: "\nrabbit@rabbit" });
  const config = brokerSchema.parse({});
  const layout = { config, nodes: buildNodeLayouts(config, "mq") };
  await expect(inspectBroker(layout, { initialVersion: DEFAULT_VERSION })).rejects.toThrow(
    "Set broker.version",
  );
});

test("the notice names the next upgrade that RabbitMQ allows", () => {
  expect(formatUpgradeNotice("4.2.5")).toContain(`set broker.version to ${DEFAULT_VERSION}.`);
  expect(formatUpgradeNotice("3.13.7")).toContain("set broker.version to the latest 4.2 first.");
  expect(formatUpgradeNotice(DEFAULT_VERSION)).toBeUndefined();
});

describe("before the version is known, a topology", () => {
  const runPrecheck = (queue) => () =>
    checkTopologyForAnyVersion(loadTopology([], { vhosts: { shop: { queues: { jobs: queue } } } }), {
      version: DEFAULT_VERSION,
    });

  test("that an older version accepts passes", () => {
    expect(runPrecheck({ type: "classic", durable: false })).not.toThrow();
  });

  test("that no version accepts is refused", () => {
    expect(runPrecheck({ bindings: [{ exchange: "absent", key: "a" }] })).toThrow("absent");
  });
});
