// The ownership records that a run writes before and after it applies a plan.
import { getObjectId } from "../model/identity.ts";
import { isClaimed, type OwnershipRecord } from "./ownership.ts";
import type { Plan } from "./plan.ts";

/** The old and the new claims. It is written first, so that an interrupted run leaves no object without an owner. */
export function getInterimRecord(plan: Plan): OwnershipRecord {
  const { own } = plan.records;
  const { claims } = plan.diff;
  const moveBindings = [
    ...plan.interimBindings.values().filter((binding) => !plan.live.has(getObjectId(binding))),
    ...plan.inheritedBindings.values(),
  ];
  return {
    created: own.created.union(claims.created).union(new Set(moveBindings.map(getObjectId))),
    adopted: own.adopted.union(claims.adopted).difference(claims.created),
    token: own.token,
    approvedRemovals: plan.removals.remove
      .concat(plan.removals.draining.filter((object) => plan.removals.approved.has(getObjectId(object))))
      .filter(({ kind }) => kind === "queue" || kind === "vhost")
      .map(getObjectId),
    superseded: plan.superseded,
  };
}

/** The records of the other owners that lose an object to this plan, without those objects. */
export function getTakenOverRecords({ records, diff }: Plan): [owner: string, record: OwnershipRecord][] {
  const takenIds = new Set(
    diff.adopt.filter(({ kind, origin }) => kind !== "vhost" && !origin.generated).map(getObjectId),
  );
  return [...records.others]
    .filter(([, record]) => takenIds.values().some((id) => isClaimed(record, id)))
    .map(([owner, record]) => [
      owner,
      {
        ...record,
        created: record.created.difference(takenIds),
        adopted: record.adopted.difference(takenIds),
      },
    ]);
}

/** The record after the plan has been applied. Without a `token`, the recorded one is kept. */
export const getFinalRecord = (
  { diff, removals, records, superseded, destroy, inheritedBindings }: Plan,
  token: string | undefined,
): OwnershipRecord => ({
  created: diff.claims.created.union(
    new Set(
      [
        ...removals.draining.map((object) => inheritedBindings.get(getObjectId(object)) ?? object),
        // A forwarding queue has the id of the queue that it replaces.
        ...removals.moves.map(({ from }) => from),
      ].map(getObjectId),
    ),
  ),
  adopted: diff.claims.adopted,
  token: destroy ? undefined : (token ?? records.own.token),
  superseded,
});
