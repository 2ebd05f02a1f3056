import type { TopologyConfig } from "../../config/topology.ts";
import { getOwnProperty } from "../../util/collections.ts";
import { matchesWildcardPattern } from "../../util/name-patterns.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import { GENERATED_PRIORITY, isGeneratedPolicy } from "../expand/generated-policies.ts";
import { formatObjectLabel, getObjectId, getVhostId, getVhostName } from "../model/identity.ts";
import { type BrokerObject, type Declared, filterByKind, type Policy } from "../model/objects.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import type { PlanError } from "./changes.ts";
import { type Claims, isClaimed } from "./ownership.ts";

/** Policies that this stack neither owns nor generated. */
export const findUnmanagedPolicies = (live: BrokerObject[], own: Claims): Policy[] =>
  [...filterByKind(live, "policy"), ...filterByKind(live, "operatorPolicy")].filter(
    (policy) => !isGeneratedPolicy(policy) && !isClaimed(own, getObjectId(policy)),
  );

/** Only one policy applies to an object, so this reports each unmanaged policy that matches a desired object. */
export function findPolicyOverlaps(
  desired: Declared[],
  unmanagedPolicies: Policy[],
  version: string,
): { notes: string[]; errors: PlanError[] } {
  const result = { notes: [] as string[], errors: [] as PlanError[] };
  const declared = new Set(filterByKind(desired, "policy").map(getObjectId));
  const others = unmanagedPolicies.filter(
    (policy) => policy.kind === "policy" && !declared.has(getObjectId(policy)),
  );
  if (others.length === 0) return result;
  const index = new PolicyIndex(others, version);
  const subjects = new Map<Policy, BrokerObject>();
  for (const subject of [...filterByKind(desired, "queue"), ...filterByKind(desired, "exchange")]) {
    const policy = index.getAppliedPolicy(subject);
    if (policy && !subjects.has(policy)) subjects.set(policy, subject);
  }
  for (const [policy, subject] of subjects) {
    if (policy.priority >= GENERATED_PRIORITY) {
      const reason = `it is not this stack's, and would shadow Warren's settings on ${formatObjectLabel(subject)}`;
      result.errors.push({
        object: policy,
        reason,
        fix: `Give it a priority below ${GENERATED_PRIORITY}.`,
      });
    } else {
      result.notes.push(
        `The ${formatObjectLabel(policy)} is not this stack's, and matches ${formatObjectLabel(subject)}. It competes with the topology's policies by priority; where Warren's own apply, they copy the winner's settings at each update.`,
      );
    }
  }
  return result;
}

/** Whether `object`, or the destination of a binding, is listed under its vhost's `external`. */
function isListedAsExternal(object: BrokerObject, vhosts: TopologyConfig["vhosts"]): boolean {
  if (object.kind !== "queue" && object.kind !== "exchange" && object.kind !== "binding") return false;
  const [kind, name] =
    object.kind === "binding" ? [object.destinationType, object.destination] : [object.kind, object.name];
  const patterns = getOwnProperty(vhosts, object.vhost)?.external[`${kind}s`] ?? [];
  return patterns.some((pattern) => matchesWildcardPattern(pattern, name));
}

/** Names what applications and other stacks keep in the topology's vhosts, unless `vhosts` lists it as external. */
export function describeUnmanagedObjects(
  live: Map<string, BrokerObject>,
  desiredIds: Set<string>,
  own: Claims,
  vhosts: TopologyConfig["vhosts"] = {},
): string[] {
  const labels = live
    .entries()
    .filter(
      ([id, object]) =>
        !desiredIds.has(id) && !isClaimed(own, id) && desiredIds.has(getVhostId(getVhostName(object) ?? "")),
    )
    .map(([, object]) => object)
    .filter(
      (object) => object.kind !== "permission" && !(object.kind === "policy" && isGeneratedPolicy(object)),
    )
    .filter((object) => !isListedAsExternal(object, vhosts))
    .map(formatObjectLabel)
    .toArray();
  return labels.length > 0 ? [`Not this stack's, and left alone: ${formatTruncatedList(labels, 5)}.`] : [];
}

export const describeLoginUser = (name: string) =>
  `Warren logs in as ${quoteName(name)}, so it leaves that user and its permissions as they are.`;
