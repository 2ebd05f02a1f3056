import { chmodSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import amqp from "amqplib";
import { build } from "esbuild";
import { execa } from "execa";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createUniqueName, runDocker } from "../support/broker.ts";
import { inspectContainer } from "../support/broker-stack.ts";
import { buildAlertmanagerImage, buildNodeImage, buildPrometheusImage } from "../support/images.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const TOKEN = createUniqueName("token");
const WEBHOOK = `require("http").createServer((request, response) => {
  console.log(request.url);
  request.on("data", (text) => console.log(String(text))).on("end", () => response.end());
}).listen(8080)`;

let stack, config, publisher, receipts, outputs;
const getContainerName = (name) => `warren-${stack.name}-${name}`;
const listReplicas = () => ["workers-cleaner-1", "workers-cleaner-2"].map(getContainerName);

async function runUpdate(changes = {}, ...flags) {
  config = { ...config, ...changes };
  if (Object.keys(changes).length > 0) await stack.setConfig(config);
  return expectSuccess(await stack.up(...flags));
}

beforeAll(async () => {
  const [image, prometheus, alertmanager] = [
    await buildNodeImage(),
    await buildPrometheusImage(),
    await buildAlertmanagerImage(),
  ];
  stack = await createStack({
    files: { "pipeline.yaml": readFileSync("config/topologies/pipeline.yaml", "utf8") },
  });
  const app = join(stack.dir, "app");
  receipts = join(stack.dir, "receipts");
  mkdirSync(receipts);
  chmodSync(receipts, 0o777);
  await build({
    entryPoints: ["examples/typescript/pipeline.ts"],
    outfile: join(app, "pipeline.mjs"),
    bundle: true,
    platform: "node",
    format: "esm",
    banner: {
      js: 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);',
    },
  });
  config = {
    sandbox: true,
    topology: "pipeline.yaml",
    perObjectResources: "never",
    broker: { nofile: 16384, ports: { amqp: await findFreePort(), management: await findFreePort() } },
    workers: {
      cleaner: {
        image,
        command: ["node", "/app/pipeline.mjs", "work"],
        user: "cleaner",
        replicas: 2,
        memory: "256MiB",
        env: { STATE_DIR: "/receipts" },
        volumes: [`${app}:/app:ro`, `${receipts}:/receipts`],
      },
    },
    monitoring: {
      interval: "2s",
      grafana: false,
      images: { prometheus, alertmanager },
      ports: { prometheus: await findFreePort(), alertmanager: await findFreePort() },
      receivers: [{ name: "hook", webhook_configs: [{ send_resolved: false }] }],
    },
  };
  await stack.setConfig(config);
  await stack.setSecret("monitoring.receivers[0].webhook_configs[0].url", `http://hook:8080/${TOKEN}`);
  await stack.setSecret("workers.cleaner.secrets.api-key", TOKEN);
  const output = await runUpdate();
  outputs = await stack.outputs();
  expect(output).not.toContain(TOKEN);
  await runDocker(
    ...[
      "run",
      "--detach",
      "--name",
      getContainerName("hook"),
      "--network",
      getContainerName("broker"),
      "--network-alias",
      "hook",
    ],
    ...[image, "node", "--eval", WEBHOOK],
  );
  const connection = await amqp.connect(outputs.connectionUris.collector.data);
  publisher = await connection.on("error", () => {}).createConfirmChannel();
});

afterAll(() => stack?.cleanup());

test("workers always restart and rotate their logs, and no secret shows in state or in docker inspect", async () => {
  for (const replica of listReplicas()) {
    await waitUntil(async () => expect(await runDocker("logs", replica)).toBe("consuming data.clean"));
    expect((await inspectContainer(replica)).HostConfig).toMatchObject({
      RestartPolicy: { Name: "always" },
      LogConfig: { Config: { "max-size": "10000000", "max-file": "5" } },
      Memory: 256 * 2 ** 20,
    });
    expect(await runDocker("exec", replica, "cat", "/run/secrets/api-key")).toBe(TOKEN);
  }
  const visible =
    stack.stateText() +
    (await runDocker("inspect", ...listReplicas(), getContainerName("monitoring-alertmanager")));
  for (const secret of [TOKEN, outputs.credentials.cleaner]) expect(visible).not.toContain(secret);
});

test("Prometheus and Alertmanager listen on loopback only, and an incident reaches the secret webhook", async () => {
  publisher.publish("audit", "", Buffer.from("{}"));
  for (const [tool, url] of Object.entries(outputs.monitoringUrls)) {
    await waitUntil(async () => expect((await fetch(`${url}/-/ready`)).status).toBe(200));
    expect(await runDocker("port", getContainerName(`monitoring-${tool}`))).toMatch(
      /^\d+\/tcp -> 127\.0\.0\.1:\d+$/,
    );
  }
  expect(Object.keys(outputs.monitoringUrls).sort()).toEqual(["alertmanager", "prometheus"]);
  await waitUntil(
    async () =>
      expect(await runDocker("logs", getContainerName("hook"))).toMatch(
        new RegExp(`/${TOKEN}\\n.*RabbitMQNoConsumer.*audit\\.`),
      ),
    { timeout: 150_000, interval: 1000 },
  );
});

test("a rotation under traffic replaces the workers one at a time, loses nothing, and touches nothing else", async () => {
  const readOtherIds = () =>
    runDocker(
      "inspect",
      "--format={{.Id}}",
      ...["broker", "monitoring-prometheus", "monitoring-alertmanager"].map(getContainerName),
    );
  const [othersBefore, since] = [await readOtherIds(), String(Date.now() / 1000)];
  let sent = 0;
  const traffic = setInterval(() => {
    publisher.publish("data.pipeline", "log.x", Buffer.from('{"line":"x"}'), {
      messageId: String(sent++),
      persistent: true,
    });
  }, 50);
  await runUpdate({ rotate: { cleaner: "again" } }).finally(() => clearInterval(traffic));
  await publisher.waitForConfirms();
  await waitUntil(() => expect(readdirSync(receipts)).toHaveLength(sent));

  const events = await runDocker(
    ...["events", "--since", since, "--until", String(Date.now() / 1000)],
    ...listReplicas().map((name) => `--filter=container=${name}`),
    ...[
      "--filter=event=die",
      "--filter=event=start",
      '--format={{.Action}}{{index .Actor.Attributes "exitCode"}}',
    ],
  );
  expect(events.split("\n")).toEqual(["die0", "start", "die0", "start"]);
  expect(await readOtherIds()).toBe(othersBefore);
  await expect(amqp.connect(outputs.connectionUris.cleaner.data)).rejects.toThrow("ACCESS_REFUSED");
  for (const replica of listReplicas()) {
    await waitUntil(async () => expect(await runDocker("logs", replica)).toMatch(/^consuming data.clean/));
  }
});

test("an error in a receiver fails the update, names the field, and leaves Alertmanager running", async () => {
  const readState = () =>
    runDocker("inspect", "--format={{.Id}} {{.State.Status}}", getContainerName("monitoring-alertmanager"));
  const before = await readState();
  await stack.pulumi("config", "set", "--path", "monitoring.receivers[0].webhook_confgs", "x");
  const { exitCode, output } = await stack.up();
  expect(exitCode).not.toBe(0);
  expect(output).toContain("field webhook_confgs not found");
  expect(output + stack.stateText()).not.toContain(TOKEN);
  expect(await readState()).toBe(before);
});

test("writeTo leaves files instead of the containers", async () => {
  // The secrets belong to what this test removes.
  for (const key of ["monitoring", "workers"]) await stack.pulumi("config", "rm", key);
  const monitoring = JSON.stringify({ writeTo: "monitoring", targets: ["mq.internal:15692"] });
  await stack.pulumi("config", "set", "monitoring", monitoring);
  await runUpdate();
  const directory = join(stack.dir, "monitoring");
  expect(readdirSync(directory)).toEqual(["dashboard.json", "prometheus.yml", "rules.yml"]);
  await execa({ cwd: directory })`promtool check config --lint-fatal prometheus.yml`;
  const left = await runDocker("ps", "--all", "--format={{.Names}}", "--filter", `name=${stack.name}`);
  expect(left.split("\n").sort()).toEqual(["broker", "hook"].map(getContainerName));
});
