// Reads and changes a cluster's membership with rabbitmqctl, which needs no password.
import pRetry from "p-retry";
import { getNodeName } from "../../deployment/nodes.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { type BrokerContainer, getNodeConnectionConfig } from "../client/connection-config.ts";
import { runDocker, runRabbitmqctl } from "../client/docker.ts";
import { withSession } from "../client/session.ts";
import type { NodeAssessment } from "./assess.ts";
import { waitForReadiness } from "./boot.ts";
import { isServing } from "./containers.ts";
import { assertPortsUnchanged, planJoins } from "./membership-guards.ts";
import type { BrokerPlan, PlannedNode } from "./plan.ts";
import { shrinkCluster } from "./replicas.ts";

async function readClusterView(node: BrokerContainer) {
  const listing = await runRabbitmqctl(node, [
    "eval",
    "{rabbit_nodes:list_members(), rabbit_vhost:list_names() =:= []}.",
  ]);
  return { members: [...(listing.match(/rabbit@[\w-]+/g) ?? [])], isBlank: /true}$/.test(listing) };
}

/** Just after a node dies, the others can drop the tool's connection, before or after doing the work. */
function forgetNode(coordinator: BrokerContainer, name: string): Promise<void> {
  const tryForget = async () => {
    if ((await readClusterView(coordinator)).members.includes(name))
      await runRabbitmqctl(coordinator, ["forget_cluster_node", name]);
  };
  return pRetry(tryForget, { retries: 3, minTimeout: 5000, factor: 1 });
}

async function findServingNode(nodes: NodeAssessment[]): Promise<NodeAssessment | undefined> {
  for (const assessment of nodes)
    if (assessment.container && (await isServing(assessment.node))) return assessment;
  return undefined;
}

/** Reconciles the membership with `plan` before any node restarts, since a restarted node may no longer reach those that leave. */
export async function reconcileMembers(
  plan: BrokerPlan,
  nodes: NodeAssessment[],
  discard: boolean,
  context: ExecutionContext,
): Promise<void> {
  const coordinator = await findServingNode(nodes);
  if (!coordinator) return;
  const { members } = await readClusterView(coordinator.node);
  for (const { node, container, needsContainer, data } of nodes) {
    const isMember = members.includes(getNodeName(node));
    if (isMember && !container && !data?.hostnames.length && discard) {
      context.log(`Forgetting ${getNodeName(node)}, whose data is gone, so that it can join anew`);
      await forgetNode(coordinator.node, getNodeName(node));
    } else if (!isMember && container && !needsContainer && !(await isServing(node))) {
      // An update that was reverted had already taken this node out. It joins again as it boots.
      await runDocker(node, ["restart", node.container]);
    }
  }
  if (members.every((name) => plan.nodes.some((node) => getNodeName(node) === name))) return;
  assertPortsUnchanged(coordinator);
  await waitForReadiness(
    coordinator.node,
    getNodeConnectionConfig(plan.connectionConfig, nodes.indexOf(coordinator)),
    context,
  );
  await withSession(plan.connectionConfig, (session) => shrinkCluster(session, plan, context));
}

/** Joins the blank nodes that booted alone: the first after it lost its data, or one that could not reach the others. */
export async function joinUnclusteredNodes(nodes: PlannedNode[], { log }: ExecutionContext): Promise<void> {
  const { members } = await readClusterView(nodes[0] as PlannedNode);
  if (nodes.every((node) => members.includes(getNodeName(node)))) return;
  const views = await Promise.all(nodes.map(async (node) => ({ node, ...(await readClusterView(node)) })));
  for (const { node, seed } of planJoins(views)) {
    log(`Joining ${getNodeName(node)} to the cluster`);
    await runRabbitmqctl(node, ["stop_app"]);
    await runRabbitmqctl(node, ["join_cluster", getNodeName(seed)]).finally(() =>
      runRabbitmqctl(node, ["start_app"]),
    );
  }
}
