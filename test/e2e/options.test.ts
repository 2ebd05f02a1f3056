import { expect, onTestFinished, test } from "vitest";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";

const program = `
import * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import { Broker, Topology } from "pulumi-warren";

const parent = new pulumi.ComponentResource("own:index:Platform", "platform");
const options = { parent, protect: true, providers: [new docker.Provider("chosen", { host: process.env.DOCKER_HOST })] };
const broker = new Broker("broker", { ports: { amqp: 25603, management: 25604 } }, options);
new Topology("topology", { broker, vhosts: { shop: { queues: { jobs: { maxLength: 1, deadLetter: true } } } } }, options);`;

test("children inherit their component's parent, protection and Docker provider", async () => {
  const stack = await createStack({ program });
  onTestFinished(stack.cleanup);
  const preview = await stack.preview("--json");
  expectSuccess(preview);
  const resources = JSON.parse(preview.stdout).steps.map(({ newState }) => newState);
  const inherited = { urn: expect.stringContaining("::own:index:Platform$warren:"), protect: true };
  const ofType = (name) => resources.find(({ type }) => type.endsWith(`:${name}`));
  for (const name of ["Container", "Volume", "Network"])
    expect(ofType(name)).toMatchObject({ ...inherited, provider: expect.stringContaining("::chosen::") });
  for (const name of ["Command", "VHost", "Binding"]) expect(ofType(name)).toMatchObject(inherited);
});
