// Each stack records the objects that it owns on the broker, in the global parameter `warren.owner.OWNER`.

import type { Snapshot } from "../../topology/model/snapshot.ts";
import type { Ownership, OwnershipRecord } from "../../topology/plan/ownership.ts";
import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import type { ManagementClient } from "../client/management.ts";
import { deleteGlobalParameter, readGlobalParameters, writeGlobalParameter } from "./global-parameters.ts";
import { fromStoredBinding, toStoredBinding } from "./stored-binding.ts";

const PREFIX = "warren.owner.";
const FORMAT = 1;

/** The stored format. Its field names must not change. */
interface StoredRecord {
  format: number;
  made: string[];
  adopted: string[];
  token?: string;
  /** JSON text, because the broker does not preserve every JSON value in a binding's arguments. */
  cut?: string;
  approvedRemovals?: string[];
  superseded?: string[];
}

const toStoredRecord = ({
  created,
  adopted,
  token,
  removedBindings,
  approvedRemovals,
  superseded,
}: OwnershipRecord): StoredRecord => ({
  format: FORMAT,
  made: [...created],
  adopted: [...adopted],
  token,
  cut: removedBindings && JSON.stringify(removedBindings.map(toStoredBinding)),
  approvedRemovals: approvedRemovals?.length ? approvedRemovals : undefined,
  superseded: superseded?.length ? superseded : undefined,
});

function fromStoredRecord(
  name: string,
  { format, made, adopted, token, cut, approvedRemovals, superseded }: StoredRecord,
): OwnershipRecord {
  if (format !== FORMAT)
    throw new UserError(`The record ${quoteName(name)} has format ${format}, which needs a newer Warren.`);
  return {
    created: new Set(made),
    adopted: new Set(adopted),
    token,
    removedBindings: cut ? JSON.parse(cut).map(fromStoredBinding) : undefined,
    approvedRemovals,
    superseded,
  };
}

export function readOwnershipRecords(snapshot: Snapshot, owner: string): Ownership {
  const others = new Map<string, OwnershipRecord>();
  for (const [name, value] of readGlobalParameters(snapshot, PREFIX))
    others.set(name.slice(PREFIX.length), fromStoredRecord(name, value as unknown as StoredRecord));
  const own = others.get(owner) ?? { created: new Set(), adopted: new Set() };
  others.delete(owner);
  return { own, others };
}

/** Replaces the record of `owner`, or deletes it if it has no claim and no token. */
export function writeOwnershipRecord(
  api: ManagementClient,
  owner: string,
  record: OwnershipRecord,
): Promise<void> {
  return record.created.size + record.adopted.size === 0 && record.token === undefined
    ? deleteGlobalParameter(api, PREFIX + owner)
    : writeGlobalParameter(api, PREFIX + owner, toStoredRecord(record));
}
