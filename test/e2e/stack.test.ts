import { readFileSync } from "node:fs";
import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { createManagementApi, runDocker } from "../support/broker.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort } from "../support/wait.ts";

const readShippedTopology = (name) =>
  readFileSync(new URL(`../../config/topologies/${name}.yaml`, import.meta.url), "utf8");

const PHP = `
require 'PhpAmqpLib/autoload.php';
$url = parse_url(getenv('URL'));
$connection = new PhpAmqpLib\\Connection\\AMQPStreamConnection($url['host'], $url['port'], $url['user'], $url['pass']);
$channel = $connection->channel();
$channel->queue_declare('task.email', false, true, false, false);
$channel->basic_publish(new PhpAmqpLib\\Message\\AMQPMessage('hello', ['delivery_mode' => 2]), '', 'task.email');
$connection->close();`;

const PIKA = `
import os, pika
channel = pika.BlockingConnection(pika.URLParameters(os.environ["URL"])).channel()
channel.queue_declare("order_queue", durable=True, arguments={
    "x-max-length": 1000, "x-max-length-bytes": 52428800,
    "x-dead-letter-exchange": "dlx.exchange", "x-dead-letter-routing-key": "dead.letter"})
channel.confirm_delivery()
for n in range(1001):
    channel.basic_publish("orders", "order.created", str(n), pika.BasicProperties(delivery_mode=2))`;

// The tests run in order on one stack, as its owner would use it.
describe("the site and orders topologies under pulumi up", () => {
  let stack, config, outputs, api;
  const upOutputs = [];
  const runUp = async (...flags) => {
    const result = await stack.up(...flags);
    upOutputs.push(result.output);
    return result;
  };
  const connectAs = (user, vhost) =>
    createAmqpClient(
      amqp
        .connect(outputs.connectionUris[user][vhost])
        .then((connection) => connection.on("error", () => {})),
    );
  const countMessages = async (vhost, queue) => {
    const admin = await connectAs("admin", vhost);
    return admin.count(queue).finally(() => admin.connection.close());
  };
  const listResourceTypes = async () =>
    JSON.parse((await stack.pulumi("stack", "export")).stdout).deployment.resources.map(({ type }) => type);

  beforeAll(async () => {
    const ports = { amqp: await findFreePort(), management: await findFreePort() };
    config = { topology: ["site.yaml", "orders.yaml", "more.yaml"], broker: { nofile: 16384, ports } };
    const more = `vhosts: { shop: { queues: { "订单 a/b@c": { type: quorum, maxLength: 5 }, spare: { maxLength: 5 } }, policies: { audit: { pattern: ^audit, definition: { max-length: 5 } } } } }`;
    stack = await createStack({
      config,
      files: {
        "site.yaml": readShippedTopology("site"),
        "orders.yaml": readShippedTopology("orders"),
        "more.yaml": more,
      },
    });
  });
  afterAll(() => stack?.cleanup());

  test("an invalid config reports every error with its location, and creates nothing", async () => {
    stack.write(
      "bad.yaml",
      "vhosts:\n  shop:\n    queues:\n      a: { ttl: 86400 }\n      b: { maxLenght: 1 }\n",
    );
    await stack.setConfig({ ...config, topology: ["bad.yaml"], broker: { memory: "lots" } });
    const output = expectFailure(await runUp());
    for (const part of [
      /bad\.yaml:4.*86400 has no unit/,
      /bad\.yaml:5.*maxLenght/,
      /\.yaml:\d+.*broker\.memory/,
    ])
      expect(output).toMatch(part);
    expect(await listResourceTypes()).toEqual(["pulumi:pulumi:Stack"]);
    await stack.setConfig(config);
  });

  test("the first up creates everything, and the next is idle", async () => {
    expect(expectSuccess(await stack.preview())).toContain("topology:shop:order_queue");
    expectSuccess(await runUp());
    outputs = await stack.outputs();
    api = createManagementApi(outputs.managementUrl.replace("//", `//admin:${outputs.credentials.admin}@`));
    expect((await api("GET", "users")).map(({ name }) => name).sort()).toEqual([
      "admin",
      "billing",
      "site",
      "site-worker",
    ]);
    expectSuccess(await stack.preview("--expect-no-changes"));
    expectSuccess(await runUp("--refresh", "--expect-no-changes"));
    expect(await stack.warren("plan")).toMatchObject({ exitCode: 0, stdout: "No changes." });
  });

  test("PHP declares task.email with no arguments, and its limits apply by policy", async () => {
    skipUnlessAvailable("php-cli", "php-amqplib");
    await execa("php", ["-r", PHP], { env: { URL: outputs.connectionUris.site["/"] } });
    const worker = await connectAs("site-worker", "/");
    await worker.reaches("task.email", 1);
    worker.channel.reject(await worker.channel.get("task.email"), false);
    await (await connectAs("admin", "/")).reaches("dlx.email", 1);
    await expect(worker.channel.get("dlx.email")).rejects.toMatchObject({ code: 403 });
    const [policy] = (await api("GET", "policies/%2F")).filter(({ pattern }) =>
      new RegExp(pattern).test("task.email"),
    );
    expect(policy.definition).toMatchObject({ "max-length": 10_000, "message-ttl": 86_400_000 });
  });

  test("pika declares order_queue, and 1,001 messages leave 1,000 and one maxlen dead letter", async () => {
    skipUnlessAvailable("python3-pika");
    await execa("/usr/bin/python3", ["-c", PIKA], { env: { URL: outputs.connectionUris.billing.shop } });
    const admin = await connectAs("admin", "shop");
    await admin.reaches("dead_letter_queue", 1);
    expect(await admin.count("order_queue")).toBe(1000);
    const dead = await admin.channel.get("dead_letter_queue");
    expect([dead.content.toString(), dead.properties.headers["x-death"][0].reason]).toEqual(["0", "maxlen"]);
    await admin.connection.close();
  });

  test("preview shows drift and changes nothing, and up repairs it", async () => {
    await api("DELETE", "bindings/shop/e/orders/q/order_queue/order.%2523");
    await api("PUT", "policies/shop/audit", { pattern: "^audit", definition: { "max-length": 1 } });
    const drifted = await api("GET", "definitions");
    const preview = expectSuccess(await stack.preview());
    expect(preview).toContain('create binding "orders" -> "order_queue"');
    expect(preview).toContain("max-length: 1 -> 5");
    expect(await api("GET", "definitions")).toEqual(drifted);
    expectSuccess(await runUp());
    expect(await api("GET", "bindings/shop/e/orders/q/order_queue")).toHaveLength(1);
    expect((await api("GET", "policies/shop/audit")).definition).toEqual({ "max-length": 5 });
  });

  test("a queue with messages is not removed; an empty one is; passwords rotate", async () => {
    stack.write("less.yaml", "vhosts: { /: { queues: { task.email: { deadLetter: null } } } }");
    await stack.setConfig({ ...config, topology: [...config.topology, "less.yaml"] });
    expect(expectFailure(await stack.preview())).toMatch(/Refused: queue "dlx.email".*1 message/);
    expect(expectFailure(await runUp())).toMatch(/Refused: queue "dlx.email".*1 message/);
    expect(await countMessages("/", "dlx.email")).toBe(1);

    stack.write("less.yaml", "vhosts: { shop: { queues: { spare: null } } }");
    config = { ...config, topology: [...config.topology, "less.yaml"], rotate: { billing: 1 } };
    await stack.setConfig(config);
    await stack.setSecret("passwords.site", "chosen p@ss/word");
    const before = outputs;
    expectSuccess(await runUp());
    outputs = await stack.outputs();
    await expect(api("GET", "queues/shop/spare")).rejects.toMatchObject({ status: 404 });
    await expect(amqp.connect(before.connectionUris.billing.shop)).rejects.toThrow(/ACCESS.REFUSED/);
    await (await connectAs("billing", "shop")).connection.close();
    await (await connectAs("site", "/")).connection.close();
    expect(outputs.credentials).toMatchObject({
      site: "chosen p@ss/word",
      "site-worker": before.credentials["site-worker"],
    });
  });

  test("a password that was rotated away does not come back when its entry goes", async () => {
    await stack.setConfig({ ...config, rotate: {} });
    expect(expectFailure(await stack.preview())).toMatch(
      /Refused: user "billing".*password that was replaced/,
    );
  });

  test("dropping and restoring per-object resources changes only Pulumi's state", async () => {
    const readDefinitions = async () => {
      const { users, global_parameters, ...rest } = await api("GET", "definitions");
      return rest;
    };
    const before = await readDefinitions();
    await stack.setConfig({ ...config, perObjectResources: "never" });
    expect(expectSuccess(await runUp())).toContain("changes only Pulumi's state");
    expect((await listResourceTypes()).filter((type) => type.includes("rabbitmq"))).toEqual([]);
    await stack.setConfig(config);
    expectSuccess(await runUp());
    expect(await listResourceTypes()).toContain("rabbitmq:index/queue:Queue");
    expect(await readDefinitions()).toEqual(before);
    expect(await countMessages("shop", "order_queue")).toBe(1000);
  });

  test("a removed container comes back with its messages", async () => {
    const [{ container }] = outputs.warren.access.nodes;
    await runDocker("stop", container);
    await runDocker("rm", container);
    expectSuccess(await runUp());
    expect(await countMessages("shop", "order_queue")).toBe(1000);
    expectSuccess(await stack.preview("--expect-no-changes"));
  });

  test("no password is in output, state or docker inspect", async () => {
    const searchedTexts = [
      upOutputs.join("\n"),
      stack.stateText(),
      await runDocker("inspect", outputs.warren.access.nodes[0].container),
    ];
    for (const password of Object.values(outputs.credentials)) {
      expect(searchedTexts.map((text) => text.includes(password))).toEqual([false, false, false]);
    }
  });

  test("destroy is refused while queues hold messages, and leaves the volume when overridden", async () => {
    const types = await listResourceTypes();
    expect(expectFailure(await stack.destroy())).toMatch(
      /Refused: queue "order_queue".*1,000 messages.*WARREN_DISCARD=all/s,
    );
    expect(await listResourceTypes()).toEqual(types);
    stack.env.WARREN_DISCARD = "all";
    expectSuccess(await stack.destroy());
    expect(await runDocker("ps", "--all", "--quiet", "--filter", `name=${stack.name}`)).toBe("");
    expect(await runDocker("volume", "ls", "--quiet", "--filter", `name=${stack.name}`)).not.toBe("");
  });
});
