import pMap from "p-map";
import { DATA_PATH, getNodeName } from "../../deployment/nodes.ts";
import { Refusal, UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { buildExecArguments, DockerError, runDocker, runRabbitmqctl } from "../client/docker.ts";
import { buildErlangScript } from "../client/erlang.ts";
import { ApiError, type ManagementClient } from "../client/management.ts";
import { changeQuorumReplica } from "../client/replicas.ts";
import type { Session } from "../client/session.ts";
import { waitForCondition } from "./boot.ts";
import { isCommandSuccessful } from "./containers.ts";
import { assertNoStrandedQueues, formatQueueName, type QueuePlacement } from "./membership-guards.ts";
import { type BrokerPlan, type PlannedNode, TOKEN_PATH } from "./plan.ts";

const QUORUM_TIMEOUT_SECONDS = 300;
const listQueues = (api: ManagementClient) => api.get<QueuePlacement[]>("queues?disable_stats=true");

const listMembers = (api: ManagementClient) =>
  api.get<{ name: string; running: boolean }[]>("nodes?columns=name,running");

export const listStoppedNodes = async (api: ManagementClient) =>
  (await listMembers(api)).filter(({ running }) => !running).map(({ name }) => name);

export const areAllNodesRunning = async (api: ManagementClient) => (await listStoppedNodes(api)).length === 0;

/** Waits until every replicated queue would keep its majority without this node. */
export async function waitForQuorumPlusOne(node: BrokerContainer): Promise<void> {
  const command = ["rabbitmq-upgrade", "await_online_quorum_plus_one", `--timeout=${QUORUM_TIMEOUT_SECONDS}`];
  await runDocker(node, buildExecArguments(node, command)).catch((error) => {
    if (!(error instanceof DockerError)) throw error;
    throw new Refusal(
      `Restarting ${node.container} would cost a queue its majority. \`rabbitmq-queues check_if_node_is_quorum_critical\` there names it. ` +
        `Give it three replicas; or accept its outage, and stop every node before the update. ${error.message}`,
    );
  });
}

function changeReplica(
  api: ManagementClient,
  coordinator: BrokerContainer,
  queue: QueuePlacement,
  change: "add" | "delete",
  node: string,
) {
  const { vhost, name, type } = queue;
  if (type === "stream") {
    // The management API has no call for streams.
    return runDocker(
      coordinator,
      buildExecArguments(coordinator, [
        "rabbitmq-streams",
        `${change}_replica`,
        `--vhost=${vhost}`,
        "--",
        name,
        node,
      ]),
    );
  }
  return changeQuorumReplica(api, queue, change, node);
}

/** The next change that brings a queue's replicas onto `staying`. Additions come first. */
function getNextReplicaChange(
  { members, arguments: args }: QueuePlacement,
  staying: string[],
  leaving: string[],
) {
  if (!members) return undefined;
  const replicaCount = Number(
    args["x-quorum-initial-group-size"] ?? args["x-initial-cluster-size"] ?? staying.length,
  );
  const missing = staying.filter((node) => !members.includes(node));
  const [add] = staying.length - missing.length < replicaCount ? missing : [];
  if (add) return ["add", add] as const;
  const drop = leaving.find((node) => members.includes(node));
  return drop ? (["delete", drop] as const) : undefined;
}

/** A node without the coordinator cannot serve a stream, and on 3.13 one that leads it fails every count of its vhost's queues. */
export async function placeStreamCoordinator(
  api: ManagementClient,
  coordinator: BrokerContainer,
  context: ExecutionContext,
): Promise<void> {
  if (!(await listQueues(api)).some(({ type }) => type === "stream")) return;
  const script = buildErlangScript("extend_stream_coordinator");
  const isComplete = async () => (await runRabbitmqctl(coordinator, ["eval", script])).trim() === "true";
  await waitForCondition("the streams' coordinator to reach every node", context, isComplete);
}

/** Adds a replica of every quorum queue and stream to each of the plan's nodes, and deletes those on `leaving`. */
export async function placeReplicas(
  api: ManagementClient,
  plan: BrokerPlan,
  leaving: string[],
  context: ExecutionContext,
): Promise<void> {
  const coordinator = plan.nodes[0] as PlannedNode;
  const staying = plan.nodes.map(getNodeName);
  let lastFailure = "";
  const isComplete = async () => {
    const changes = (await listQueues(api)).flatMap((queue) => {
      const change = getNextReplicaChange(queue, staying, leaving);
      return change ? [{ queue, change }] : [];
    });
    if (changes.length > 0) context.log(`Moving replicas of ${changes.length} queues${lastFailure}`);
    lastFailure = "";
    const applyChange = ({ queue, change: [action, node] }: (typeof changes)[number]) =>
      changeReplica(api, coordinator, queue, action, node).catch((error) => {
        // A queue takes one change at a time, and none while a replica catches up.
        if (!(error instanceof ApiError || error instanceof DockerError)) throw error;
        lastFailure = `; retrying ${formatQueueName(queue)}: ${error.message}`;
      });
    await pMap(changes, applyChange, { concurrency: 4, signal: context.signal });
    return changes.length === 0;
  };
  await waitForCondition("replicas to move", context, isComplete, 500);
}

/** The cluster's members that the plan no longer has. It refuses if one holds a classic queue, which has no other copy. */
export async function listLeavingNodes(api: ManagementClient, plan: BrokerPlan): Promise<string[]> {
  const staying = plan.nodes.map(getNodeName);
  const leaving = (await listMembers(api)).map(({ name }) => name).filter((name) => !staying.includes(name));
  if (leaving.length === 0) return [];
  assertNoStrandedQueues(leaving, await listQueues(api));
  return leaving.sort().reverse();
}

/** Moves the replicas off the members that the plan no longer has, and takes those out of the cluster. */
export async function shrinkCluster(
  { api, connectionConfig }: Session,
  plan: BrokerPlan,
  context: ExecutionContext,
): Promise<void> {
  const coordinator = connectionConfig.nodes[0] as BrokerContainer;
  const leaving = await listLeavingNodes(api, plan);
  // If this update fails later and is reverted, the next must see that there is work.
  if (leaving.length > 0) await api.delete(TOKEN_PATH);
  for (const name of leaving) {
    context.log(`Removing ${name} from the cluster`);
    const runOnNode = (...args: string[]) => runRabbitmqctl(coordinator, [`--node=${name}`, ...args]);
    await placeReplicas(api, plan, [name], context);
    // Clients may have declared a queue there meanwhile.
    await listLeavingNodes(api, plan);
    const isReachable = await isCommandSuccessful(runOnNode("stop_app"));
    await runRabbitmqctl(coordinator, ["forget_cluster_node", name]).catch(async (error) => {
      if (isReachable) await runOnNode("start_app");
      throw new UserError(`Could not remove ${name} from the cluster. ${error.message}`);
    });
    // Its volume may be kept, and only a blank node can join again.
    if (isReachable) await runOnNode("eval", `file:del_dir_r("${DATA_PATH}/mnesia").`);
  }
}
