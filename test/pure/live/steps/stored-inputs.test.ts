// The expected values were computed with release 0.1.0. A different label restarts users' brokers.
import { createHash } from "node:crypto";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { brokerSchema } from "../../../../config/broker.ts";
import { buildNodeLayouts } from "../../../../deployment/nodes.ts";
import { runDocker } from "../../../../live/client/docker.ts";
import { buildConnectionConfig, planBroker } from "../../../../live/cluster/planning.ts";
import { discardSandbox } from "../../../../live/steps/discard.ts";
import { parseBrokerPlan, serializeBrokerPlan } from "../../../../live/steps/stored-inputs.ts";
import RELEASED_PLANS from "../../../fixtures/broker-plans.json" with { type: "json" };
import { RELEASED_BROKERS } from "../../../support/released-brokers.ts";

vi.mock("../../../../live/client/docker.ts", async (importOriginal) => ({
  ...(await importOriginal()),
  runDocker: vi.fn(async () => "net"),
}));

const RELEASED_INPUT = RELEASED_PLANS["single node"].input;

async function buildPlan(settings, container = { state: "stopped", labels: { instance: "instance" } }) {
  const config = brokerSchema.parse(settings);
  const nodes = buildNodeLayouts(config, "mq");
  const desired = {
    config,
    nodes,
    network: "mq",
    connectionConfig: buildConnectionConfig(nodes, "password"),
    cookie: "cookie",
    disposable: settings === RELEASED_BROKERS["single node"],
  };
  const { plan, specs } = await planBroker(
    desired,
    nodes.map(() => container),
  );
  return { plan: { ...plan, token: "token" }, specs };
}

describe.each(Object.entries(RELEASED_BROKERS))("%s", (name, settings) => {
  test("has the released labels", async () => {
    const { plan } = await buildPlan(settings);
    expect(plan.nodes.map(({ labels }) => labels)).toEqual(RELEASED_PLANS[name].labels);
  });

  test("has the released step input, which parses to the same plan", async () => {
    const { plan } = await buildPlan(settings);
    const text = JSON.stringify(serializeBrokerPlan(plan));
    expect(createHash("sha256").update(text).digest("hex")).toBe(RELEASED_PLANS[name].inputSha256);
    expect(parseBrokerPlan(JSON.parse(text))).toEqual(plan);
  });
});

test("an unchanged container keeps its command, and a replaced one gets the module preload if its version lacks one", async () => {
  const container = { state: "stopped", command: ["existing"], labels: RELEASED_INPUT.nodes[0].labels };
  const getCommand = async (settings) => (await buildPlan(settings, container)).specs[0].settings.command;
  expect(await getCommand({ version: "4.2.5" })).toEqual(["existing"]);
  expect((await getCommand({ version: "4.3.6" })).join(" ")).not.toContain("ensure_modules_loaded");
  expect((await getCommand({ version: "4.2.5", heartbeat: "20s" })).join(" ")).toContain(
    "ensure_modules_loaded",
  );
});

describe("destroy, with the released input,", () => {
  async function listRemovals(owner, input = RELEASED_INPUT) {
    const container = {
      Name: "/mq",
      State: {},
      Config: { Labels: { "warren.owner": owner } },
      Mounts: [],
      NetworkSettings: {},
    };
    const removals = [];
    await runDocker.withImplementation(
      async (_, args) =>
        args.includes("inspect") ? JSON.stringify([container]) : removals.push(args.join(" ")),
      () => discardSandbox(input, { log: () => {} }),
    );
    return removals;
  }
  const { owner } = RELEASED_INPUT.nodes[0].labels;

  test("removes a sandbox's container, volume and network", async () => {
    expect(await listRemovals(owner)).toEqual([
      "rm --force --volumes mq",
      "volume rm --force mq-data",
      "network rm mq",
    ]);
  });

  test("keeps the volume if the stack's file no longer says that it is a sandbox", async () => {
    using directory = mkdtempDisposableSync(join(tmpdir(), "warren-project-"));
    writeFileSync(join(directory.path, "Pulumi.yaml"), "name: shop");
    writeFileSync(join(directory.path, "Pulumi.dev.yaml"), "config: { warren:sandbox: false }");
    using _ = vi.spyOn(process, "cwd").mockReturnValue(directory.path);
    expect(await listRemovals(owner, { ...RELEASED_INPUT, disposableNetwork: "shop-dev-broker" })).toEqual([
      "stop mq",
      "rm --force --volumes mq",
      "network rm shop-dev-broker",
    ]);
  });

  test("removes nothing of another stack, or outside a sandbox", async () => {
    expect(await listRemovals("other")).toEqual([]);
    expect(await listRemovals(owner, { ...RELEASED_INPUT, disposableNetwork: undefined })).toEqual([]);
  });
});
