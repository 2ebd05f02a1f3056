import { execFile, spawnSync } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { UserError } from "../../util/errors.ts";
import type { BrokerContainer } from "./connection-config.ts";

/** Docker, or the command in a container, ran and failed. */
export class DockerError extends UserError {
  readonly stdout: string;
  readonly stderr: string;

  constructor(stdout: string, stderr: string) {
    super(`Docker said: ${(stderr || stdout).trim().slice(0, 2000)}`);
    this.stdout = stdout;
    this.stderr = stderr;
  }
}

export class DockerUnavailableError extends UserError {}

const NO_ENGINE =
  /cannot connect to the docker daemon|failed to connect to the docker|error during connect|permission denied while trying to connect/i;

function toDockerError(
  { code, stdout = "", stderr = "" }: Record<string, string>,
  dockerHost?: string,
): UserError {
  if (code === "ENOENT")
    return new DockerUnavailableError(
      "The docker command is not installed. Install Docker: https://docs.docker.com/get-docker/",
    );
  if (!NO_ENGINE.test(stderr)) return new DockerError(stdout, stderr);
  const fix = dockerHost?.startsWith("ssh:")
    ? `Check that \`ssh ${dockerHost} docker version\` works without a prompt.`
    : "Start Docker, and check that `docker version` works for this user.";
  return new DockerUnavailableError(`Cannot reach the Docker engine. ${fix} Docker said: ${stderr.trim()}`);
}

/** Runs the docker command against a node's engine. Secrets go in `input`, never in `args`. `all` adds standard error to the result. */
export async function runDocker(
  { dockerHost }: Pick<BrokerContainer, "dockerHost">,
  args: string[],
  input?: string,
  { all = false } = {},
): Promise<string> {
  const running = promisify(execFile)("docker", [...(dockerHost ? ["--host", dockerHost] : []), ...args], {
    maxBuffer: 2 ** 28,
  });
  running.child.stdin?.on("error", () => {}).end(input);
  const { stdout, stderr } = await running.catch((error) => {
    throw toDockerError(error, dockerHost);
  });
  return (all ? stdout + stderr : stdout).replace(/\n$/, "");
}

/** A tool loads its modules in little over half the time with a second scheduler, and none that sleeps at once. */
const CLI_SCHEDULER_FLAGS = "ERL_ZFLAGS=+S 2 +sbwt medium +sbwtdcpu short +sbwtdio short";

/** Arguments for `docker` that run a broker tool as the broker's user: as root it could leave a cookie that the broker cannot read. */
export const buildExecArguments = (node: BrokerContainer, command: string[]): string[] => [
  "exec",
  "-i",
  "-u",
  "rabbitmq",
  `--env=${CLI_SCHEDULER_FLAGS}`,
  node.container,
  ...command,
];

export const runRabbitmqctl = (node: BrokerContainer, args: string[], input?: string): Promise<string> =>
  runDocker(node, buildExecArguments(node, ["rabbitmqctl", "--quiet", ...args]), input);

/** A Docker context, as the docker command resolves it. */
export interface DockerContext {
  name: string;
  host: string;
  /** The directory of its TLS files, if it has any. */
  certPath?: string;
}

/**
 * Reads the context `name`, or the one that the docker command uses. It contacts no engine, and is synchronous
 * because it decides which providers a program declares. Returns undefined if Docker is not installed.
 */
export function readDockerContext(name?: string): DockerContext | undefined {
  const args = ["context", "inspect", ...(name ? ["--", name] : [])];
  const { error, status, stdout, stderr } = spawnSync("docker", args, { encoding: "utf8" });
  if (error) return undefined;
  if (status !== 0) throw new DockerError(stdout, stderr);
  const [{ Name, Endpoints, TLSMaterial, Storage }] = JSON.parse(stdout);
  const certPath = TLSMaterial?.docker ? join(Storage.TLSPath, "docker") : undefined;
  return { name: Name, host: Endpoints.docker.Host, certPath };
}
