import { quoteName } from "../../util/text.ts";
import { isForwardingQueue } from "../expand/forwarding.ts";
import { isGeneratedPolicy } from "../expand/generated-policies.ts";
import { UNROUTABLE_EXCHANGE, UNROUTABLE_QUEUE } from "../expand/unroutable.ts";
import {
  getDestinationId,
  getExchangeId,
  getObjectId,
  getQueueId,
  getSourceId,
  getVhostId,
  getVhostName,
} from "../model/identity.ts";
import { getKindDescriptor } from "../model/kinds.ts";
import { type BrokerObject, filterByKind, type Model, type Queue, WAIT_PREFIX } from "../model/objects.ts";
import type { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { hasMessages, isInUse } from "../safety/contents.ts";
import type { PlanError, QueueCounts } from "./changes.ts";
import { describeTakeOverStep, hasConsent } from "./diff.ts";
import { findOtherOwner, isClaimed, type Ownership } from "./ownership.ts";

/** What happens to the objects that the stack owns and the topology no longer has. */
export interface Removals {
  remove: BrokerObject[];
  /** Left on the broker, and no longer the stack's. */
  release: BrokerObject[];
  /** Wait queues and `approved` queues that are in use, with the objects on their route. A later run removes them. */
  draining: BrokerObject[];
  moves: { from: Queue; moveTo: string }[];
  /** Ids of the queues and vhosts that are deleted even if they contain messages. */
  discarded: Set<string>;
  /** Ids of the queues and vhosts whose removal was decided before the update began to change the broker. */
  approved: Set<string>;
  errors: PlanError[];
}

export interface RemovalInput {
  model: Model;
  desiredIds: Set<string>;
  live: Map<string, BrokerObject>;
  ownership: Ownership;
  takeOver: readonly string[];
  /** The user that Warren logs in as. */
  loginUser: string;
  /** Set by `destroy`, after which there is no later run. */
  destroy?: { discard: boolean };
}

function checkDeletionProtection(object: BrokerObject): PlanError[] {
  if (object.kind !== "vhost" || !object.protectedFromDeletion) return [];
  const fix = `Keep it, or run \`rabbitmqctl disable_vhost_protection_from_deletion\` for ${quoteName(object.name)}.`;
  return [{ object, reason: "it has deletion protection", fix }];
}

/** Classifies dropped objects into those to remove, move and release, before any count is known. */
export function classifyDroppedObjects({
  model,
  desiredIds,
  live,
  ownership,
  takeOver,
  destroy,
}: RemovalInput): Removals {
  const result: Removals = {
    remove: [],
    release: [],
    draining: [],
    moves: [],
    discarded: new Set(),
    approved: new Set(destroy ? [] : ownership.own.approvedRemovals),
    errors: [],
  };
  const retired = new Map([
    ...model.retiredQueues.map(
      ({ vhost, name, retirement }) => [getQueueId(vhost, name), retirement] as const,
    ),
    ...model.retiredVhosts.map((name) => [getVhostId(name), "discard"] as const),
  ]);
  const isForwarding = (id: string) => live.has(id) && isForwardingQueue(live.get(id) as BrokerObject);
  const isDroppedAdoption = (id: string) =>
    ownership.own.adopted.has(id) && !desiredIds.has(id) && !retired.has(id) && !isForwarding(id);
  for (const id of new Set([...ownership.own.created, ...ownership.own.adopted, ...retired.keys()])) {
    const object = live.get(id);
    if (!object || desiredIds.has(id)) continue;
    const retirement = retired.get(id);
    const shared = findOtherOwner(ownership, id) !== undefined;
    if (retirement && (shared || !isClaimed(ownership.own, id)) && !hasConsent(takeOver, object)) {
      result.errors.push({
        object,
        reason: "it is retired, but is not this stack's alone",
        fix: `Remove it from \`retired\`, or ${describeTakeOverStep(object)}.`,
      });
    } else if (typeof retirement === "object") {
      if (!isForwarding(id)) result.moves.push({ from: object as Queue, moveTo: retirement.moveTo });
    } else if (retirement) {
      result.errors.push(...checkDeletionProtection(object));
      result.remove.push(object);
      result.discarded.add(id);
    } else {
      const parents = [
        getVhostId(getVhostName(object) ?? ""),
        ...(object.kind === "binding" ? [getDestinationId(object)] : []),
      ];
      const isRetained =
        isDroppedAdoption(id) &&
        (destroy || getKindDescriptor(object).retainedIfAdopted || parents.some(isDroppedAdoption));
      (shared || isRetained ? result.release : result.remove).push(object);
    }
  }
  const unroutableBindings = filterByKind(result.remove, "binding").filter(
    ({ source }) => source === UNROUTABLE_EXCHANGE,
  );
  for (const { vhost } of unroutableBindings) result.discarded.add(getQueueId(vhost, UNROUTABLE_QUEUE));
  for (const queue of filterByKind(result.remove, "queue")) {
    if (destroy?.discard || result.discarded.has(getVhostId(queue.vhost)))
      result.discarded.add(getObjectId(queue));
  }
  return result;
}

/** Splits what is to be removed into the contents of vhosts that are also removed, and the rest. */
export function partitionRemovals(remove: BrokerObject[]): {
  inRemovedVhosts: BrokerObject[];
  individual: BrokerObject[];
} {
  const vhosts = new Set(filterByKind(remove, "vhost").map(({ name }) => name));
  const isContent = (object: BrokerObject) => "vhost" in object && vhosts.has(object.vhost);
  return {
    inRemovedVhosts: remove.filter(isContent),
    individual: remove.filter((object) => !isContent(object)),
  };
}

export const isWaitQueue = (object: BrokerObject) =>
  object.kind === "queue" && object.name.startsWith(WAIT_PREFIX);

/** The exchange that a queue's dead letters, or an exchange's unroutable messages, are routed to. */
function getNextExchangeId(object: BrokerObject, policies: PolicyIndex): string | undefined {
  if (object.kind !== "queue" && object.kind !== "exchange") return undefined;
  const name =
    object.kind === "queue"
      ? policies.getSettings(object)["dead-letter-exchange"]
      : policies.getAlternateExchange(object);
  return typeof name === "string" ? getExchangeId(object.vhost, name) : undefined;
}

/**
 * Retains the wait queues that contain messages and the approved queues and vhosts that are in use, with every
 * dropped object on the route of their dead letters.
 */
export function retainDrainingQueues(
  removals: Removals,
  countsById: Map<string, QueueCounts>,
  policies: PolicyIndex,
): void {
  const dropped = new Map(removals.remove.map((object) => [getObjectId(object), object]));
  const bindingsBySource = Map.groupBy(filterByKind(removals.remove, "binding"), getSourceId);
  const retainSettings = (queue: Queue): void => {
    for (const kind of ["policy", "operatorPolicy"] as const) {
      const policy = policies.getAppliedPolicy(queue, kind);
      retainObject(policy && getObjectId(policy));
    }
    const key = policies.getSettings(queue)["dead-letter-routing-key"];
    for (const binding of bindingsBySource.get(getNextExchangeId(queue, policies) ?? "") ?? [])
      if (key === undefined || binding.key === key || /^$|[*#]/.test(binding.key))
        retainObject(getObjectId(binding));
  };
  const retainObject = (id: string | undefined): void => {
    const object = id === undefined ? undefined : dropped.get(id);
    if (id === undefined || !object || removals.discarded.has(id)) return;
    // The safety analysis refuses the removal of such a queue.
    if (object.kind === "queue" && !isWaitQueue(object) && !removals.approved.has(id)) return;
    dropped.delete(id);
    removals.draining.push(object);
    if (object.kind === "queue" && !isWaitQueue(object)) retainSettings(object);
    retainObject(object.kind === "binding" ? getDestinationId(object) : getNextExchangeId(object, policies));
    for (const binding of bindingsBySource.get(id) ?? []) retainObject(getObjectId(binding));
  };
  for (const [id, counts] of countsById) {
    if (!isInUse(counts) || removals.discarded.has(id)) continue;
    const queue = dropped.get(id);
    if (removals.approved.has(id) || (queue && isWaitQueue(queue) && hasMessages(counts))) retainObject(id);
    const vhostId = getVhostId(JSON.parse(id)[1]);
    if (removals.approved.has(vhostId)) retainObject(vhostId);
  }
  removals.remove = [...dropped.values()];
}

/** Retains each vhost that contains a retained object, which deleting the vhost would delete too. Reports the others that cannot be deleted. */
export function retainNonEmptyVhosts(removals: Removals, { live, loginUser }: RemovalInput): void {
  const removedIds = new Set(removals.remove.map(getObjectId));
  const isImplicit = (object: BrokerObject) =>
    (object.kind === "permission" && object.user === loginUser) ||
    (object.kind === "policy" && isGeneratedPolicy(object));
  const nonEmptyVhosts = new Set(
    [...live]
      .filter(([id, object]) => object.kind !== "vhost" && !removedIds.has(id) && !isImplicit(object))
      .map(([, object]) => getVhostName(object)),
  );
  const isRetained = (object: BrokerObject) =>
    object.kind === "vhost" &&
    nonEmptyVhosts.has(object.name) &&
    !removals.discarded.has(getObjectId(object));
  removals.release.push(...removals.remove.filter(isRetained));
  removals.remove = removals.remove.filter((object) => !isRetained(object));
  removals.errors.push(
    ...removals.remove
      .filter((object) => !removals.discarded.has(getObjectId(object)))
      .flatMap(checkDeletionProtection),
  );
}

/** The removed queues and vhosts that must be unused, because the user has not consented to discard them. */
export function getGuardedRemovals({ remove, discarded }: Removals): { queues: Queue[]; vhosts: string[] } {
  const guarded = remove.filter((object) => !discarded.has(getObjectId(object)));
  return {
    queues: filterByKind(guarded, "queue"),
    vhosts: filterByKind(guarded, "vhost").map(({ name }) => name),
  };
}
