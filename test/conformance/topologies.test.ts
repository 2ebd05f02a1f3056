import { globSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { formatObjectLabel } from "../../topology/model/identity.ts";
import { fromBindingDefinition } from "../../topology/rabbitmq/definitions.ts";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, runWarren, startBroker } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { BROKER_VERSIONS } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const TOPOLOGY_FILES = Object.fromEntries(
  globSync(join(import.meta.dirname, "../../config/topologies/*.yaml")).map((file) => [
    basename(file),
    readFileSync(file, "utf8"),
  ]),
);

describe.each(BROKER_VERSIONS)("topologies on RabbitMQ %s", (version) => {
  let broker, stack;
  beforeAll(async () => {
    broker = await startBroker({ version });
    const { origin, username, password } = new URL(broker.managementUrl);
    stack = await createStack({
      config: {
        topology: Object.keys(TOPOLOGY_FILES),
        existingBroker: {
          managementUrl: origin,
          amqpUrl: `amqp://${new URL(broker.amqpUrl).host}`,
          username,
        },
        // The broker's default vhost exists already, with another default queue type on some versions.
        takeOver: ["/"],
      },
      files: TOPOLOGY_FILES,
    });
    await stack.setSecret("warren:existingBroker.password", password);
  });
  afterAll(() => Promise.all([stack?.cleanup(), broker?.stop()]));

  test("the shipped topologies converge, and a second `pulumi up` changes nothing", async () => {
    expectSuccess(await stack.up());
    expect((await broker.api("GET", "vhosts")).map(({ name }) => name).sort()).toEqual([
      "/",
      "checkout",
      "data",
      "events",
      "shop",
    ]);
    expectSuccess(await stack.up("--expect-no-changes"));
  });

  test("the imported topology describes every object, and only adopts them", async () => {
    const imported = expectSuccess(await runWarren(["import"], { env: broker.env }));
    const owner = createOwnerClient(broker);
    const { changes, refusals } = await owner.plan(parse(imported), { flags: ["--take-over"] });
    expect(refusals).toEqual([]);
    // Generated settings that no field expresses become explicit policies. A change in effect would be an `update`.
    const explicitPolicies = Object.entries(parse(imported).vhosts).flatMap(([vhost, { policies = {} }]) =>
      Object.keys(policies)
        .filter((name) => name.startsWith("imported."))
        .map((name) => `create policy "${name}" in "${vhost}"`),
    );
    const otherChanges = changes.filter(({ action }) => action !== "adopt");
    expect(otherChanges.map(({ action, object }) => `${action} ${object}`).sort()).toEqual(
      explicitPolicies.sort(),
    );

    const listAdopted = (kind) =>
      changes
        .filter((change) => change.kind === kind)
        .map(({ object }) => object)
        .sort();
    const formatLabels = (kind, objects) =>
      objects.map(({ name, vhost }) => `${kind} "${name}" in "${vhost}"`).sort();
    const exchanges = (await broker.api("GET", "exchanges?disable_stats=true")).filter(
      ({ name }) => name && !name.startsWith("amq."),
    );
    expect(exchanges.some(({ internal }) => internal)).toBe(true);
    expect(listAdopted("exchange")).toEqual(formatLabels("exchange", exchanges));
    expect(listAdopted("queue")).toEqual(
      formatLabels("queue", await broker.api("GET", "queues?disable_stats=true")),
    );
    const bindings = (await broker.api("GET", "bindings")).filter(({ source }) => source !== "");
    // The broker lists a presence binding and the binding with the text "undefined" identically.
    const bindingLabels = new Set(bindings.map(fromBindingDefinition).map(formatObjectLabel));
    expect(listAdopted("binding")).toEqual([...bindingLabels].sort());
  });

  test.each(["classic", "quorum"])(
    "a %s queue keeps its backlog through a lower limit and a removal attempt",
    async (type) => {
      const vhost = createUniqueName("vhost");
      const owner = createOwnerClient(broker);
      const buildTopology = (maxLength) => ({
        vhosts: { [vhost]: { queues: { jobs: { type, settings: "policy", maxLength } } } },
      });
      await owner.apply(buildTopology(undefined));
      const { publish, count, connection } = await createAmqpClient(broker.connect(vhost));
      await publish("", "jobs", 30);
      await owner.apply(buildTopology(10));
      await waitUntil(async () => (await publish("", "jobs")) === 0);
      expect((await owner.tryApply({})).output).toMatch(/Refused: queue "jobs".*3\d messages/);
      expect(await count("jobs")).toBeGreaterThanOrEqual(30);
      await connection.close();
    },
  );
});
