import { UserError } from "../../util/errors.ts";
import { formatTruncatedList } from "../../util/text.ts";
import { formatObjectLabel, getDestinationId, getObjectId, indexById } from "../model/identity.ts";
import type { BrokerObject } from "../model/objects.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { DEFAULT_VERSION } from "../rabbitmq/versions.ts";
import { diffObjects } from "./diff.ts";

export interface Mismatch {
  object: BrokerObject;
  differences: string[];
}

const MAX_LISTED_MISMATCHES = 30;

/** The broker accepted every write, but does not have the desired state. */
export class VerificationError extends UserError {
  readonly mismatches: Mismatch[];

  constructor(mismatches: Mismatch[]) {
    const lines = mismatches.map(
      ({ object, differences }) => `\n  ${formatObjectLabel(object)}: ${differences.join("; ")}`,
    );
    super(
      `The broker still differs from the topology; something else may be changing it:${formatTruncatedList(lines, MAX_LISTED_MISMATCHES)}`,
    );
    this.mismatches = mismatches;
  }
}

/** The broker may reorder tags. */
const withSortedTags = (object: BrokerObject): BrokerObject =>
  "tags" in object && object.tags ? { ...object, tags: object.tags.toSorted() } : object;

/** Whether `object` is, or is bound to, a queue that the broker deletes when it is unused. `objects` is by id. */
export function canVanish(
  object: BrokerObject,
  objects: Map<string, BrokerObject>,
  policies: PolicyIndex,
): boolean {
  const queue = object.kind === "binding" ? objects.get(getDestinationId(object)) : object;
  return queue?.kind === "queue" && (queue.autoDelete || "expires" in policies.getSettings(queue));
}

/**
 * Throws a VerificationError unless `actual` contains an equal object for each of `expected`. A queue that has expired
 * on a broker of `version`, and its bindings, are no difference.
 */
export function assertObjectsApplied(
  expected: BrokerObject[],
  actual: BrokerObject[],
  version = DEFAULT_VERSION,
): void {
  const actualById = indexById(actual);
  let hasVanished: ((object: BrokerObject) => boolean) | undefined;
  const createVanishedTest = () => {
    const [expectedById, policies] = [indexById(expected), new PolicyIndex(actual, version)];
    return (object: BrokerObject) =>
      !(object.kind === "binding" && actualById.has(getDestinationId(object))) &&
      canVanish(object, expectedById, policies);
  };
  const mismatches = expected.flatMap((object) => {
    const existing = actualById.get(getObjectId(object));
    if (!existing) hasVanished ??= createVanishedTest();
    if (!existing && hasVanished?.(object)) return [];
    const differences = existing
      ? diffObjects(withSortedTags(existing), withSortedTags(object))
      : ["missing"];
    return differences.length > 0 ? [{ object, differences }] : [];
  });
  if (mismatches.length > 0) throw new VerificationError(mismatches);
}
