// Builds the plan that the Pulumi program needs before it declares the broker's containers.

import { randomUUID } from "node:crypto";
import { getImageName, type VersionedBrokerConfig } from "../../deployment/broker.ts";
import { buildContainerFiles, buildContainerSettings } from "../../deployment/container.ts";
import { buildLabels, type ContainerSpec, serializePreflightSettings } from "../../deployment/labels.ts";
import { withModulePreload } from "../../deployment/module-preload.ts";
import { getNodeUrl, type NodeLayout, PORTS } from "../../deployment/nodes.ts";
import { ADMINISTRATOR } from "../../topology/model/objects.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import type { ConnectionConfig, Endpoint } from "../client/connection-config.ts";
import { type Container, isOutdated } from "./containers.ts";
import { readPluginUploads } from "./local-files.ts";
import { readCurrentToken, readNetworkLabels } from "./observe.ts";
import type { BrokerPlan } from "./plan.ts";

const buildEndpoint = (node: NodeLayout): Endpoint => ({
  managementUrl: getNodeUrl(node, "http", PORTS.management),
  amqpUrl: getNodeUrl(node, "amqp", PORTS.amqp),
  ssh: node.dockerHost?.startsWith("ssh://") ? node.dockerHost : undefined,
});

export function buildConnectionConfig(nodes: NodeLayout[], password: string): ConnectionConfig {
  const [first, ...standbys] = nodes.map(buildEndpoint);
  return {
    ...(first as Endpoint),
    username: ADMINISTRATOR,
    password,
    nodes: nodes.map(({ container, dockerHost }) => ({ container, dockerHost })),
    standbys,
  };
}

export interface DesiredBroker {
  config: VersionedBrokerConfig;
  nodes: NodeLayout[];
  network: string;
  connectionConfig: ConnectionConfig;
  cookie: string;
  /** Whether `destroy` deletes the data. */
  disposable: boolean;
}

export interface PlannedBroker {
  plan: BrokerPlan;
  specs: ContainerSpec[];
  containers: (Container | undefined)[];
}

export async function planBroker(
  { config, nodes, network, connectionConfig, cookie, disposable }: DesiredBroker,
  containers: (Container | undefined)[],
): Promise<PlannedBroker> {
  const pluginUploads = readPluginUploads(config);
  const networkLabels = await readNetworkLabels(network, nodes, containers);

  const planned = nodes.map((layout, index) => {
    const container = containers[index];
    const settings = buildContainerSettings(config, layout);
    const uploads = [...buildContainerFiles(config, index, cookie), ...pluginUploads];
    const labels = buildLabels({
      config,
      cookie,
      spec: { settings, uploads },
      data: layout.data,
      instance: container?.labels.instance ?? randomUUID(),
      network: networkLabels.get(layout.dockerHost) as string,
    });
    const node = { ...layout, labels };
    // Boot speed is not worth a restart, so the preload is not hashed, and an unchanged container keeps its command.
    const bootCommand = getCapabilities(config.version).preloadsModules
      ? settings.command
      : withModulePreload(settings.command);
    const command = container && !isOutdated(node, container) ? container.command : bootCommand;
    const bootPreflight = { command: bootCommand, envs: settings.envs, uploads };
    return { node, spec: { settings: { ...settings, command }, uploads }, bootPreflight };
  });
  // A new token makes the steps check a restart again, even if they passed in an update that did not finish.
  const isCurrent = planned.every(({ node }, index) => {
    const container = containers[index];
    return container?.state === "running" && !isOutdated(node, container);
  });
  const token = isCurrent ? await readCurrentToken(connectionConfig) : randomUUID();
  const needsBootPreflight = serializePreflightSettings(config, pluginUploads).length > 0;
  const plan: BrokerPlan = {
    connectionConfig,
    nodes: planned.map(({ node }) => node),
    version: config.version,
    image: getImageName(config),
    nofile: config.nofile,
    plugins: config.plugins,
    bootPreflight: needsBootPreflight ? planned[0]?.bootPreflight : undefined,
    disposableNetwork: disposable ? network : undefined,
    token,
  };
  return { plan, specs: planned.map(({ spec }) => spec), containers };
}
