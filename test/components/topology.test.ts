import * as pulumi from "@pulumi/pulumi";
import { beforeAll, expect, test } from "vitest";
import { Topology } from "../../components/index.ts";
import { resolveOutput } from "../support/outputs.ts";
import { findFreePort } from "../support/wait.ts";

const registered = [];
let broker;

beforeAll(async () => {
  const newResource = ({ type, name, inputs }) => {
    registered.push({ type, name, inputs });
    return {
      id: name,
      state: type === "pulumi:index:Stash" ? { output: inputs.input } : { ...inputs, stdout: "[]" },
    };
  };
  await pulumi.runtime.setMocks({ newResource, call: ({ inputs }) => inputs }, "warren", "test");
  // Nothing listens there, as before a broker's first boot.
  const port = await findFreePort();
  broker = {
    managementUrl: `http://127.0.0.1:${port}`,
    amqpUrl: `amqp://127.0.0.1:${port}`,
    username: "root",
    password: pulumi.secret("root's"),
  };
});

async function deployTopology(name, args, options = {}) {
  const topology = new Topology(name, { broker, ...args }, options);
  await resolveOutput(topology.ready.urn);
  const resources = await resolveOutput(topology.resources);
  return {
    topology,
    resources,
    urns: (await Promise.all(resources.map(({ urn }) => resolveOutput(urn)))).sort(),
  };
}

const shop = {
  vhosts: {
    shop: {
      unroutable: "drop",
      exchanges: {
        orders: { type: "topic" },
        hidden: { internal: true, bindings: [{ exchange: "orders", key: "x" }] },
      },
      queues: {
        "a:b": { maxLength: 5, bindings: [{ exchange: "orders", key: "order.#" }] },
        "a@b": { maxLength: 5 },
      },
      policies: {
        ttl: { pattern: "^a", applyTo: "queues", definition: { "message-ttl": 60_000 } },
        textual: {
          pattern: "^z",
          definition: { "dead-letter-exchange": "orders", "dead-letter-routing-key": "404" },
        },
      },
      operatorPolicies: { cap: { pattern: "^a", definition: { "max-length": 9 } } },
    },
  },
  users: { billing: { access: { shop: { consume: ["a:b"], topics: { orders: { read: ".*" } } } } } },
};

// Users' stacks hold these names: a change here needs an alias.
test("resource names and types are stable, and what the provider would alter has no resource", async () => {
  const { urns } = await deployTopology("topology", shop);
  const prefix = "urn:pulumi:test::warren::";
  expect(urns.map((urn) => urn.replace(prefix, ""))).toMatchInlineSnapshot(`
    [
      "warren:index:Exchange$rabbitmq:index/binding:Binding::topology:shop:orders:exchange:hidden:x",
      "warren:index:Exchange$rabbitmq:index/exchange:Exchange::topology:shop:orders",
      "warren:index:Queue$rabbitmq:index/binding:Binding::topology:shop:orders:queue:a%3ab:order.#",
      "warren:index:Queue$rabbitmq:index/queue:Queue::topology:shop:a%3ab",
      "warren:index:User$rabbitmq:index/permissions:Permissions::topology:shop:billing",
      "warren:index:User$rabbitmq:index/topicPermissions:TopicPermissions::topology:shop:billing",
      "warren:index:User$rabbitmq:index/user:User::topology:billing",
      "warren:index:Vhost$rabbitmq:index/operatorPolicy:OperatorPolicy::topology:shop:cap",
      "warren:index:Vhost$rabbitmq:index/policy:Policy::topology:shop:ttl",
      "warren:index:Vhost$rabbitmq:index/vHost:VHost::topology:shop",
    ]
  `);
  expect(
    registered
      .filter(({ type }) => !type.startsWith("rabbitmq:"))
      .map(({ type, name }) => `${type} ${name}`)
      .sort(),
  ).toMatchInlineSnapshot(`
    [
      "command:local:Command topology-finish",
      "command:local:Command topology-prepare",
      "pulumi:index:Stash topology-passwords",
      "pulumi:providers:rabbitmq topology",
      "warren:index:Exchange topology:shop:hidden",
      "warren:index:Exchange topology:shop:orders",
      "warren:index:Queue topology:shop:a%3ab",
      "warren:index:Topology topology",
      "warren:index:User topology:billing",
      "warren:index:Vhost topology:shop",
    ]
  `);
});

test("every provider resource is retained, and all honour protect", async () => {
  const seen = [];
  const transformations = [({ type, opts }) => void seen.push({ type, retained: opts.retainOnDelete })];
  const { resources, topology } = await deployTopology("protected", shop, { protect: true, transformations });
  const ofProvider = seen.filter(({ type }) => type.startsWith("rabbitmq:"));
  expect(ofProvider).toHaveLength(resources.length);
  expect(ofProvider.filter(({ retained }) => !retained)).toEqual([]);
  expect([topology.ready, ...resources].filter((resource) => !resource.__protect)).toEqual([]);
});

test("the provider ignores the vhost settings that Warren manages", async () => {
  const ignored = {};
  const transformations = [({ type, opts }) => void Object.assign(ignored, { [type]: opts.ignoreChanges })];
  await deployTopology("ignoring", shop, { transformations });
  expect(ignored["rabbitmq:index/vHost:VHost"]).toEqual([
    "description",
    "tracing",
    "maxConnections",
    "maxQueues",
    "defaultQueueType",
  ]);
});

test("the `warren` output has its stored fields", async () => {
  const { topology } = await deployTopology("output", { users: { a: {} }, passwords: { a: "chosen" } });
  expect(await resolveOutput(topology.commandLine)).toEqual({
    access: {
      managementUrl: broker.managementUrl,
      amqpUrl: broker.amqpUrl,
      username: "root",
      password: "root's",
      nodes: [],
    },
    passwords: { a: "chosen" },
    passwordHashes: {},
    uris: {},
    generatedPasswords: { a: expect.stringMatching(/^[\da-f]{32}$/) },
  });
});

test("a large topology has no per-object resources unless it asks for them", async () => {
  const queues = Object.fromEntries(Array.from({ length: 101 }, (_, n) => [`q${n}`, { maxLength: 1 }]));
  expect((await deployTopology("large", { vhosts: { v: { queues } } })).resources).toHaveLength(0);
  expect(
    (await deployTopology("forced", { vhosts: { v: { queues } }, perObjectResources: "always" })).resources,
  ).toHaveLength(102);
});

test("passwords are secret, differ by user, and may be outputs", async () => {
  const { topology } = await deployTopology("users", {
    users: { a: {}, b: {}, c: {} },
    passwords: { c: pulumi.output("chosen") },
  });
  const { a, b, c } = await resolveOutput(topology.passwords);
  expect([a.length, a === b, c]).toEqual([32, false, "chosen"]);
  for (const output of [
    topology.passwords,
    topology.connectionUris,
    topology.commandLine,
    topology.ready.stdin,
  ]) {
    expect(await pulumi.isSecret(output)).toBe(true);
  }
});

test("an error is thrown before any resource is created", () => {
  expect(() => new Topology("wrong", { broker, vhosts: { v: { queues: { q: { ttl: 5 } } } } })).toThrow(
    /vhosts\.v\.queues\.q\.ttl.*no unit/,
  );
});
