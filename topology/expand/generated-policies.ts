import { computeDigest, toCanonicalJson } from "../../util/hash.ts";
import type { Exchange, Policy, Queue, Table } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { partitionNames } from "./name-partitions.ts";

/** Only one policy applies to an object, so generated ones outrank the user's and include their definitions. */
export const GENERATED_PRIORITY = 1_000_000;

export const isGeneratedPolicy = ({ kind, name, priority }: Policy) =>
  kind === "policy" && name.startsWith("warren.") && priority >= GENERATED_PRIORITY;

export interface PolicyRequest {
  subject: Queue | Exchange;
  definition: Table;
}

/**
 * Returns policies that apply each request's definition to exactly its subject, with patterns that `version` accepts.
 * Subjects with equal definitions share a policy, because each policy write re-matches every queue of the vhost.
 */
export function generatePolicies(
  requests: PolicyRequest[],
  prefix: string,
  priority: number,
  version: string,
): Policy[] {
  const { maxPatternBytes } = getCapabilities(version);
  const groups = Map.groupBy(requests, ({ subject, definition }) =>
    toCanonicalJson([subject.vhost, subject.kind, definition]),
  );
  return [...groups.values()].flatMap((group) => {
    const { subject, definition } = group[0] as PolicyRequest;
    const names = group.map(({ subject }) => subject.name);
    return partitionNames(names, maxPatternBytes).map(
      ({ suffix, pattern }): Policy => ({
        kind: "policy",
        vhost: subject.vhost,
        name: `${prefix}${computeDigest([subject.kind, definition])}${suffix}`,
        pattern,
        applyTo: `${subject.kind}s`,
        priority,
        definition,
      }),
    );
  });
}
