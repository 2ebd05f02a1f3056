import type { Binding } from "../model/objects.ts";

/** The ids of the objects that one stack owns on a broker. */
export interface Claims {
  created: Set<string>;
  /** Objects that existed before the stack claimed them. `destroy` does not delete them. */
  adopted: Set<string>;
}

/** What a stack stores on the broker. */
export interface OwnershipRecord extends Claims {
  /** Lets Pulumi's Commands show no change until there is work. */
  token?: string;
  /** Bindings removed from queues that are about to be deleted. The next run restores them if this one is interrupted. */
  removedBindings?: Binding[];
  /** Ids of the queues and vhosts that an unfinished update found unused. One that is used since is retained, not refused. */
  approvedRemovals?: string[];
  /** Digests of the generated passwords that were replaced. */
  superseded?: string[];
}

export interface Ownership {
  own: OwnershipRecord;
  /** By owner name. */
  others: Map<string, OwnershipRecord>;
}

export const isClaimed = ({ created, adopted }: Claims, id: string): boolean =>
  created.has(id) || adopted.has(id);

export function findOtherOwner({ others }: Ownership, id: string): string | undefined {
  for (const [owner, claims] of others) if (isClaimed(claims, id)) return owner;
  return undefined;
}
