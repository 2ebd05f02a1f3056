// The provider behaviour that Warren's design depends on. It must hold for whichever plugins run:
// the released ones, the lab's emulators, or the upstream binary in LAB_RABBITMQ_PROVIDER.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startBroker } from "../support/broker.ts";
import { createStack } from "../support/stack.ts";

async function createTestStack(options) {
  const stack = await createStack(options);
  onTestFinished(stack.cleanup);
  return stack;
}

/** Returns the previewed operation of each resource that would change, keyed by resource name. */
async function previewOperations(stack, ...flags) {
  const { exitCode, stdout, output } = await stack.preview("--json", ...flags);
  expect(exitCode, output).toBe(0);
  const steps = JSON.parse(stdout).steps.filter(({ op }) => !["same", "refresh"].includes(op));
  return Object.fromEntries(steps.map(({ urn, op }) => [urn.split("::").at(-1), op]));
}

const topologyProgram = `
  import * as pulumi from "@pulumi/pulumi";
  import * as rabbitmq from "@pulumi/rabbitmq";

  const edited = new pulumi.Config().getBoolean("edited");
  const { origin, username, password } = new URL(process.env.WARREN_URL);
  const provider = new rabbitmq.Provider("broker", { endpoint: origin, username, password: pulumi.secret(password) });
  const vhost = new rabbitmq.VHost("vhost", { name: "old" }, { provider, import: "old" }).name;
  const createResource = (type, name, args) => new rabbitmq[type](name, { vhost, ...args }, { provider });
  const createQueue = (name, settings) => createResource("Queue", name, { name, settings: { durable: true, ...settings } });
  const createPolicy = (type, name, definition) =>
    createResource(type, name, { name, policy: { pattern: "^orders$", priority: 1, applyTo: "queues", definition } });

  const user = new rabbitmq.User("user", { name: "app", password: "never-in-state", tags: [] }, { provider }).name;
  createResource("Permissions", "access", { user, permissions: { configure: "", write: edited ? "b" : "a", read: "" } });
  createResource("TopicPermissions", "topics", {
    user,
    permissions: ["amq.topic", edited ? "amq.fanout" : "amq.direct"].map((exchange) => ({ exchange, write: ".*", read: "" })),
  });
  const source = createResource("Exchange", "events", { name: "events", settings: { type: "topic", durable: true } }).name;
  createResource("Exchange", "retyped", { name: "retyped", settings: { type: edited ? "fanout" : "direct" } });
  const argumentsJson = JSON.stringify({ "x-queue-type": "classic", "x-max-length": edited ? 20 : 10 });
  const destination = createQueue("orders", { argumentsJson }).name;
  createQueue("untyped");
  createResource("Binding", "binding", { source, destination, destinationType: "queue", routingKey: "a/b.#,%" });
  createPolicy("Policy", "limit", { "max-length": edited ? "6" : "5" });
  createPolicy("OperatorPolicy", "cap", { "message-ttl": "600000" });
  if (edited) {
    createQueue("a@b");
    createPolicy("Policy", "numeric", { "dead-letter-routing-key": "404" });
    createResource("Binding", "slashed", { source, destination: createQueue("a/b").name, destinationType: "queue" });
    new rabbitmq.VHost("described", { name: "described" }, { provider });
  }`;

test("the RabbitMQ provider has the defects that Warren works around", async () => {
  const broker = await startBroker();
  onTestFinished(broker.stop);
  const getJson = (path) => broker.api("GET", path);
  const peekMessages = () =>
    broker.api("POST", "queues/old/orders/get", { count: 9, ackmode: "ack_requeue_true", encoding: "auto" });
  for (const name of ["old", "described"]) await broker.api("PUT", `vhosts/${name}`, { description: "ours" });
  const stack = await createTestStack({ program: topologyProgram, env: broker.env });

  const firstUpdate = await stack.up();
  expect(firstUpdate.exitCode, firstUpdate.output).toBe(0);
  expect((await getJson("vhosts/old")).description).toBe("ours");
  expect((await getJson("policies/old/limit")).definition).toEqual({ "max-length": 5 });
  expect((await getJson("operator-policies/old/cap")).definition).toEqual({ "message-ttl": 600000 });
  const message = { routing_key: "a/b.#,%", payload: "kept?", payload_encoding: "string", properties: {} };
  await broker.api("POST", "exchanges/old/events/publish", message);
  expect(await peekMessages()).toHaveLength(1);

  // The broker adds x-queue-type, so a queue declared without it always shows a diff.
  await broker.api("DELETE", "operator-policies/old/cap");
  expect(await previewOperations(stack, "--refresh")).toMatchObject({ untyped: "replace", cap: "create" });
  expect(await previewOperations(stack)).toEqual({ untyped: "replace" });

  await stack.setConfig({ edited: true });
  const secondUpdate = await stack.up("--continue-on-error");
  expect(secondUpdate.exitCode).not.toBe(0);
  expect(secondUpdate.output).toContain("Unable to parse resource id: a@b@old");
  expect(secondUpdate.output).toContain("routing key");
  expect(secondUpdate.output).toContain("doesn't support update");
  expect(secondUpdate.output).toMatch(/slashed \*\*creating failed/);
  expect(await getJson("bindings/old/e/events/q/a%2Fb")).toHaveLength(1);
  expect((await getJson("queues/old/orders")).arguments["x-max-length"]).toBe(20);
  expect(await peekMessages()).toEqual([]);
  expect(await getJson("bindings/old/e/events/q/orders")).toHaveLength(1);
  expect((await getJson("vhosts/described")).description).toBe("");
  expect((await getJson("permissions/old/app")).write).toBe("b");
  expect((await getJson("topic-permissions/old/app")).map((rule) => rule.exchange).sort()).toEqual([
    "amq.fanout",
    "amq.topic",
  ]);
  expect(stack.stateText()).not.toContain("never-in-state");
  expect(stack.stateText()).not.toContain(new URL(broker.managementUrl).password);
});

const commandProgram = `
  import * as pulumi from "@pulumi/pulumi";
  import { local } from "@pulumi/command";

  const revision = new pulumi.Config().require("revision");
  const stash = new pulumi.Stash("kept", { input: pulumi.secret("hidden" + revision) }, { ignoreChanges: ["input"] });
  const buildLogCommand = (operation) => 'echo "' + operation + ' $REVISION $(cat) $PULUMI_COMMAND_STDOUT" >>$NAME.log; echo out$REVISION';
  const createCommand = (name, settings) =>
    new local.Command(name, {
      create: buildLogCommand("create"),
      delete: buildLogCommand("delete"),
      stdin: stash.output,
      environment: { NAME: name, REVISION: revision },
      ...settings,
    });
  export const stdout = createCommand("updated").stdout;
  createCommand("triggered", { triggers: [revision], addPreviousOutputInEnv: false });`;

test("a Command reruns on change, and a trigger creates before it deletes with the old inputs", async () => {
  const stack = await createTestStack({ program: commandProgram, config: { revision: "1" } });
  const readLog = (name) =>
    readFileSync(join(stack.dir, `${name}.log`), "utf8")
      .trim()
      .split(/ ?\n/);

  expect((await stack.up()).output).toContain('stdout: "out1"');
  await stack.setConfig({ revision: "2" });
  const secondUpdate = await stack.up();
  expect(secondUpdate.exitCode, secondUpdate.output).toBe(0);
  expect(secondUpdate.output).toContain("out2");

  expect(readLog("updated")).toEqual(["create 1 hidden1", "create 2 hidden1 out1"]);
  expect(readLog("triggered")).toEqual(["create 1 hidden1", "create 2 hidden1", "delete 1 hidden1"]);
  expect(stack.stateText()).not.toContain("hidden1");
});
