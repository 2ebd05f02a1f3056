// A switch is the moment at which an existing object gets its new behaviour: a rebuild, a move, an exchange
// replacement, or the deletion of an override policy. This plans the switches and their order.
import { groupByEach } from "../../util/collections.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import type { PolicyRequest } from "../expand/generated-policies.ts";
import { getExchangeId, getObjectId, getQueueId } from "../model/identity.ts";
import { type BrokerObject, filterByKind, type Queue } from "../model/objects.ts";
import type { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { buildDeadLetterGraph, computeLevels, findReachableNodes } from "./dead-letter-graph.ts";
import type { Diff } from "./diff.ts";
import { createOverridePolicies, type OverridePolicies } from "./override-policies.ts";
import type { PolicyChange } from "./policy-changes.ts";
import type { Removals } from "./removals.ts";
import { planReplacements, type Replacements } from "./replacements.ts";

interface SwitchInput {
  owner: string;
  version: string;
  live: Map<string, BrokerObject>;
  after: Map<string, BrokerObject>;
  getPoliciesBefore: () => PolicyIndex;
  policiesAfter: PolicyIndex;
  /** Includes the queues that are rebuilt, moved or removed. */
  policyChanges: PolicyChange[];
}

/** The dead-letter routes that switched queues stop using, as graph nodes, with their sources' and destinations' ids. */
function findDepartingSources(
  switchedIds: Set<string>,
  { live, after, getPoliciesBefore, policiesAfter }: SwitchInput,
) {
  const policiesBefore = getPoliciesBefore();
  const getRouteNode = (policies: PolicyIndex, queue: Queue) => {
    const settings = policies.getSettings(queue);
    return JSON.stringify([
      "route",
      queue.vhost,
      settings["dead-letter-exchange"],
      settings["dead-letter-routing-key"],
    ]);
  };
  const sourcesByRoute = groupByEach(switchedIds, (id) => {
    const oldRoute = getRouteNode(policiesBefore, live.get(id) as Queue);
    const queue = after.get(id) as Queue | undefined;
    return queue && getRouteNode(policiesAfter, queue) === oldRoute ? [] : [oldRoute];
  });
  if (sourcesByRoute.size === 0) return { sourcesByRoute, routesByDestination: new Map<string, string[]>() };
  const getSuccessors = buildDeadLetterGraph(live, policiesBefore);
  const routesByDestination = groupByEach(sourcesByRoute.keys(), (route) =>
    findReachableNodes(getSuccessors(sourcesByRoute.get(route)?.[0] as string), (node) =>
      live.get(node)?.kind === "queue" ? [] : getSuccessors(node),
    ).intersection(switchedIds),
  );
  return { sourcesByRoute, routesByDestination };
}

/**
 * A queue switches after every queue that its dead letters will reach, so that they meet the new settings. Where that
 * permits, it also switches before the queues that it stops dead-lettering to, so that they never meet those.
 */
function computeSwitchLevels(
  switchedIds: Set<string>,
  { moves }: Removals,
  input: SwitchInput,
): Map<string, number> {
  if (switchedIds.size < 2) return new Map();
  const getSuccessors = buildDeadLetterGraph(input.after, input.policiesAfter);
  const targetIds = new Map(
    moves.map(({ from, moveTo }) => [getObjectId(from), getQueueId(from.vhost, moveTo)]),
  );
  const movedIds = Map.groupBy(targetIds.keys(), (id) => targetIds.get(id));
  function getRequiredNodes(node: string): string[] {
    const targetId = targetIds.get(node);
    // A move follows its target's own switch, and a route to the target is complete only after the move.
    return targetId
      ? [targetId]
      : getSuccessors(node).flatMap((next) => [next, ...(movedIds.get(next) ?? [])]);
  }
  const { sourcesByRoute, routesByDestination } = findDepartingSources(switchedIds, input);
  const computeWithRoutes = (isUsed: (destination: string, route: string) => boolean) =>
    computeLevels(
      switchedIds,
      (node) =>
        sourcesByRoute.get(node) ?? [
          ...getRequiredNodes(node),
          ...(routesByDestination.get(node) ?? []).filter((route) => isUsed(node, route)),
        ],
    );
  const levels = computeWithRoutes(() => true);
  if (routesByDestination.size === 0) return levels;
  // A destination has the level of one of its old sources only if the two orders contradict each other.
  const routeLevels = new Map(
    [...sourcesByRoute].map(([route, ids]) => [route, new Set(ids.map((id) => levels.get(id)))]),
  );
  return computeWithRoutes((destination, route) => !routeLevels.get(route)?.has(levels.get(destination)));
}

/** Requests the current policy for each exchange that gets its alternate exchange from a policy that changes. */
function findExchangeOverrides({ live, getPoliciesBefore, policiesAfter }: SwitchInput): PolicyRequest[] {
  const policiesBefore = getPoliciesBefore();
  return filterByKind([...live.values()], "exchange").flatMap((exchange) => {
    const before = policiesBefore.getAppliedPolicy(exchange);
    if (before?.definition["alternate-exchange"] === undefined) return [];
    const after = policiesAfter.getAppliedPolicy(exchange);
    const isUnchanged =
      before.name === after?.name && toCanonicalJson(before.definition) === toCanonicalJson(after.definition);
    return isUnchanged ? [] : [{ subject: exchange, definition: before.definition }];
  });
}

export function planSwitches(
  diff: Diff,
  removals: Removals,
  input: SwitchInput,
): { overrides: OverridePolicies; replacements: Replacements } {
  const { live, after, policiesAfter, policyChanges, getPoliciesBefore } = input;
  const updated = diff.update.map(({ from }) => from);
  const replacedQueues = [...filterByKind(updated, "queue"), ...removals.moves.map(({ from }) => from)];
  const replacedIds = new Set(replacedQueues.map(getObjectId));
  const removedIds = new Set(removals.remove.map(getObjectId));
  const switchedIds = new Set(policyChanges.map(({ queue }) => getObjectId(queue)))
    .difference(removedIds)
    .union(replacedIds);
  const levels = computeSwitchLevels(switchedIds, removals, input);
  const changesPolicies =
    live.size > 0 &&
    [diff.create, updated, removals.remove].some((objects) => objects.some(({ kind }) => kind === "policy"));
  const removedVhosts = new Set(filterByKind(removals.remove, "vhost").map(({ name }) => name));
  const exchangeOverrides = (changesPolicies ? findExchangeOverrides(input) : []).filter(
    ({ subject }) => !removedVhosts.has(subject.vhost),
  );
  const overrides = createOverridePolicies(
    input,
    policyChanges,
    replacedIds,
    removedIds,
    levels,
    exchangeOverrides,
  );

  const oldDeadLetterExchangeIds = new Set<string>();
  if (updated.some(({ kind }) => kind === "exchange")) {
    const policiesBefore = getPoliciesBefore();
    for (const id of switchedIds) {
      const queue = live.get(id) as Queue;
      const name = policiesBefore.getSettings(queue)["dead-letter-exchange"];
      if (typeof name === "string") oldDeadLetterExchangeIds.add(getExchangeId(queue.vhost, name));
    }
  }
  const replacementInput = { live, after, policiesAfter, overrides, levels, oldDeadLetterExchangeIds };
  return { overrides, replacements: planReplacements(diff, removals, replacementInput) };
}
