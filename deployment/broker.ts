import type { BrokerConfig } from "../config/broker.ts";
import type { Target } from "../topology/model/objects.ts";
import { DEFAULT_VERSION } from "../topology/rabbitmq/versions.ts";

/** A broker's settings, with the version that it runs even if the stack names none. */
export type VersionedBrokerConfig = BrokerConfig & { version: string };

export const getImageName = ({ image, version }: Pick<VersionedBrokerConfig, "image" | "version">) =>
  image ?? `rabbitmq:${version}-management`;

/** The name of the first node's container and of the network. */
export const getDockerName = (
  { name }: Pick<BrokerConfig, "name">,
  project: string,
  stack: string,
  component: string,
) => name ?? `${project}-${stack}-${component}`.replace(/[^\w.-]/g, "-");

export const getMemoryWatermark = ({ memory, memoryWatermark }: BrokerConfig): number =>
  typeof memoryWatermark === "number" ? memoryWatermark : Math.floor(memory * memoryWatermark.share);

export const getEnabledPlugins = ({ plugins }: BrokerConfig): string[] =>
  [...new Set(["rabbitmq_management", "rabbitmq_prometheus", ...plugins])].sort();

/** `deployedVersion` applies only if `config` names no version. */
export function getBrokerTarget(config: BrokerConfig, deployedVersion = DEFAULT_VERSION): Target {
  const { version = deployedVersion, nodes, memory, diskFreeLimit, disk, nofile, maxMessageSize } = config;
  const derived = { plugins: getEnabledPlugins(config), memoryWatermark: getMemoryWatermark(config) };
  return { version, nodes, memory, diskFreeLimit, disk, nofile, maxMessageSize, ...derived };
}
