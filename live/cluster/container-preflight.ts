// Detects the errors that would fail a new container, while the old one still runs.

import { formatHostAndPort } from "../../deployment/nodes.ts";
import { UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { DockerError, runDocker } from "../client/docker.ts";
import type { NodeAssessment } from "./assess.ts";
import { hasImage } from "./data.ts";
import type { BrokerPlan } from "./plan.ts";

export async function pullImage(
  dockerHost: string | undefined,
  image: string,
  { log }: Pick<ExecutionContext, "log">,
): Promise<void> {
  if (await hasImage({ dockerHost }, image)) return;
  log(`Pulling ${image}`);
  await runDocker({ dockerHost }, ["pull", "--quiet", image]).catch((error) => {
    if (!(error instanceof DockerError)) throw error;
    throw new UserError(
      `The image ${image} is not on the Docker host and cannot be pulled. Check broker.version and broker.image, or load the image there. ${error.message}`,
    );
  });
}

export function formatContainerError({ stderr, message }: DockerError, nofile: number): string {
  const port =
    /:(\d+)(?:\/tcp)?(?: failed: port is already allocated|: (?:bind: )?address already in use)/.exec(
      stderr,
    )?.[1];
  if (port)
    return `Port ${port} is taken on the Docker host. Stop what uses it, or choose another under broker.ports.`;
  if (/rlimit/i.test(stderr)) {
    return `The Docker host does not allow ${nofile} open files. Lower broker.nofile, or raise the hard limit of the Docker daemon.`;
  }
  if (/cannot assign requested address/.test(stderr)) {
    return `The Docker host does not have the address in broker.listen or broker.hosts. ${message}`;
  }
  return message;
}

/** Runs a temporary container with the new one's limits and ports, and checks the image's version. */
export async function runContainerPreflight(
  { image, version, nofile }: BrokerPlan,
  { node, container }: NodeAssessment,
  ownPorts: number[],
) {
  const ports = node.ports
    .filter(({ external }) => !ownPorts.includes(external))
    .map(({ ip, external, internal }) => `--publish=${formatHostAndPort(ip, external)}:${internal}`);
  const flags = [
    "--rm",
    `--ulimit=nofile=${nofile}:${nofile}`,
    ...(ports.length > 0 ? ports : ["--network=none"]),
  ];
  const isOfficialImage = image === `rabbitmq:${version}-management`;
  const isVersionKnown =
    isOfficialImage || (container?.image === image && container.labels.version === version);
  const command = isVersionKnown
    ? ["--entrypoint=true", image]
    : ["--entrypoint=rabbitmqctl", image, "version"];
  const imageVersion = await runDocker(node, ["run", ...flags, ...command]).catch((error) => {
    throw error instanceof DockerError ? new UserError(formatContainerError(error, nofile)) : error;
  });
  if (!isVersionKnown) assertImageVersion(image, imageVersion, version);
}

export function assertImageVersion(image: string, imageVersion: string, brokerVersion: string): void {
  if (imageVersion === brokerVersion) return;
  throw new UserError(
    `The image ${image} holds RabbitMQ ${imageVersion}, but the broker's version is ${brokerVersion}. Set broker.version to ${imageVersion}, or use another image.`,
  );
}
