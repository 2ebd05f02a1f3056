import { expect, onTestFinished, test } from "vitest";
import { runDocker } from "../support/broker.ts";
import { findFreePorts, inspectContainer } from "../support/broker-stack.ts";
import { createDockerContexts } from "../support/docker-contexts.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";

const TOPOLOGY = "{ vhosts: { shop: {} }, users: { packer: { access: { shop: {} } } } }";

test("the provider and the steps follow the current Docker context, and switching to it replaces no container", async () => {
  const [amqp, management] = await findFreePorts(2);
  const stack = await createStack({ files: { "shop.yaml": TOPOLOGY } });
  onTestFinished(stack.cleanup);
  const { configDirectory, host } = await createDockerContexts(stack.dir);
  const image = `rabbitmq:${DEFAULT_BROKER_VERSION}-management`;

  async function runUpdate(env, replicas) {
    Object.assign(
      stack.env,
      { DOCKER_CONFIG: configDirectory, DOCKER_CONTEXT: undefined, DOCKER_HOST: undefined },
      env,
    );
    await stack.setConfig({
      sandbox: true,
      topology: "shop.yaml",
      perObjectResources: "never",
      broker: { nofile: 16384, ports: { amqp, management } },
      workers: { packer: { image, command: ["sleep", "600"], user: "packer", stopTimeout: "1s", replicas } },
    });
    expectSuccess(await stack.up());
    const workerIds = await runDocker("ps", "--quiet", `--filter=name=${stack.name}-workers`);
    expect(workerIds.split("\n")).toHaveLength(replicas);
    const containers = ["broker", "workers-packer-1"].map((name) =>
      inspectContainer(`warren-${stack.name}-${name}`),
    );
    return (await Promise.all(containers)).map(({ Id, State }) => [Id, State.StartedAt]);
  }

  // The first and last updates use the default provider. Each added replica makes the provider reach the engine.
  const original = await runUpdate({ DOCKER_HOST: host }, 1);
  expect(await runUpdate({}, 2)).toEqual(original);
  for (const DOCKER_CONTEXT of ["default", "absent"]) {
    Object.assign(stack.env, { DOCKER_HOST: host, DOCKER_CONTEXT });
    expect(expectFailure(await stack.up())).toContain("Unset DOCKER_CONTEXT");
  }
  expect(await runUpdate({ DOCKER_HOST: host }, 3)).toEqual(original);
});
