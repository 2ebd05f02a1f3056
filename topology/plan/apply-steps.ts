// The order in which a plan is applied, as data. live/reconcile performs the steps.
import { getObjectId } from "../model/identity.ts";
import { DELETE_STAGES, getKindDescriptor, WRITE_STAGES, type WriteStage } from "../model/kinds.ts";
import { type BrokerObject, filterByKind, type Queue, type Vhost } from "../model/objects.ts";
import { diffObjects } from "./diff.ts";
import { createFullPermission } from "./permissions.ts";
import type { Plan } from "./plan.ts";
import { needsOverflowFirst, type PolicyChange } from "./policy-changes.ts";
import { partitionRemovals } from "./removals.ts";

/** The objects of one step are processed concurrently. A step starts when the previous one has finished. */
export type ApplyStep =
  | { action: "write" | "delete"; objects: BrokerObject[] }
  | { action: "createPresenceBindings"; objects: Plan["desired"] }
  | { action: "awaitPolicies" | "flushQuorumRegistry"; objects: Queue[] }
  | { action: "replaceExchanges"; objects: Plan["exchanges"] }
  | { action: "rebuildQueues"; objects: Plan["rebuilds"] }
  | { action: "moveQueues"; objects: Plan["moves"] };

/** `to` with the higher of each old and new limit. An absent limit is unlimited. */
function withHigherLimits(from: Vhost, to: Vhost): Vhost {
  const limits = Object.entries(to.limits ?? {}).flatMap(([name, limit]) => {
    const oldLimit = from.limits?.[name];
    return oldLimit === undefined ? [] : [[name, Math.max(oldLimit, limit)]];
  });
  return { ...to, limits: Object.fromEntries(limits) };
}

/** The vhosts with a lowered limit. They are written again last, because the update may need the old limit. */
export const getTightenedVhosts = ({ diff }: Plan): Vhost[] =>
  diff.update.flatMap(({ from, to }) =>
    to.kind === "vhost" && diffObjects(withHigherLimits(from as Vhost, to), to).length > 0 ? [to] : [],
  );

const changesDeadLetterRoute = ({ before, after }: PolicyChange) =>
  ["dead-letter-exchange", "dead-letter-routing-key"].some((key) => before[key] !== after[key]);

/** Switches the queues level by level, so that a dead-letter destination is ready before its sources use it. */
function getSwitchSteps({ levels, overrides, policyChanges, rebuilds, moves }: Plan): ApplyStep[] {
  const getLevel = (queue: Queue) => levels.get(getObjectId(queue)) ?? 0;
  const overridesByLevel = Map.groupBy(overrides.untilPoliciesWritten, (policy) =>
    overrides.levels.get(policy),
  );
  const changesByLevel = Map.groupBy(policyChanges, ({ queue }) => getLevel(queue));
  const rebuildsByLevel = Map.groupBy(rebuilds, ({ from }) => getLevel(from));
  const movesByLevel = Map.groupBy(moves, ({ from }) => getLevel(from));
  const lastLevel = levels.values().reduce((highest, level) => Math.max(highest, level), 0);
  return Array.from({ length: lastLevel + 1 }, (_, level): ApplyStep[] => [
    { action: "delete", objects: overridesByLevel.get(level) ?? [] },
    {
      // Later steps send messages to these queues, or delete their old dead-letter routes.
      action: "awaitPolicies",
      objects: (changesByLevel.get(level) ?? [])
        .filter((change) => level < lastLevel || movesByLevel.has(level) || changesDeadLetterRoute(change))
        .map(({ queue }) => queue),
    },
    { action: "rebuildQueues", objects: rebuildsByLevel.get(level) ?? [] },
    { action: "moveQueues", objects: movesByLevel.get(level) ?? [] },
  ]).flat();
}

/**
 * The steps before the final removals. Their order never leaves a message without a route, a length limit without its
 * overflow mode, or a new client without its topology.
 */
export function getApplySteps(plan: Plan): ApplyStep[] {
  const { overrides, diff, removals } = plan;
  const written = [
    ...diff.create.filter(({ kind }) => kind !== "binding"),
    ...diff.update
      .filter(({ to }) => getKindDescriptor(to).updatesInPlace)
      .map(({ from, to }) => (to.kind === "vhost" ? withHigherLimits(from as Vhost, to) : to)),
  ];
  const allOverrides = [
    ...overrides.untilPoliciesWritten,
    ...overrides.untilRebuilt.values(),
    ...overrides.untilRemoved,
    ...overrides.untilRouted,
  ];
  const overrideIds = new Set(allOverrides.map(getObjectId));
  const { individual } = partitionRemovals(removals.remove);
  const revokedIds = new Set(filterByKind(removals.remove, "permission").map(getObjectId));

  const followingSteps: Partial<Record<WriteStage, ApplyStep[]>> = {
    vhosts: [
      { action: "write", objects: allOverrides },
      {
        action: "delete",
        objects: plan.staleOverrides.filter((policy) => !overrideIds.has(getObjectId(policy))),
      },
      {
        action: "awaitPolicies",
        objects: plan.policyChanges
          .filter((change) => change.queue.type === "classic" && needsOverflowFirst(change))
          .map(({ queue }) => queue),
      },
    ],
    policies: [{ action: "delete", objects: filterByKind(individual, "policy") }],
    declarations: [
      { action: "flushQuorumRegistry", objects: filterByKind(written, "queue") },
      // The API lists a presence binding like the binding that HTTP would create, so a plan cannot detect a missing
      // one. All are created, before the other bindings.
      {
        action: "createPresenceBindings",
        objects: plan.desired,
      },
    ],
    bindings: [
      ...plan.bindingBatches.map((objects) => ({ action: "write" as const, objects })),
      { action: "replaceExchanges", objects: plan.exchanges },
      { action: "delete", objects: overrides.untilRouted },
    ],
    operatorPolicies: [{ action: "delete", objects: filterByKind(individual, "operatorPolicy") }],
    permissions: [
      // Without topic permissions a user may use any routing key, so they are deleted after a revoked permission.
      {
        action: "delete",
        objects: filterByKind(removals.remove, "topicPermission").filter(
          ({ vhost, user }) => !revokedIds.has(getObjectId(createFullPermission(vhost, user))),
        ),
      },
      { action: "delete", objects: filterByKind(removals.remove, "parameter") },
      ...getSwitchSteps(plan),
    ],
  };
  const writtenByStage = Map.groupBy(written, (object) => getKindDescriptor(object).writeStage);
  return WRITE_STAGES.flatMap((stage): ApplyStep[] => [
    { action: "write", objects: writtenByStage.get(stage) ?? [] },
    ...(followingSteps[stage] ?? []),
  ]).filter(({ objects }) => objects.length > 0);
}

/** The final removals: the queues of removed vhosts, then the batches of objects that are deleted individually. */
export function getRemovalBatches({ removals, overrides, inheritedBindings }: Plan): {
  vhostQueues: Queue[];
  batches: BrokerObject[][];
} {
  const { inRemovedVhosts, individual } = partitionRemovals([
    ...removals.remove.map((object) => inheritedBindings.get(getObjectId(object)) ?? object),
    ...overrides.untilRemoved,
  ]);
  const objectsByStage = Map.groupBy(individual, (object) => getKindDescriptor(object).deleteStage);
  return {
    vhostQueues: filterByKind(inRemovedVhosts, "queue"),
    batches: DELETE_STAGES.map((stage) => objectsByStage.get(stage) ?? []),
  };
}
