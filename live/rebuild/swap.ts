import { setTimeout as sleep } from "node:timers/promises";
import type { Queue } from "../../topology/model/objects.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { ApiError, encodePath, type ManagementClient } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import { redeclareQueue } from "../client/replicas.ts";
import { deleteObjects } from "./context.ts";
import { createDisposableName } from "./names.ts";

/** The time after which the broker has written its quorum queue registry to disk by itself. */
const REGISTRY_FLUSH_DELAY_MS = 1500;

/** A queue to delete, the queue that replaces it, and the name of the policy that is deleted with it. */
export interface Swap {
  from: Queue;
  to?: Queue;
  settingsPolicy?: string;
}

/** A crash can lose a quorum queue that was just declared, unless another has been deleted since. Returns a queue to declare and delete. */
export function buildRegistryFlushQueue(declaredQueues: Queue[]): Queue | undefined {
  const quorumQueue = declaredQueues.find(({ type }) => type === "quorum");
  return quorumQueue && { ...quorumQueue, name: createDisposableName(), arguments: {} };
}

export async function flushQuorumRegistry(api: ManagementClient, declaredQueues: Queue[]): Promise<void> {
  const flushQueue = buildRegistryFlushQueue(declaredQueues);
  if (!flushQueue) return;
  // The declaration fails in a vhost that is at its queue limit.
  await putObject(api, flushQueue).catch(() => sleep(REGISTRY_FLUSH_DELAY_MS));
  await deleteObject(api, flushQueue);
}

/** Declares `queues` under the names of deleted ones. When it returns, they survive a crash. */
export async function declareNewQueues(api: ManagementClient, queues: Queue[]): Promise<void> {
  await mapConcurrently(queues, (queue) => redeclareQueue(api, queue));
  await flushQuorumRegistry(api, queues);
}

/** Like `declareNewQueues`, but declares the old form of a queue whose new form the broker refuses. */
export async function declareNewOrOldQueues(
  api: ManagementClient,
  swaps: { from: Queue; to: Queue }[],
): Promise<void> {
  const declaredQueues = await mapConcurrently(swaps, async ({ from, to }) => {
    try {
      await redeclareQueue(api, to);
      return to;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      await redeclareQueue(api, from);
      return from;
    }
  });
  await flushQuorumRegistry(api, declaredQueues);
}

export const deleteSettingsPolicies = (api: ManagementClient, swaps: Swap[]) =>
  mapConcurrently(
    swaps,
    async ({ from, settingsPolicy }) =>
      settingsPolicy && api.delete(encodePath`policies/${from.vhost}/${settingsPolicy}`),
  );

/** Deletes unconditionally: the caller has disconnected the clients and verified that each `from` is empty. */
export async function swapQueues(api: ManagementClient, swaps: Swap[]): Promise<void> {
  await deleteObjects(
    api,
    swaps.map(({ from }) => from),
  );
  await deleteSettingsPolicies(api, swaps);
  await declareNewQueues(
    api,
    swaps.flatMap(({ to }) => to ?? []),
  );
}

export const createQueueNotEmptyError = (vhost: string) =>
  new Refusal(
    `A queue in ${quoteName(vhost)} still holds messages that cannot be read, so it was left as it is. They are ` +
      "probably dead letters that no queue has accepted: check that its dead-letter-exchange routes to a queue, then retry.",
  );
