import type { BrokerObject, Declared, Permission, Policy, Vhost } from "../model/objects.ts";
import type { Consent } from "../safety/types.ts";
import type { PlanError } from "./changes.ts";
import type { Diff } from "./diff.ts";
import type { OverridePolicies } from "./override-policies.ts";
import type { Ownership } from "./ownership.ts";
import type { PolicyChange } from "./policy-changes.ts";
import type { ExchangeEstimate, RebuildEstimate } from "./rebuild/types.ts";
import type { RemovalInput, Removals } from "./removals.ts";
import type { Replacements } from "./replacements.ts";

/** The changes that bring a broker to a desired state. See planner.ts for how it is computed. */
export interface Plan extends Replacements {
  /** The broker's objects by id, without temporary ones. */
  live: Map<string, BrokerObject>;
  desired: Declared[];
  records: Ownership;
  diff: Diff;
  removals: Removals;
  /** For the queues that are neither rebuilt nor removed. */
  policyChanges: PolicyChange[];
  overrides: OverridePolicies;
  /** Left by an interrupted run. */
  staleOverrides: Policy[];
  /** For each rebuild, then each move. */
  rebuildEstimates: RebuildEstimate[];
  exchangeEstimates: ExchangeEstimate[];
  /** Permissions that Warren grants itself on a broker that it runs. */
  grants: Permission[];
  /** The permissions whose change makes the broker close connections. */
  disconnectingChanges: Set<BrokerObject>;
  /** For the ownership record. */
  superseded: string[];
  /** The plan must not be applied unless this is empty. */
  errors: PlanError[];
  notes: string[];
  /** Descriptions of the operations that an interrupted run left. */
  unfinished: string[];
  destroy?: RemovalInput["destroy"];
  consent: Consent;
  /** Dropped vhosts that are released, because they contain objects of other owners. */
  nonEmptyVhosts: Vhost[];
}

/** Whether applying `plan` would change an object or its ownership, or finish an interrupted run. */
export const hasChanges = ({ diff, removals, grants, unfinished }: Plan): boolean =>
  [
    diff.create,
    diff.update,
    diff.adopt,
    removals.remove,
    removals.moves,
    removals.release,
    grants,
    unfinished,
  ].some(({ length }) => length > 0);

/** Whether the broker already has the desired state. A refused change is a difference too. */
export const isConverged = (plan: Plan): boolean => !hasChanges(plan) && plan.errors.length === 0;
