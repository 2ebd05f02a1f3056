import * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import { getOwnerName } from "../../config/stack.ts";
import { LABEL_PREFIX } from "../../deployment/labels.ts";
import { getIndexedName } from "../../deployment/nodes.ts";
import { serializeBrokerPlan } from "../../live/steps/stored-inputs.ts";
import { createRemoteProvider } from "../docker-engine.ts";
import { createStep } from "../step.ts";
import { declareNode, type NodeArgs } from "./node.ts";

export interface ClusterArgs extends Pick<NodeArgs, "planned" | "config" | "disposable"> {
  dockerName: string;
  /** The URLs of the remote Docker hosts. */
  urls: pulumi.Input<string>[];
  /** Used if there are no `urls`. */
  localProvider?: docker.Provider;
}

/** Declares the nodes as a dependency chain, with a step before each container that blocks until it may be replaced. */
export function declareCluster(
  name: string,
  { dockerName, urls, localProvider, ...shared }: ClusterArgs,
  parent: pulumi.Resource,
) {
  const { planned, config, disposable } = shared;
  const input = planned.apply(({ plan }) => serializeBrokerPlan(plan));
  const before = createStep(
    `${name}-before`,
    { run: "before", onDelete: disposable ? "discard" : undefined, input },
    { parent },
  );
  // Replacing `before` would replace these resources, data included, so it has no input that forces a replacement.
  const getDeletedWith = (index: number) => (disposable && index === 0 ? before : undefined);
  const providers =
    urls.length > 0
      ? urls.map((host, index) => createRemoteProvider(getIndexedName(name, index), host, parent))
      : [localProvider];
  const networks = providers.map((provider, index) => {
    const value = pulumi.unsecret(planned.apply(({ plan }) => plan.nodes[index]?.labels.network ?? ""));
    const labels = [{ label: `${LABEL_PREFIX}network`, value }];
    const options = {
      parent,
      provider,
      dependsOn: before,
      deleteBeforeReplace: true,
      deletedWith: getDeletedWith(index),
    };
    return new docker.Network(getIndexedName(name, index), { name: dockerName, labels }, options);
  });

  const containers: docker.Container[] = [];
  const volumes: docker.Volume[] = [];
  for (let index = 0; index < config.nodes; index++) {
    const nodeName = getIndexedName(name, index);
    const nodeInput = input.apply((plan) => ({ ...plan, next: index }));
    const afterEarlier = { parent, dependsOn: [...containers] };
    const turn =
      index === 0
        ? before
        : createStep(`${nodeName}-turn`, { run: "between", input: nodeInput }, afterEarlier);
    const host = urls.length > 1 ? index : 0;
    const placement = {
      network: networks[host] as docker.Network,
      provider: providers[host],
      deletedWith: getDeletedWith(index),
    };
    const { container, volume } = declareNode(
      nodeName,
      { ...shared, ...placement, index, before, turn },
      parent,
    );
    containers.push(container);
    if (volume) volumes.push(volume);
  }
  const instance = pulumi
    .all(containers.map(({ id }) => id))
    .apply((ids) => ids.map((id) => id.slice(0, 12)).join());
  const rerunOn = { WARREN_CONTAINERS: instance };
  const owner = getOwnerName(pulumi.getProject(), pulumi.getStack());
  const guard = disposable && {
    onDelete: "guard" as const,
    input: input.apply((plan) => ({ ...plan, owner })),
  };
  const ready = createStep(`${name}-ready`, { run: "ready", input, rerunOn, ...guard }, { parent });
  return { providers, networks, containers, volumes, instance, ready };
}
