import { getObjectId } from "../model/identity.ts";
import { filterByKind, type Queue } from "../model/objects.ts";
import type { PlanError } from "./changes.ts";
import type { Plan } from "./plan.ts";

/**
 * Reports each vhost to which `plan` adds more queues than its `max-queues` allows. Only the final count matters,
 * because the limit is lifted while queues are declared.
 */
export function checkQueueLimits({
  live,
  desired,
  diff,
  removals,
}: Pick<Plan, "live" | "desired" | "diff" | "removals">): PlanError[] {
  const groupByVhost = (queues: Queue[]) => Map.groupBy(queues, ({ vhost }) => vhost);
  const created = groupByVhost(filterByKind(diff.create, "queue"));
  const vhosts = filterByKind(desired, "vhost").filter(({ name }) => created.has(name));
  if (vhosts.length === 0) return [];
  const existing = groupByVhost(filterByKind([...live.values()], "queue"));
  const dropped = [...removals.remove, ...removals.draining, ...removals.moves.map(({ from }) => from)];
  const droppedIds = new Set(dropped.map(getObjectId));
  return vhosts.flatMap((vhost) => {
    const limit = vhost.limits?.["max-queues"] ?? -1;
    const currentQueues = existing.get(vhost.name) ?? [];
    const keptCount = currentQueues.filter((queue) => !droppedIds.has(getObjectId(queue))).length;
    const finalCount = keptCount + (created.get(vhost.name)?.length ?? 0);
    if (limit < 0 || finalCount <= Math.max(limit, currentQueues.length)) return [];
    return {
      object: vhost,
      reason: `it would have ${finalCount} queues, and its limit is ${limit}`,
      fix: "Raise `limits.maxQueues`, or remove queues.",
    };
  });
}
