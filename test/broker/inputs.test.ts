// Ordinary input on a real broker: credentials, access presets, adoption, the lock and pending secrets.
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { runWarren, startBroker, startWarren } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";
import { createStack } from "../support/stack.ts";
import { declareStreamPublisher, STREAM_RESPONSE } from "../support/stream-protocol.ts";
import { writeScratchFile } from "../support/topology.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const PASSWORD = "pä:s/s?#%41@ 密";
let broker;
let mqttPort;
let streamPort;

beforeAll(async () => {
  [mqttPort, streamPort] = await Promise.all([findFreePort(), findFreePort()]);
  broker = await startBroker({
    plugins: ["rabbitmq_mqtt", "rabbitmq_stream", "rabbitmq_event_exchange"],
    ports: { 1883: mqttPort, 5552: streamPort },
    // Debian's Celery declares transient queues and sets a global prefetch count.
    config: ["transient_nonexcl_queues", "global_qos"]
      .map((feature) => `deprecated_features.permit.${feature} = true`)
      .join("\n"),
  });
});
afterAll(() => broker?.stop());

const withCredentials = (url, username) =>
  url.replace(/\/\/.*@/, () => `//${encodeURIComponent(username)}:${encodeURIComponent(PASSWORD)}@`);
const buildUri = (username, vhost) =>
  `${withCredentials(broker.amqpUrl, username)}/${encodeURIComponent(vhost)}`;

async function createAdministrator(username) {
  await broker.api("PUT", `users/${encodeURIComponent(username)}`, {
    password: PASSWORD,
    tags: "administrator",
  });
  return { WARREN_URL: withCredentials(broker.managementUrl, username), WARREN_AMQP_URL: broker.amqpUrl };
}

function applyAccess(vhost, vhostConfig, accessByUser) {
  const entries = Object.entries(accessByUser);
  const users = Object.fromEntries(entries.map(([user, access]) => [user, { access: { [vhost]: access } }]));
  const passwords = Object.fromEntries(entries.map(([user]) => [user, PASSWORD]));
  return createOwnerClient(broker).apply(
    { vhosts: { [vhost]: vhostConfig }, users },
    { secrets: { passwords } },
  );
}

async function connectAs(username, vhost) {
  const client = await createAmqpClient(amqp.connect(buildUri(username, vhost)));
  onTestFinished(() => client.connection.close().catch(() => {}));
  return client;
}

const runPython = (name, args, env = {}) =>
  execa(
    "/usr/bin/python3",
    ["-B", fileURLToPath(new URL(`../support/apps/${name}`, import.meta.url)), ...args],
    { env },
  );

test("non-ASCII and reserved characters work in the login user, its password and a vhost", async () => {
  const env = await createAdministrator("jö@corp/%41");
  const vhost = "ü/?#%41 &";
  const owner = createOwnerClient(broker);
  const buildTopology = (type) => ({ vhosts: { [vhost]: { queues: { q: { type } } } } });
  await owner.apply(buildTopology("classic"), { env });
  const client = await connectAs("jö@corp/%41", vhost);
  await client.publish("", "q", 3);
  await client.connection.close();
  await owner.apply(buildTopology("quorum"), { env });
  await (await connectAs("jö@corp/%41", vhost)).reaches("q", 3);
});

describe("access", () => {
  test("`publish` of a stream serves both protocols, and `publishStreams` only the stream's", async () => {
    await applyAccess(
      "streams",
      { queues: { log: { type: "stream" }, jobs: {} } },
      { both: { publish: ["log"] }, narrow: { publishStreams: ["log"] }, other: { publish: ["jobs"] } },
    );
    const declarePublisher = (username) =>
      declareStreamPublisher({
        port: streamPort,
        username,
        password: PASSWORD,
        vhost: "streams",
        stream: "log",
      });
    expect(await declarePublisher("both")).toBe(STREAM_RESPONSE.ok);
    expect(await declarePublisher("narrow")).toBe(STREAM_RESPONSE.ok);
    expect(await declarePublisher("other")).toBe(STREAM_RESPONSE.accessRefused);
    expect(await (await connectAs("both", "streams")).publish("", "log")).toBe(1);
    expect(await (await connectAs("narrow", "streams")).publish("", "jobs")).toBe(0);
  });

  test("the RPC presets carry a request and its reply, and a prefix covers only its names", async () => {
    await applyAccess(
      "rpc",
      { exchanges: { rpc: {} }, queues: { pricing: { bindings: [{ exchange: "rpc", key: "pricing" }] } } },
      {
        caller: { presets: ["rpc-client"], publish: ["rpc"], prefixes: ["app."] },
        server: { presets: ["rpc-server"], consume: ["pricing"] },
      },
    );
    const [caller, server] = [await connectAs("caller", "rpc"), await connectAs("server", "rpc")];
    await server.channel.consume(
      "pricing",
      ({ properties }) => server.channel.sendToQueue(properties.replyTo, Buffer.from("42")),
      { noAck: true },
    );
    const { queue } = await caller.channel.assertQueue("", { exclusive: true, durable: false });
    for (const replyTo of [queue, "amq.rabbitmq.reply-to"]) {
      const reply = Promise.withResolvers();
      await caller.channel.consume(replyTo, reply.resolve, { noAck: true });
      await caller.publish("rpc", "pricing", 1, { replyTo });
      expect(String((await reply.promise).content)).toBe("42");
    }
    await caller.channel.assertQueue("app.jobs");
    await expect(caller.channel.assertQueue("apple")).rejects.toThrow("ACCESS_REFUSED");
  });

  test("the Celery preset runs a task with events, a result and remote control", async () => {
    skipUnlessAvailable("python3-celery");
    await applyAccess(
      "tasks",
      {
        defaultQueueType: "classic",
        exchanges: { celery: {} },
        queues: { celery: { bindings: [{ exchange: "celery", key: "celery" }] }, private: {} },
      },
      { celery: { presets: ["celery"], publish: ["celery"], declare: ["celery"], consume: ["celery"] } },
    );
    const { stdout, stderr } = await runPython("celery_app.py", [], {
      AMQP_URL: buildUri("celery", "tasks"),
    });
    expect(stdout).toBe("5\n[{'worker@test': {'ok': 'pong'}}]");
    expect(stderr).not.toContain("ACCESS_REFUSED");
    await expect((await connectAs("celery", "tasks")).channel.get("private")).rejects.toThrow(
      "ACCESS_REFUSED",
    );
  });

  test("the MQTT presets deliver to a persistent session, which an import leaves out", async () => {
    skipUnlessAvailable("python3-paho-mqtt");
    await applyAccess(
      "iot",
      {},
      { display: { presets: ["mqtt-subscriber"] }, sensor: { presets: ["mqtt-publisher"] } },
    );
    const { stdout } = await runPython("mqtt_app.py", [mqttPort, "iot:display", "iot:sensor", PASSWORD]);
    expect(stdout).toBe("21 degrees");
    const imported = await runWarren(["import", "--vhost", "iot"], { env: broker.env });
    expect(parse(imported.stdout).vhosts.iot.queues).toBeUndefined();
    expect(imported.stderr).toMatch(/an MQTT client's session.*\n {2}queue "mqtt-subscription-sensorqos1"/);
  });
});

test("a queue that is bound to the event exchange receives events", async () => {
  const bindings = [{ exchange: "amq.rabbitmq.event", key: "user.created" }];
  const topology = { vhosts: { "/": { queues: { audit: { maxLength: 10, bindings } } } } };
  const owner = createOwnerClient(broker);
  expect((await owner.apply(topology)).stderr).not.toContain("warning");
  expect((await owner.plan(topology)).changes).toEqual([]);
  await createAdministrator("audited");
  await (await createAmqpClient(broker.connect())).reaches("audit", 1);
});

/** Creates a vhost whose queues dead-letter to each other on expiry, and returns its imported topology. */
async function importRetryLoop() {
  const vhost = await broker.vhost();
  for (const [name, next] of [
    ["jobs", "wait"],
    ["wait", "jobs"],
  ]) {
    const table = {
      "x-message-ttl": 30_000,
      "x-dead-letter-exchange": "",
      "x-dead-letter-routing-key": next,
    };
    await broker.api("PUT", `queues/${vhost}/${name}`, { durable: true, arguments: table });
  }
  const { stdout } = await runWarren(["import", "--vhost", vhost], { env: broker.env });
  return { vhost, topology: { vhosts: parse(stdout).vhosts } };
}

test("an error that the broker already has is a warning, until its object changes", async () => {
  const { vhost, topology } = await importRetryLoop();
  const owner = createOwnerClient(broker);
  expect((await owner.apply(topology)).stderr).toMatch(
    /warning: .*already has this error \(dead-letter-cycle\)/,
  );
  topology.vhosts[vhost].queues.jobs.ttl = "1m";
  expect(await owner.tryApply(topology)).toMatchObject({
    exitCode: 1,
    stdout: expect.stringContaining("error: "),
  });
});

test("runs of different administrators wait for the lock, name its holder, and then take turns", async () => {
  await broker.api("PUT", "vhosts/warren.tmp.lock", {});
  const holder = await createAmqpClient(broker.connect("warren.tmp.lock"));
  const table = { "x-queue-type": "classic", "warren-holder": "a test" };
  await holder.channel.assertQueue("lock", { exclusive: true, durable: false, arguments: table });
  await holder.channel.assertQueue("waiters", { arguments: { "x-queue-type": "classic" } });
  const runs = [];
  for (const name of ["first", "second", "third"]) {
    const env = { ...(await createAdministrator(name)), WARREN_LOCK_TIMEOUT: "2m" };
    runs.push(startWarren(["apply", writeScratchFile(`vhosts: { ${name}: {} }`), "--owner", name], { env }));
  }
  await waitUntil(async () => (await holder.channel.checkQueue("waiters")).consumerCount === 3, {
    timeout: 60_000,
  });
  await expect(broker.api("GET", "vhosts/first")).rejects.toMatchObject({ status: 404 });
  await holder.connection.close();
  const results = await Promise.all(runs);
  for (const { exitCode, all } of results) expect(exitCode, all).toBe(0);
  expect(results.map(({ stderr }) => stderr).join()).toContain("this broker (a test). Waiting up to 2m.");
  await expect(broker.api("GET", "vhosts/warren.tmp.lock")).rejects.toMatchObject({ status: 404 });
});

describe("a stack on an existing broker", () => {
  function getExistingBroker() {
    const { origin, username, password } = new URL(broker.managementUrl);
    return { managementUrl: origin, amqpUrl: broker.amqpUrl.replace(/\/\/.*@/, "//"), username, password };
  }

  test("may have several Topology components", async () => {
    const program = `
      import { Topology } from "pulumi-warren";
      for (const name of ["a", "b", "c"])
        new Topology(name, {
          broker: ${JSON.stringify(getExistingBroker())},
          vhosts: { shared: { queues: { [name]: { maxLength: 1 } } } },
        });`;
    const stack = await createStack({ program, env: { WARREN_LOCK_TIMEOUT: "2m" } });
    onTestFinished(stack.cleanup);
    expectSuccess(await stack.up());
    expect((await broker.api("GET", "queues/shared")).map(({ name }) => name).sort()).toEqual([
      "a",
      "b",
      "c",
    ]);
  });

  test("adopts an existing error, and previews pending secrets without their values", async () => {
    const { topology } = await importRetryLoop();
    const config = { topology: "teams", existingBroker: getExistingBroker(), perObjectResources: "never" };
    const stack = await createStack({
      config,
      files: {
        "teams/legacy.json": JSON.stringify(topology),
        "teams/users.yaml": "users: { billing: {}, mail: {} }",
      },
    });
    onTestFinished(stack.cleanup);
    const runPreview = () => stack.warren("preview", "--stack", stack.name, "--expect-no-changes");
    expectSuccess(await stack.up());
    expect(await runPreview()).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining(": no changes"),
    });

    await stack.setConfig({ ...config, rotate: { billing: 1 } });
    await stack.setSecret("warren:passwords.mail", "never-printed");
    const { exitCode, stdout, stderr } = await runPreview();
    expect(exitCode).toBe(1);
    expect(stdout).toContain(": 2 secret changes");
    expect(stdout).toContain(
      '- change the password of user `"billing"`\n- change the password of user `"mail"`',
    );
    expect(stdout + stderr).not.toMatch(/never.*printed/);
  });
});
