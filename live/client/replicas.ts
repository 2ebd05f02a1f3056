import pRetry from "p-retry";
import type { Queue } from "../../topology/model/objects.ts";
import { ApiError, encodePath, type ManagementClient } from "./management.ts";
import { putObject } from "./objects.ts";

type QueueReference = Pick<Queue, "vhost" | "name">;

export const changeQuorumReplica = (
  api: ManagementClient,
  { vhost, name }: QueueReference,
  change: "add" | "delete",
  node: string,
): Promise<void> =>
  api.request(
    change === "add" ? "POST" : "DELETE",
    encodePath`queues/quorum/${vhost}/${name}/replicas/${change}`,
    {
      node,
    },
  );

/** Retries `request` for about 30 s while its error message matches `transientPattern`. */
const retryRequest = <Result>(request: () => Promise<Result>, transientPattern = /./) =>
  pRetry(request, {
    retries: 18,
    minTimeout: 50,
    maxTimeout: 2000,
    shouldRetry: ({ error }) => error instanceof ApiError && transientPattern.test(error.message),
  });

async function listNodesWithStoppedReplica(
  api: ManagementClient,
  { vhost, name }: QueueReference,
): Promise<string[]> {
  const { members = [], online = [] } = await api.get<{ members?: string[]; online?: string[] }>(
    encodePath`queues/${vhost}/${name}?disable_stats=true`,
  );
  // The broker cannot report the replicas' states while a node is down.
  if (members.length < 2 || online.length < members.length) return [];
  const replicas = await api.find<{ "Node Name": string; "Raft State": string }[]>(
    encodePath`queues/quorum/${vhost}/${name}/status`,
  );
  const stoppedReplicas = (replicas ?? []).filter((replica) =>
    /^(noproc|terminating)/.test(replica["Raft State"]),
  );
  return stoppedReplicas.map((replica) => replica["Node Name"]);
}

/**
 * Declares a queue under the name of one that was just deleted. The broker reports a deletion while replicas are still terminating,
 * and no new one starts beside them: the declaration then fails, or succeeds with a replica that never runs.
 */
export async function redeclareQueue(api: ManagementClient, queue: Queue): Promise<void> {
  if (queue.type !== "quorum") return putObject(api, queue);
  await retryRequest(() => putObject(api, queue), /cluster_not_formed|start_cluster/);
  for (const node of await retryRequest(() => listNodesWithStoppedReplica(api, queue))) {
    await retryRequest(() => changeQuorumReplica(api, queue, "delete", node));
    await retryRequest(() => changeQuorumReplica(api, queue, "add", node));
  }
}
