import { toCanonicalJson } from "../../util/hash.ts";
import type { Policy, Queue, Table } from "../model/objects.ts";
import type { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { rejectsPublishes } from "../rabbitmq/queue-limits.ts";

/** A queue whose policy or operator policy changes, with its effective settings before and after. */
export interface PolicyChange {
  queue: Queue;
  before: Table;
  after: Table;
  /** The definition of the policy that currently applies to it. */
  appliedDefinition: Table;
}

export function findPolicyChanges(
  queues: Queue[],
  policiesBefore: PolicyIndex,
  policiesAfter: PolicyIndex,
): PolicyChange[] {
  const texts = new Map<Policy | undefined, string>();
  const serializePolicy = (policy: Policy | undefined) =>
    texts.getOrInsertComputed(policy, () =>
      toCanonicalJson([policy?.name, policy?.priority, policy?.definition]),
    );
  const serializeAppliedPolicies = (index: PolicyIndex, queue: Queue) =>
    serializePolicy(index.getAppliedPolicy(queue)) +
    serializePolicy(index.getAppliedPolicy(queue, "operatorPolicy"));
  return queues
    .filter(
      (queue) =>
        serializeAppliedPolicies(policiesBefore, queue) !== serializeAppliedPolicies(policiesAfter, queue),
    )
    .map((queue) => ({
      queue,
      before: policiesBefore.getSettings(queue),
      after: policiesAfter.getSettings(queue),
      appliedDefinition: policiesBefore.getAppliedPolicy(queue)?.definition ?? {},
    }));
}

/** Whether `reject-publish` must be applied before the new limit: a classic queue that receives both at once trims its backlog. */
export const needsOverflowFirst = ({ queue, before, after }: PolicyChange) =>
  rejectsPublishes(queue.type, after) && !rejectsPublishes(queue.type, before);
