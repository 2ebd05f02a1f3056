import type { Replies } from "amqplib";
import type { Queue, QueueType, Table } from "../../topology/model/objects.ts";
import { getLimit } from "../../topology/rabbitmq/queue-limits.ts";
import { NOT_FOUND, openChannel } from "../amqp/connection-pair.ts";
import { encodePath } from "../client/management.ts";
import type { RebuildContext } from "./context.ts";

export type LiveQueue = Queue & {
  exclusive: boolean;
  /** Infinity if the queue does not expire. */
  expiresMs: number;
};

interface ListedQueue {
  name: string;
  type: QueueType;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  arguments: Table;
  effective_policy_definition?: Table;
}

/** Lists the vhost's current classic and quorum queues, exclusive ones included. Calls no queue's process. */
export async function readVhostQueues({ api, vhost }: RebuildContext): Promise<LiveQueue[]> {
  const listed = await api.get<ListedQueue[]>(
    encodePath`queues/${vhost}?disable_stats=true&columns=name,type,durable,auto_delete,exclusive,arguments,effective_policy_definition`,
  );
  return listed
    .filter(({ type }) => type === "classic" || type === "quorum")
    .map(
      ({
        auto_delete: autoDelete,
        effective_policy_definition: policy = {},
        arguments: { "x-queue-type": _, ...args } = {},
        ...fields
      }) => ({
        ...fields,
        kind: "queue",
        vhost,
        autoDelete,
        arguments: args,
        expiresMs: Math.min(getLimit(args, "x-expires"), getLimit(policy, "expires")),
      }),
    );
}

/** Declares the queue passively. Returns undefined if it does not exist. */
export async function checkQueueIfExists(
  { connections }: RebuildContext,
  name: string,
): Promise<Replies.AssertQueue | undefined> {
  const channel = await openChannel(connections.reading);
  try {
    const counts = await channel.checkQueue(name);
    await channel.close();
    return counts;
  } catch (error) {
    if ((error as { code?: number }).code === NOT_FOUND) return undefined;
    throw error;
  }
}
