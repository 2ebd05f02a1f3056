import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import amqp from "amqplib";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { createAmqpClient } from "../support/apply.ts";
import { createManagementApi, runDocker, runWarren } from "../support/broker.ts";
import { buildLegacyDefinitions } from "../support/definitions.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const IMAGE = `rabbitmq:${DEFAULT_VERSION}-management`;

test("a Compose broker is adopted with its data directory, and its next change is previewed", async () => {
  const stack = await createStack();
  const dataFolder = join(stack.dir, "data");
  mkdirSync(dataFolder);
  onTestFinished(async () => {
    // The broker's files belong to its own user, so only a container is sure to be able to delete them.
    const containers = await runDocker("ps", "--all", "--quiet", "--filter", `name=${stack.name}`);
    if (containers) await runDocker("rm", "--force", ...containers.split("\n"));
    await runDocker(
      "run",
      "--rm",
      "--volume",
      `${dataFolder}:/data`,
      IMAGE,
      "find",
      "/data",
      "-mindepth",
      "1",
      "-delete",
    );
    await stack.cleanup();
  });
  const ports = { amqp: await findFreePort(), management: await findFreePort() };
  const composeContainer = `${stack.name}-compose`;
  await runDocker(
    ...[
      "run",
      "--detach",
      "--name",
      composeContainer,
      "--hostname",
      "old-mq",
      "--volume",
      `${dataFolder}:/var/lib/rabbitmq`,
    ],
    ...[
      "--publish",
      `127.0.0.1:${ports.amqp}:5672`,
      "--publish",
      `127.0.0.1:${ports.management}:15672`,
      IMAGE,
    ],
  );
  const WARREN_URL = `http://guest:guest@127.0.0.1:${ports.management}`;
  const definitions = buildLegacyDefinitions("shop");
  definitions.permissions[0].configure = ".*";
  await waitUntil(() => createManagementApi(WARREN_URL)("POST", "definitions", definitions), {
    timeout: 240_000,
    interval: 400,
  });
  const connectAsShop = () =>
    waitUntil(() => createAmqpClient(amqp.connect(`amqp://shop:hunter2@127.0.0.1:${ports.amqp}/shop`)));
  const before = await connectAsShop();
  expect(await before.publish("events", "order.paid", 7)).toBe(7);
  await before.connection.close();

  const secrets = join(stack.dir, "secrets.json");
  const topology = expectSuccess(await runWarren(["import", "--secrets", secrets], { env: { WARREN_URL } }));
  await runDocker("stop", "--time", "60", composeContainer);
  const broker = { version: DEFAULT_VERSION, hostname: "old-mq", dataFolder, ports, nofile: 4096 };
  stack.write("topology.yaml", topology);
  await stack.setConfig({ topology: ["topology.yaml"], broker });
  await stack.pulumi("config", "set", "--secret", "--path", "warren:uris.earlier", "amqp://kept");
  stack.write(
    "secrets.json",
    JSON.stringify({ ...JSON.parse(readFileSync(secrets, "utf8")), uris: { "link-uri": "amqp://new" } }),
  );
  expectSuccess(await stack.warren("secrets", secrets, "--stack", stack.name));
  expectSuccess(await stack.up());

  const after = await connectAsShop();
  expect(await after.count("orders")).toBe(7);
  await after.connection.close();
  const configFile = `Pulumi.${stack.name}.yaml`;
  const config = readFileSync(join(stack.dir, configFile), "utf8");
  expect(config).toMatch(/warren:passwordHashes:\s+secure:/);
  expect(config + stack.stateText()).not.toContain(definitions.users[0].password_hash);
  expect((await stack.outputs()).warren.uris).toEqual({ earlier: "amqp://kept", "link-uri": "amqp://new" });
  const runPreview = (...flags) => stack.warren("preview", "--stack", stack.name, ...flags);
  expect(expectSuccess(await runPreview("--expect-no-changes"))).toContain(`: no changes`);

  stack.write("topology.yaml", topology.replace("maxLength: 1000", "maxLength: 2000"));
  stack.write(configFile, config.replace("nofile: 4096", "nofile: 8192"));
  const state = stack.stateText();
  const changed = await runPreview("--expect-no-changes", "--save", "previews");
  expect(changed.exitCode).toBe(1);
  expect(changed.stdout).toMatch(/: 1 rebuild, 1 restart[\s\S]*queue `"orders"` in `"shop"`: 7 messages/);
  expect(existsSync(join(stack.dir, "previews", `${stack.name}.json`))).toBe(true);
  expect(stack.stateText()).toBe(state);
  const queue = await createManagementApi(WARREN_URL.replace("guest:guest", "shop:hunter2"))(
    "GET",
    "queues/shop/orders",
  );
  expect(queue.arguments["x-max-length"]).toBe(1000);
});
