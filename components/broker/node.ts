import { randomUUID } from "node:crypto";
import * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import type { BrokerConfig } from "../../config/broker.ts";
import { LABEL_PREFIX } from "../../deployment/labels.ts";
import { DATA_PATH } from "../../deployment/nodes.ts";
import { checkDataNotLost, type DataLocation } from "../../live/cluster/data.ts";
import type { PlannedNode } from "../../live/cluster/plan.ts";
import type { PlannedBroker } from "../../live/cluster/planning.ts";
import { withResourceErrors } from "../errors.ts";
import { storeInitialValue } from "../stash.ts";
import { readDiscardConsent } from "./planning.ts";

export interface NodeArgs {
  index: number;
  planned: pulumi.Output<PlannedBroker>;
  config: BrokerConfig;
  /** Whether `destroy` deletes the data. */
  disposable: boolean;
  /** The step that removes the node instead of the provider. */
  deletedWith?: pulumi.Resource;
  network: docker.Network;
  provider?: docker.Provider;
  /** The step that checks the whole change. */
  before: pulumi.Resource;
  /** The step that blocks until this node's container may be replaced. */
  turn: pulumi.Resource;
}

/** The stored form of the `-origin` resource: where the node's data was when the update `run` created the node. */
const serializeOrigin = ({ dockerHost, hostname, data }: DataLocation, updateId: string) => ({
  dockerHost,
  hostname,
  data,
  run: updateId,
});

/** Resolves to the node's volume name or directory, after checking that the node will not boot without its data. */
function resolveCheckedData(name: string, { index, planned, before }: NodeArgs, parent: pulumi.Resource) {
  const updateId = randomUUID();
  const node = planned.apply(({ plan }) => plan.nodes[index] as PlannedNode);
  // Only state can distinguish a first boot from a deleted volume.
  const storedOrigin = storeInitialValue(
    `${name}-origin`,
    pulumi.unsecret(node.apply((location) => serializeOrigin(location, updateId))),
    { parent, dependsOn: before },
  );
  const data = pulumi.all([planned, node, storedOrigin]).apply(
    withResourceErrors(parent, async ([{ plan, containers }, location, origin]) => {
      if (origin.run !== updateId && !readDiscardConsent().all)
        await checkDataNotLost(location, origin, containers[index], plan.image);
      return location.data;
    }),
  );
  return pulumi.unsecret(data);
}

export function declareNode(name: string, args: NodeArgs, parent: pulumi.Resource) {
  const { index, planned, config, disposable, deletedWith, network, provider, turn } = args;
  const data = resolveCheckedData(name, args, parent);
  // No labels or options: a change to either would replace the volume.
  const volume = config.dataFolder
    ? undefined
    : new docker.Volume(name, { name: data }, { parent, provider, retainOnDelete: !disposable, deletedWith });

  const spec = planned.apply(({ specs }) => specs[index] as PlannedBroker["specs"][number]);
  const settings = pulumi.unsecret(spec.settings);
  const labels = planned.apply(({ plan }) =>
    Object.entries(plan.nodes[index]?.labels ?? {}).map(([key, value]) => ({
      label: LABEL_PREFIX + key,
      value,
    })),
  );
  const container = new docker.Container(
    name,
    {
      name: settings.name,
      image: settings.image,
      hostname: settings.hostname,
      command: settings.command,
      envs: settings.envs,
      ports: settings.ports,
      hosts: settings.hosts,
      memory: settings.memory,
      memorySwap: settings.memorySwap,
      ulimits: settings.ulimits,
      logDriver: settings.logDriver,
      logOpts: settings.logOpts,
      stopTimeout: settings.stopTimeout,
      destroyGraceSeconds: settings.destroyGraceSeconds,
      healthcheck: settings.healthcheck,
      labels: pulumi.unsecret(labels),
      uploads: pulumi.secret(spec.uploads),
      volumes: [{ containerPath: DATA_PATH, ...(volume ? { volumeName: volume.name } : { hostPath: data }) }],
      networkMode: network.name,
      networksAdvanced: [{ name: network.name, aliases: [settings.hostname] }],
      restart: config.restart,
      // Warren's steps start a stopped node and report a failed boot; the provider would delete the container.
      mustRun: false,
    },
    {
      parent,
      provider,
      dependsOn: turn,
      deletedWith,
      deleteBeforeReplace: true,
      additionalSecretOutputs: ["uploads"],
    },
  );
  return { volume, container };
}
