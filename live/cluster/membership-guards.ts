// The decisions that refuse a change of a cluster's members. Each takes observed state and does no I/O.
import { getNodeName } from "../../deployment/nodes.ts";
import { Refusal } from "../../util/errors.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import type { NodeAssessment } from "./assess.ts";
import type { PlannedNode } from "./plan.ts";

/** A queue as the management API lists it, with the nodes that hold it. */
export interface QueuePlacement {
  vhost: string;
  name: string;
  type: string;
  node: string;
  exclusive: boolean;
  members?: string[];
  arguments: Record<string, unknown>;
}

export const formatQueueName = ({ vhost, name }: QueuePlacement) =>
  `${quoteName(name)} in vhost ${quoteName(vhost)}`;

/** A classic queue has no replica on another node. */
export function assertNoStrandedQueues(leavingNodes: string[], queues: QueuePlacement[]): void {
  const stranded = queues.filter(
    ({ type, node, exclusive }) => type === "classic" && !exclusive && leavingNodes.includes(node),
  );
  if (stranded.length === 0) return;
  throw new Refusal(
    `Removing ${leavingNodes.join(", ")} would strand classic queues: ${formatTruncatedList(stranded.map(formatQueueName), 20)}. ` +
      "Make them quorum queues or delete them, then lower broker.nodes.",
  );
}

/** Nodes are removed through the planned management port, before any container is replaced. */
export function assertPortsUnchanged({ node, container }: NodeAssessment): void {
  if (node.ports.every(({ external }) => container?.hostPorts.includes(external))) return;
  throw new Refusal("Warren cannot remove nodes and change ports in one update. Lower broker.nodes first.");
}

/** The cluster as one node reports it. */
export interface ClusterView {
  node: PlannedNode;
  members: string[];
  /** Whether the node has no vhost. */
  isBlank: boolean;
}

/** Returns the nodes that must join, each with the member to join. Joining erases a node, so it must be blank. */
export function planJoins(views: ClusterView[]): { node: PlannedNode; seed: PlannedNode }[] {
  const seed =
    views.find(({ isBlank, members }) => !isBlank || members.length > 1) ?? (views[0] as ClusterView);
  const unclustered = views.filter(({ node }) => !seed.members.includes(getNodeName(node)));
  const conflicting = unclustered.find(({ isBlank }) => !isBlank);
  if (conflicting) {
    throw new Refusal(
      `${conflicting.node.container} and ${seed.node.container} hold data of different clusters, and joining would erase one's. ` +
        "Remove the container and data of the one that you do not need, and run the update with WARREN_DISCARD=all.",
    );
  }
  return unclustered.map(({ node }) => ({ node, seed: seed.node }));
}
