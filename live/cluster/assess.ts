// Reads what an update would do to each node. guards.ts decides whether that is safe.
import { runDocker } from "../client/docker.ts";
import { type Container, isOutdated, isServing } from "./containers.ts";
import { hasImage, type NodeData, readNodeData } from "./data.ts";
import { assertSafeUpdate } from "./guards.ts";
import type { BrokerPlan, PlannedNode } from "./plan.ts";

/** A planned node with its observed state. */
export interface NodeAssessment {
  node: PlannedNode;
  container?: Container;
  /** Whether the update creates or replaces the container. The fields below are read only if it does. */
  needsContainer: boolean;
  serving?: boolean;
  data?: NodeData;
  /** Other containers that have the node's data mounted. */
  dataUsers?: string[];
  /** The version that last booted on the node's data. */
  version?: string;
}

async function listDataUsers(node: PlannedNode): Promise<string[]> {
  const names = await runDocker(node, ["ps", `--filter=volume=${node.data}`, "--format={{.Names}}"]);
  return names.split("\n").filter(Boolean);
}

async function assessNode(
  node: PlannedNode,
  container: Container | undefined,
  image: string,
): Promise<NodeAssessment> {
  if (container && (container.labels.owner !== node.labels.owner || !isOutdated(node, container)))
    return { node, container, needsContainer: false };
  const readerImage = container?.image ?? image;
  const [serving, data, dataUsers] = await Promise.all([
    container?.state === "running" && isServing(node),
    hasImage(node, readerImage).then((present) => (present ? readNodeData(node, readerImage) : undefined)),
    container?.data === node.data ? [] : listDataUsers(node),
  ]);
  const version = serving ? container?.labels.version : data?.version;
  return { node, container, needsContainer: true, serving, data, dataUsers, version };
}

/** Assesses every node, and throws a Refusal if the update is unsafe. `discard` accepts the loss of data. */
export async function assessNodes(
  plan: BrokerPlan,
  containers: (Container | undefined)[],
  discard: boolean,
): Promise<NodeAssessment[]> {
  const nodes = await Promise.all(
    plan.nodes.map((node, index) => assessNode(node, containers[index], plan.image)),
  );
  assertSafeUpdate(nodes, discard);
  return nodes;
}
