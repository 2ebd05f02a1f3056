import { randomInt } from "node:crypto";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createManagementApi, runDocker } from "../support/broker.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";

test("a pull request's sandbox shares no data with its source stack, and leaves nothing behind", async () => {
  const sourceStack = await createStack({
    config: { topology: ["topology.yaml"], broker: { nofile: 4096, dataFolder: "/nonexistent/model" } },
    files: { "topology.yaml": "vhosts: { shop: { queues: { orders: { maxLength: 5 } } } }" },
  });
  const pullRequestNumber = String(randomInt(1e8, 1e9));
  const stackName = `pr-${pullRequestNumber}`;
  const listDockerIds = (...kind) => runDocker(...kind, "--quiet", "--filter", `name=${stackName}`);
  onTestFinished(async () => {
    await sourceStack.warren("sandbox", "down", pullRequestNumber);
    await sourceStack.cleanup();
  });

  const offlinePreview = await sourceStack.warren("preview", "--stack", sourceStack.name);
  expect(offlinePreview).toMatchObject({
    exitCode: 0,
    stdout: expect.stringContaining("The broker was not read"),
  });

  expectSuccess(await sourceStack.warren("sandbox", "up", pullRequestNumber, "--like", sourceStack.name));
  const { managementUrl, credentials } = JSON.parse(
    (await sourceStack.pulumi("stack", "output", "--json", "--show-secrets", "--stack", stackName)).stdout,
  );
  const api = createManagementApi(
    managementUrl.replace("//", `//admin:${encodeURIComponent(credentials.admin)}@`),
  );
  const message = { routing_key: "orders", payload: "x", payload_encoding: "string", properties: {} };
  expect(await api("POST", "exchanges/shop/amq.default/publish", message)).toEqual({ routed: true });
  expect(await runDocker("inspect", await listDockerIds("ps"))).not.toContain("/nonexistent/model");

  // The job that closes a pull request starts from a fresh checkout.
  rmSync(join(sourceStack.dir, `Pulumi.${stackName}.yaml`));
  expectSuccess(await sourceStack.warren("sandbox", "down", pullRequestNumber));
  expect([await listDockerIds("ps", "--all"), await listDockerIds("volume", "ls")]).toEqual(["", ""]);
  expect(existsSync(join(sourceStack.dir, `Pulumi.${stackName}.yaml`))).toBe(false);
  expect(await sourceStack.warren("sandbox", "down", pullRequestNumber)).toMatchObject({
    exitCode: 0,
    stdout: `There is no stack ${stackName}.`,
  });
});
