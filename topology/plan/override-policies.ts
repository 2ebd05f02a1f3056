// Policies are written one at a time, and a mixture of old and new ones could trim or expire a backlog. An override
// is a temporary policy of the highest priority that keeps an object's old settings meanwhile. Deleting it switches
// the object to its new settings atomically.
import { computeDigest } from "../../util/hash.ts";
import { GENERATED_PRIORITY, generatePolicies, type PolicyRequest } from "../expand/generated-policies.ts";
import { getObjectId } from "../model/identity.ts";
import {
  type BrokerObject,
  filterByKind,
  type Policy,
  type Table,
  TEMPORARY_PREFIX,
} from "../model/objects.ts";
import { needsOverflowFirst, type PolicyChange } from "./policy-changes.ts";

const OVERRIDE_PRIORITY = 2 * GENERATED_PRIORITY;
const RETAINED_PRIORITY = GENERATED_PRIORITY + 1;

export interface OverridePolicies {
  /** Deleted as soon as the new policies exist, and the queue's dead-letter destinations have switched. */
  untilPoliciesWritten: Policy[];
  /** The level of each of `untilPoliciesWritten`. */
  levels: Map<Policy, number>;
  /** By queue id. The rebuild or the move deletes each while its queue is absent. */
  untilRebuilt: Map<string, Policy>;
  untilRemoved: Policy[];
  /** For exchanges. Deleted when their new alternate exchanges are bound. */
  untilRouted: Policy[];
}

/** A stored name: it identifies the overrides that an interrupted run left. */
const getOverridePrefix = (owner: string) => `${TEMPORARY_PREFIX}pin.${computeDigest(owner)}.`;

export function findOverridePolicies(owner: string, objects: BrokerObject[]): Policy[] {
  const prefix = getOverridePrefix(owner);
  return filterByKind(objects, "policy").filter(({ name }) => name.startsWith(prefix));
}

/**
 * Converts an override that must outlive its run to a generated policy. The next plan treats it like any other
 * policy that the topology has dropped.
 */
export const toRetainedPolicy = (owner: string, override: Policy): Policy => ({
  ...override,
  name: `warren.${owner}.retained.${computeDigest([override.pattern, override.applyTo, override.definition])}`,
  priority: RETAINED_PRIORITY,
});

function toPolicyRequests(change: PolicyChange, isQueueRetained: boolean): PolicyRequest[] {
  const { queue, before, after, appliedDefinition } = change;
  if (queue.type === "stream")
    return Object.keys(appliedDefinition).length > 0
      ? [{ subject: queue, definition: appliedDefinition }]
      : [];
  const definition: Table = {
    ...appliedDefinition,
    overflow: (isQueueRetained && needsOverflowFirst(change) ? after : before).overflow ?? "drop-head",
  };
  // An operator policy cannot be overridden, so the messages that it trims need the new dead-letter exchange already.
  if (isQueueRetained && !("dead-letter-exchange" in before)) {
    for (const key of ["dead-letter-exchange", "dead-letter-routing-key"])
      if (after[key] !== undefined) definition[key] = after[key];
  }
  return [{ subject: queue, definition }];
}

/**
 * `version` determines the pattern length limit, at which an override is split into several policies. `replacedIds`
 * are the queues that are rebuilt or moved, and `queueLevels` is by queue id.
 */
export function createOverridePolicies(
  { owner, version }: { owner: string; version: string },
  changes: PolicyChange[],
  replacedIds: Set<string>,
  removedIds: Set<string>,
  queueLevels: Map<string, number>,
  exchangeRequests: PolicyRequest[],
): OverridePolicies {
  const createPolicies = (group: string, requests: PolicyRequest[]) =>
    generatePolicies(requests, `${getOverridePrefix(owner)}${group}.`, OVERRIDE_PRIORITY, version);
  const createGroup = (group: string, members: PolicyChange[], isQueueRetained: boolean) =>
    createPolicies(
      group,
      members.flatMap((change) => toPolicyRequests(change, isQueueRetained)),
    );
  const {
    replaced = [],
    removed = [],
    retained = [],
  } = Object.groupBy(changes, ({ queue }) => {
    const id = getObjectId(queue);
    return replacedIds.has(id) ? "replaced" : removedIds.has(id) ? "removed" : "retained";
  });
  const levels = new Map(
    [...Map.groupBy(retained, ({ queue }) => queueLevels.get(getObjectId(queue)) ?? 0)].flatMap(
      ([level, members]) =>
        createGroup(`level-${level}`, members, true).map((policy) => [policy, level] as const),
    ),
  );
  return {
    untilPoliciesWritten: [...levels.keys()],
    levels,
    untilRebuilt: new Map(
      replaced.flatMap((change) =>
        createGroup(computeDigest(change.queue.name), [change], false).map((policy) => [
          getObjectId(change.queue),
          policy,
        ]),
      ),
    ),
    untilRemoved: createGroup("removed", removed, false),
    untilRouted: createPolicies("exchanges", exchangeRequests),
  };
}
