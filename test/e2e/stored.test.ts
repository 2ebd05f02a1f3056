// What release 0.1.0 stored must open in every later one.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";

const readFixture = (name) => readFileSync(new URL(`../fixtures/${name}`, import.meta.url), "utf8");

test("a stack's state keeps every resource and password", async () => {
  const config = {
    topology: "topology.yaml",
    broker: { nofile: 16384, ports: { amqp: 25601, management: 25602 } },
  };
  const stack = await createStack({ config, files: { "topology.yaml": readFixture("topology.yaml") } });
  onTestFinished(stack.cleanup);
  // The lab's own plugins wrote the fixture. Other builds cannot read their state delta, and need none.
  const omitStateDelta = (key, value) =>
    process.env.LAB_PULUMI_PLUGINS && key === "__pulumi_raw_state_delta" ? undefined : value;
  const state = JSON.parse(readFixture("0.1.0/state.json").replaceAll("STACK", stack.name), omitStateDelta);
  const currentState = JSON.parse((await stack.pulumi("stack", "export")).stdout);
  state.deployment.secrets_providers = currentState.deployment.secrets_providers;
  stack.write("state.json", JSON.stringify(state));
  expectSuccess(await stack.pulumi("stack", "import", "--file", "state.json"));
  expect(Object.keys((await stack.outputs()).credentials).sort()).toEqual(["admin", "billing"]);

  // The stored container, network and volume are gone, and the last alone would be refused.
  stack.env.WARREN_DISCARD = "all";
  const preview = await stack.preview("--json");
  expectSuccess(preview);
  const isStateful = (urn) => /(Volume|Stash)::/.test(urn);
  const disruptiveSteps = JSON.parse(preview.stdout).steps.filter(
    ({ op, urn }) => op === "create" || op === "delete" || (op !== "same" && isStateful(urn)),
  );
  expect(disruptiveSteps.map(({ op, urn }) => `${op} ${urn}`)).toEqual([]);
});

test("an ownership record and the journal of a killed rebuild are recovered", async () => {
  const broker = await startBroker();
  onTestFinished(broker.stop);
  const definitions = JSON.parse(readFixture("0.1.0/killed-rebuild.json"));
  const limits = definitions.parameters.splice(0);
  await broker.api("POST", "definitions", definitions);
  const app = await createAmqpClient(broker.connect("shop"));
  await app.publish("orders", "order.held", 7);
  await app.connection.close();
  await broker.api("POST", "definitions", { parameters: limits });

  const [stack, topology] = [createOwnerClient(broker, "fixture"), parse(readFixture("topology.yaml"))];
  expect((await stack.plan(topology)).unfinished).toEqual([expect.stringContaining('queue "jobs"')]);
  await stack.apply(topology);
  expect(await (await createAmqpClient(broker.connect("shop"))).count("jobs")).toBe(7);
  expect(JSON.stringify(await broker.api("GET", "definitions"))).not.toMatch(/warren\.(tmp|journal)/);

  await stack.apply({ retired: { shop: "discard" } });
  expect((await broker.api("GET", "users")).map(({ name }) => name)).toEqual(["admin"]);
});
