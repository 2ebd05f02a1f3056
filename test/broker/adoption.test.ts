import { rmSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { toCanonicalJson } from "../../util/hash.ts";
import { createAmqpClient } from "../support/apply.ts";
import { createManagementApi, createUniqueName, runWarren, startBroker } from "../support/broker.ts";
import { buildLegacyDefinitions, createScratchDirectory } from "../support/definitions.ts";
import { expectSuccess } from "../support/outcome.ts";

const { dir, write } = createScratchDirectory();
let broker;
beforeAll(async () => {
  broker = await startBroker();
});
afterAll(async () => {
  await broker?.stop();
  rmSync(dir, { recursive: true });
});

const runCommand = async (...args) => expectSuccess(await runWarren(args, { env: broker.env }));

/** The broker's own export of one vhost and its namesake user, in a stable order. */
async function readVhostDefinitions(name) {
  // Recent versions omit internal exchanges from definitions.
  const exchanges = await broker.api(
    "GET",
    "exchanges?columns=vhost,name,type,durable,auto_delete,internal,arguments",
  );
  const sections = Object.entries({ ...(await broker.api("GET", "definitions")), exchanges }).filter(
    ([, part]) => Array.isArray(part),
  );
  const selectEntries = (entries) =>
    entries.filter((entry) => (entry.vhost ?? entry.name) === name).map((entry) => toCanonicalJson(entry));
  return Object.fromEntries(sections.map(([section, entries]) => [section, selectEntries(entries).sort()]));
}

async function createLegacyVhost() {
  const name = createUniqueName("legacy");
  await broker.api("POST", "definitions", buildLegacyDefinitions(name));
  await broker.api("PUT", `permissions/${name}/admin`, { configure: ".*", write: ".*", read: ".*" });
  return name;
}

const logIn = (user) =>
  createManagementApi(broker.managementUrl.replace(/\/\/.*@/, `//${user}:hunter2@`))("GET", "whoami");

test("applying an imported broker only adopts it", async () => {
  const name = await createLegacyVhost();
  const app = await createAmqpClient(broker.connect(name));
  await app.publish("events", "order.paid", 5);
  const before = await readVhostDefinitions(name);

  const topology = write("live.yaml", await runCommand("import", "--vhost", name));
  const { changes, refusals } = JSON.parse(await runCommand("apply", topology, "--owner", name, "--json"));
  expect({ actions: [...new Set(changes.map(({ action }) => action))], refusals }).toEqual({
    actions: ["adopt"],
    refusals: [],
  });
  expect(await readVhostDefinitions(name)).toEqual(before);
  expect(await app.count("orders")).toBe(5);
  expect(await logIn(name)).toMatchObject({ name });
  expect(await runCommand("plan", topology, "--owner", name)).toContain("No changes.");
});

test("an imported topology produces the same broker by export as by apply, passwords included", async () => {
  const name = await createLegacyVhost();
  const original = await readVhostDefinitions(name);
  const secrets = ["--secrets", join(dir, "secrets.json")];
  const topology = write("file.yaml", await runCommand("import", "--vhost", name, ...secrets));
  const restoreMethods = [
    async () =>
      broker.api("POST", "definitions", JSON.parse(await runCommand("export", topology, ...secrets))),
    () => runCommand("apply", topology, "--owner", name, ...secrets),
  ];
  for (const restore of restoreMethods) {
    await broker.api("DELETE", `vhosts/${name}`);
    await broker.api("DELETE", `users/${name}`);
    await restore();
    expect(await readVhostDefinitions(name)).toEqual(original);
    expect(await logIn(name)).toMatchObject({ name });
  }
});

test.each([
  ["the management API", () => broker.api("GET", "definitions")],
  ["rabbitmqctl", () => broker.ctl("export_definitions", "-", "--silent")],
])(
  "a file from %s keeps the bindings of an internal exchange, and omits an exclusive queue's",
  async (_, exportDefinitions) => {
    const name = await createLegacyVhost();
    const { connection, channel } = await createAmqpClient(broker.connect(name));
    await channel.assertQueue("replies", { exclusive: true });
    await channel.bindQueue("replies", "events", "reply");
    const file = write("export.json", await exportDefinitions());
    const fromFile = JSON.parse(await runCommand("import", file, "--vhost", name, "--json"));
    const fromBroker = JSON.parse(await runCommand("import", "--vhost", name, "--json"));
    await connection.close();

    const expected = fromBroker.topology.vhosts[name];
    expect(expected.exchanges["by header"]).toMatchObject({
      type: "headers",
      internal: true,
      alternate: "dead",
    });
    expected.exchanges["by header"] = {
      type: "unknown",
      internal: true,
      bindings: [{ exchange: "events", key: "#" }],
    };
    expect(fromFile.topology.vhosts[name]).toEqual(expected);
    expect(JSON.stringify(fromFile.notes)).toMatch(
      /by header.*does not export internal exchanges.*replies.*exclusive queue/,
    );
  },
);

test("the broker accepts an export with generated objects, and Warren finds nothing to add", async () => {
  const files = ["site", "orders", "timeouts"].map((name) => `config/topologies/${name}.yaml`);
  const managed = write("managed.yaml", "vhosts: { /: { description: Default virtual host } }");
  await broker.api("POST", "definitions", JSON.parse(await runCommand("export", ...files, managed)));
  await broker.api("PUT", "permissions/%2F/admin", { configure: ".*", write: ".*", read: ".*" });
  const applied = JSON.parse(await runCommand("apply", ...files, managed, "--json"));
  expect(applied.changes.filter(({ action }) => action !== "adopt")).toEqual([]);

  // What Warren now manages imports as a topology that replaces those files.
  const imported = write("again.yaml", await runCommand("import"));
  const plan = JSON.parse(
    (await runWarren(["plan", imported, "--take-over", "--json"], { env: broker.env })).stdout,
  );
  expect(plan.refusals).toEqual([]);
  expect(plan.changes.filter(({ action, kind }) => action !== "adopt" && kind !== "policy")).toEqual([]);
});
