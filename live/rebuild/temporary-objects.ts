import type { Policy } from "../../topology/model/objects.ts";
import {
  buildOverridePolicy,
  buildQueueBinding,
  buildTemporaryObjects,
  getTemporaryNames,
} from "../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { encodePath } from "../client/management.ts";
import { deleteObjects, putObjects, type RebuildContext } from "./context.ts";
import type { Journal } from "./journal.ts";
import { flushQuorumRegistry } from "./swap.ts";

type Context = RebuildContext<Journal<"rebuild">>;

export const bindOutlets = ({ api }: RebuildContext, rebuilds: QueueRebuild[]) =>
  putObjects(
    api,
    rebuilds.map(({ from, to }) => buildQueueBinding(getTemporaryNames(from).outlet, to)),
  );

/** Includes an operator policy only if the vhost has one, and the broker allows it: even a DELETE fails where they are locked. */
async function listOverridePolicies({ api, vhost, features }: Context): Promise<Policy[]> {
  const needsOperatorPolicy =
    !features.operatorPoliciesLocked &&
    (await api.get<unknown[]>(encodePath`operator-policies/${vhost}`)).length > 0;
  return [
    buildOverridePolicy(vhost, "policy"),
    ...(needsOperatorPolicy ? [buildOverridePolicy(vhost, "operatorPolicy")] : []),
  ];
}

function listTemporaryObjects({ journal, features }: Context) {
  const groups = journal.queues.map((entry) => buildTemporaryObjects(entry, features.version));
  return {
    exchanges: groups.flatMap(({ exchanges }) => exchanges),
    queues: groups.flatMap(({ queues }) => queues),
    bindings: groups.flatMap(({ bindings }) => bindings),
  };
}

export async function declareTemporaryObjects(context: Context): Promise<void> {
  const { api } = context;
  const { exchanges, queues, bindings } = listTemporaryObjects(context);
  await putObjects(api, await listOverridePolicies(context));
  await putObjects(api, exchanges);
  await putObjects(api, queues);
  await flushQuorumRegistry(api, queues);
  await putObjects(api, bindings);
}

/** The caller has verified that every hold and stash is empty. */
export async function deleteTemporaryObjects(context: Context): Promise<void> {
  const { api } = context;
  const { exchanges, queues } = listTemporaryObjects(context);
  await deleteObjects(api, queues);
  await deleteObjects(api, exchanges);
  await deleteObjects(api, await listOverridePolicies(context));
}
