import { IS_SERVING } from "../../deployment/container.ts";
import { LABEL_PREFIX, type Labels } from "../../deployment/labels.ts";
import { DATA_PATH } from "../../deployment/nodes.ts";
import { UserError } from "../../util/errors.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { DockerError, runDocker } from "../client/docker.ts";
import type { PlannedNode } from "./plan.ts";

/** A container as Docker reports it now. */
export interface Container {
  image: string;
  hostname: string;
  command: string[];
  /** A volume's name, or an absolute path. */
  data?: string;
  labels: Partial<Labels>;
  /** `restarting` is a node that keeps failing to boot. */
  state: "running" | "restarting" | "paused" | "stopped";
  restartCount: number;
  outOfMemory: boolean;
  startedAt: string;
  hostPorts: number[];
}

interface InspectedContainer {
  Name: string;
  RestartCount: number;
  State: { Status: string; StartedAt: string; OOMKilled: boolean };
  Config: { Image: string; Hostname: string; Cmd: string[]; Labels: Record<string, string> | null };
  Mounts: { Name?: string; Source: string; Destination: string }[];
  NetworkSettings: { Ports: Record<string, { HostPort: string }[] | null> | null };
}

function toContainer({
  State,
  Config,
  Mounts,
  RestartCount,
  NetworkSettings,
}: InspectedContainer): Container {
  const mount = Mounts.find(({ Destination }) => Destination === DATA_PATH);
  const labels = Object.entries(Config.Labels ?? {}).filter(([key]) => key.startsWith(LABEL_PREFIX));
  return {
    image: Config.Image,
    hostname: Config.Hostname,
    command: Config.Cmd,
    data: mount?.Name ?? mount?.Source,
    labels: Object.fromEntries(labels.map(([key, value]) => [key.slice(LABEL_PREFIX.length), value])),
    state:
      (["running", "restarting", "paused"] as const).find((state) => state === State.Status) ?? "stopped",
    restartCount: RestartCount,
    outOfMemory: State.OOMKilled,
    startedAt: State.StartedAt,
    hostPorts: Object.values(NetworkSettings.Ports ?? {}).flatMap((bound) =>
      (bound ?? []).map(({ HostPort }) => Number(HostPort)),
    ),
  };
}

async function inspectOnHost(dockerHost: string | undefined, names: string[]): Promise<InspectedContainer[]> {
  const listing = await runDocker({ dockerHost }, ["container", "inspect", ...names]).catch((error) => {
    if (error instanceof DockerError && /no such container/i.test(error.stderr)) return error.stdout;
    throw error;
  });
  return JSON.parse(listing);
}

/** Each node's container, if it exists, with one call to each engine. */
export function inspectContainers(nodes: BrokerContainer[]): Promise<(Container | undefined)[]> {
  const listings = new Map<string | undefined, Promise<InspectedContainer[]>>();
  for (const host of new Set(nodes.map(({ dockerHost }) => dockerHost))) {
    const names = nodes.filter(({ dockerHost }) => dockerHost === host).map(({ container }) => container);
    listings.set(host, inspectOnHost(host, names));
  }
  return Promise.all(
    nodes.map(async ({ dockerHost, container }) => {
      const found = (await listings.get(dockerHost))?.find(({ Name }) => Name === `/${container}`);
      return found && toContainer(found);
    }),
  );
}

export const isOutdated = (node: PlannedNode, container: Container) =>
  container.labels.spec !== node.labels.spec;

export const isCommandSuccessful = (command: Promise<unknown>): Promise<boolean> =>
  command.then(
    () => true,
    (error) => {
      if (error instanceof DockerError) return false;
      throw error;
    },
  );

export const isServing = (node: BrokerContainer) =>
  isCommandSuccessful(runDocker(node, ["exec", node.container, ...IS_SERVING]));

export async function startContainer(node: BrokerContainer, { state }: Container): Promise<void> {
  await runDocker(node, [state === "paused" ? "unpause" : "start", node.container]).catch((error) => {
    throw new UserError(`Cannot start ${node.container}. ${error.message}`);
  });
}
