import { relative } from "node:path";
import { execa } from "execa";
import { brokerSchema } from "../../config/broker.ts";
import { parseInput } from "../../config/issues.ts";
import type { StackConfig } from "../../config/stack.ts";
import { UserError } from "../../util/errors.ts";
import { resolveStackVersion } from "../context.ts";
import { parsePullRequestNumber } from "../pull-request/number.ts";
import { assertPulumiVersion, runPulumi } from "../pulumi.ts";
import { openStack } from "../stack.ts";

const FIRST_PORT = 10_000;
const PORT_PAIRS = 2500;

const getSandboxName = (number: number) => `pr-${number}`;

/** Never copies the template stack's hosts, names, `dataFolder` or secrets: destroying a sandbox deletes its data. */
function buildSandboxBrokerConfig(
  { broker }: StackConfig,
  version: string | undefined,
  number: number,
  host?: string,
) {
  const { image, memory, nofile, maxMessageSize, plugins, pluginFiles } = broker ?? {};
  const amqp = FIRST_PORT + 2 * (number % PORT_PAIRS);
  const input = {
    ...{ image, memory, nofile, maxMessageSize, plugins, pluginFiles },
    version: version?.replace(/^\d+\.\d+$/, "$&.0"),
    hosts: host ? [{ url: host }] : [],
    ports: { amqp, management: amqp + 1 },
  };
  parseInput(brokerSchema, input, ["broker"]);
  return input;
}

async function stackExists(stack: string): Promise<boolean> {
  const stacks: { name: string }[] = JSON.parse(await runPulumi(["stack", "ls", "--json"]));
  return stacks.some(({ name }) => name.split("/").at(-1) === stack);
}

async function runStackOperation(command: string[], stack: string): Promise<void> {
  const args = [...command, "--yes", "--skip-preview", "--non-interactive", "--stack", stack];
  const { failed } = await execa("pulumi", args, { stdio: "inherit", reject: false });
  if (failed) throw new UserError(`pulumi ${command[0]} failed for stack ${stack}.`);
}

export async function runSandboxUp(
  text: string,
  { like, host }: { like: string; host?: string },
): Promise<void> {
  const number = parsePullRequestNumber(text);
  const stack = getSandboxName(number);
  const [template] = await Promise.all([openStack(like), assertPulumiVersion()]);
  const { root, config } = template;
  const settings = {
    sandbox: true,
    topology: config.topology.map((file) => relative(root, file)),
    broker: buildSandboxBrokerConfig(config, await resolveStackVersion(template), number, host),
  };
  if (!(await stackExists(stack))) await runPulumi(["stack", "init", "--no-select", stack]);
  const pairs = Object.entries(settings).map(
    ([key, value]) => `--plaintext=warren:${key}=${JSON.stringify(value)}`,
  );
  await runPulumi(["config", "set-all", ...pairs, "--stack", stack]);
  await runStackOperation(["up"], stack);
}

export async function runSandboxDown(text: string): Promise<void> {
  const stack = getSandboxName(parsePullRequestNumber(text));
  if (await stackExists(stack)) await runStackOperation(["destroy", "--remove"], stack);
  else console.log(`There is no stack ${stack}.`);
}
