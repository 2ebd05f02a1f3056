import * as pulumi from "@pulumi/pulumi";
import { expect, test, vi } from "vitest";
import { Broker } from "../../components/broker.ts";
import { resolveOutput } from "../support/outputs.ts";

vi.mock("../../live/client/docker.ts", async (original) => ({
  ...(await original()),
  runDocker: async (_, args) => (args[0] === "container" ? "[]" : ""),
  readDockerContext: () => ({ name: "default" }),
}));

/** Declares a broker, and returns each child's inputs and options by `TYPE NAME`. */
async function declareBroker(args, options = {}) {
  await pulumi.runtime.setMocks(
    {
      newResource: ({ name, inputs }) => ({ id: name, state: { ...inputs, output: inputs.input } }),
      call: () => ({}),
    },
    "shop",
    "prod",
  );
  const children = new Map();
  const recordChild = ({ type, name, props, opts }) =>
    void children.set(`${type.split(":").at(-1)} ${name}`, { props, opts });
  const broker = new Broker("mq", args, { ...options, transformations: [recordChild] });
  await resolveOutput(broker.ready.id);
  return { broker, children };
}

test("the children's names, which state depends on, stay as they are", async () => {
  const { broker, children } = await declareBroker({});
  expect([...children.keys()]).toEqual([
    "Broker mq",
    "Stash mq-admin",
    "Stash mq-cookie",
    "Command mq-before",
    "Network mq",
    "Stash mq-origin",
    "Volume mq",
    "Container mq",
    "Command mq-ready",
  ]);
  expect(await resolveOutput(broker.containers[0].name)).toBe("shop-prod-mq");
  expect(broker.internal).toEqual([{ amqp: "rabbit:5672", prometheus: "rabbit:15692" }]);
});

test.each([
  [false, true],
  [true, false],
])("with sandbox %s, the volume is retained: %s", async (sandbox, retained) => {
  expect((await declareBroker({ sandbox })).children.get("Volume mq").opts.retainOnDelete).toBe(retained);
});

test("the -origin resource has its stored fields", async () => {
  const { children } = await declareBroker({ hosts: [{ url: "ssh://mq" }] });
  expect(await resolveOutput(children.get("Stash mq-origin").props.input)).toEqual({
    dockerHost: "ssh://mq",
    hostname: "rabbit",
    data: "shop-prod-mq-data",
    run: expect.stringMatching(/^[\da-f-]{36}$/),
  });
});

test("a sandbox's data is deleted with the `before` step, which nothing can replace", async () => {
  const { children } = await declareBroker({ sandbox: true });
  expect(await resolveOutput(children.get("Volume mq").opts.deletedWith.urn)).toBe(
    "urn:pulumi:prod::shop::warren:index:Broker$command:local:Command::mq-before",
  );
  const { props, opts } = children.get("Command mq-before");
  expect(props.delete).toBe('import("pulumi-warren/step").then((step) => step.run("discard"))');
  expect(opts.replaceOnChanges).toEqual(["triggers[*]"]);
  expect([props.triggers, opts.replacementTrigger, opts.replaceWith].filter(Boolean)).toEqual([]);
});

test("only a sandbox's `ready` step checks the stack's file before anything is deleted", async () => {
  const getReadyInputs = async (sandbox) =>
    (await declareBroker({ sandbox })).children.get("Command mq-ready").props;
  const { delete: script, stdin } = await getReadyInputs(true);
  expect(script).toContain('step.run("guard")');
  expect(JSON.parse(await resolveOutput(stdin)).owner).toBe("shop.prod");
  expect((await getReadyInputs(false)).delete).toBeUndefined();
});

test("access and the uploaded files are secret, and the URLs are not", async () => {
  const { broker, children } = await declareBroker({ adminPassword: "given" });
  const outputs = [
    broker.access,
    broker.adminPassword,
    children.get("Container mq").props.uploads,
    broker.amqpUrl,
  ];
  expect(children.get("Command mq-ready").opts.additionalSecretOutputs).toEqual(["stdout", "stderr"]);
  expect(await Promise.all(outputs.map(pulumi.isSecret))).toEqual([true, true, true, false]);
  expect(await resolveOutput(broker.access)).toMatchObject({
    username: "admin",
    password: "given",
    amqpUrl: "amqp://127.0.0.1:5672",
  });
});

test("hosts may be outputs, and each node waits its turn on its own host", async () => {
  const hosts = [1, 2, 3].map((n) => ({
    url: pulumi.output(`ssh://host${n}`),
    address: pulumi.output(`10.0.0.${n}`),
  }));
  const { broker, children } = await declareBroker({ nodes: 3, hosts, allowPlaintext: true });
  const { opts } = children.get("Container mq-3");
  expect(await resolveOutput(opts.provider.urn)).toMatch(/docker::mq-3$/);
  expect(await resolveOutput(children.get("docker mq-3").props.host)).toBe("ssh://host3");
  expect(await resolveOutput([opts.dependsOn].flat()[0].urn)).toMatch(/mq-3-turn$/);
  expect(children.get("Command mq-3-turn").opts.dependsOn).toContain(broker.containers[1]);
  expect(await resolveOutput(broker.access)).toMatchObject({
    ssh: "ssh://host1",
    standbys: [{ ssh: "ssh://host2" }, { ssh: "ssh://host3" }],
  });
});

test("every error is reported at once", () => {
  expect(() => new Broker("mq", { listen: "0.0.0.0", memoryWatermark: "3GiB" })).toThrow(
    /watermark-above-memory.*plaintext/s,
  );
});
