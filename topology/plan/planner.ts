// Planning is pure, and has three stages. The first two return `reads`, which live/reconcile performs on the broker
// and passes to the next stage: diffDesiredState, scheduleChanges, completePlan. Then safety.ts analyses the plan.

import { addForwardingObjects } from "../expand/forwarding.ts";
import { expandTopology } from "../expand/index.ts";
import { getObjectId, getVhostName, indexById, isUserOrItsPermission } from "../model/identity.ts";
import { filterByKind, isTemporary } from "../model/objects.ts";
import type { Snapshot } from "../model/snapshot.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";

import type { Consent } from "../safety/types.ts";
import { checkInternalLogins, checkLockedOperatorPolicies, type LoginUser } from "./broker-restrictions.ts";
import type { PlanError, QueueCounts } from "./changes.ts";
import { type DesiredState, resolveDesiredObject } from "./desired-state.ts";
import { diffTopology } from "./diff.ts";
import { type DiscardConsent, NO_DISCARD_CONSENT } from "./discard.ts";
import { findOverridePolicies } from "./override-policies.ts";
import type { Ownership } from "./ownership.ts";
import { createPermissionError, findDisconnectingChanges, findMissingPermissions } from "./permissions.ts";
import type { Plan } from "./plan.ts";
import { findPolicyChanges } from "./policy-changes.ts";
import type { ExchangeEstimate, RebuildEstimate } from "./rebuild/types.ts";
import { assertNoPlanErrors } from "./refusals.ts";
import {
  classifyDroppedObjects,
  getGuardedRemovals,
  partitionRemovals,
  type RemovalInput,
  type Removals,
  retainDrainingQueues,
  retainNonEmptyVhosts,
} from "./removals.ts";
import { trackSupersededPasswords } from "./superseded-passwords.ts";
import { planSwitches } from "./switches.ts";
import {
  describeLoginUser,
  describeUnmanagedObjects,
  findPolicyOverlaps,
  findUnmanagedPolicies,
} from "./unmanaged-objects.ts";

/** What is read from the broker before planning starts. */
export interface Observation {
  snapshot: Snapshot;
  records: Ownership;
  loginUser: LoginUser;
  /** Whether Warren has access to the broker's containers, and so may grant itself permissions. */
  isManagedBroker: boolean;
  operatorPoliciesLocked: boolean;
  /** Descriptions of the journaled operations that an interrupted run left. */
  unfinishedOperations: string[];
}

export interface PlanOptions {
  destroy?: RemovalInput["destroy"];
  discardConsent?: DiscardConsent;
}

/** Stage 1: compares definitions. Throws a PlanRefusal if the login user lacks the permissions that later reads need. */
export function diffDesiredState(
  observation: Observation,
  desiredState: DesiredState,
  options: PlanOptions = {},
) {
  const { snapshot, records, loginUser, isManagedBroker } = observation;
  const { config, owner, takeOver } = desiredState;
  const permanentObjects = snapshot.objects.filter((object) => !isTemporary(object));
  const live = indexById(permanentObjects);
  const unmanagedPolicies = findUnmanagedPolicies(permanentObjects, records.own);
  const { version } = snapshot;
  const expanded = expandTopology(config, { version }, owner, unmanagedPolicies).model;
  const model = addForwardingObjects(expanded, live, { owner, version });
  const desired = model.objects
    .filter((object) => !isUserOrItsPermission(loginUser.name, object))
    .map((object) => resolveDesiredObject(object, live, records, desiredState));
  const diff = diffTopology(desired, live, records, takeOver);
  const written = [...diff.create, ...diff.update.map(({ to }) => to)];
  const removalInput: RemovalInput = {
    model,
    desiredIds: new Set(model.objects.map(getObjectId)),
    live,
    ownership: records,
    takeOver,
    loginUser: loginUser.name,
    destroy: options.destroy,
  };
  const removals = classifyDroppedObjects(removalInput);
  const { all, queueNames } = options.discardConsent ?? NO_DISCARD_CONSENT;
  for (const queue of filterByKind(removals.remove, "queue"))
    if (queueNames.has(queue.name)) removals.discarded.add(getObjectId(queue));
  const consent: Consent = { all, queueNames, objectIds: removals.discarded };

  // Counting messages needs permissions too, so on its own broker Warren takes them in every vhost from the start.
  const missingPermissions = findMissingPermissions(
    [...(isManagedBroker ? desired : written), ...getDeletedObjects(removals)],
    live,
    loginUser.name,
  );
  const grants = loginUser.authorizedInternally ? missingPermissions : [];
  if (!isManagedBroker && grants.length > 0)
    assertNoPlanErrors([...grants.map(createPermissionError), ...diff.errors]);

  const reads = {
    ...getGuardedRemovals(removals),
    /** An external backend's permissions are not in the definitions, so only a connection attempt can test them. */
    unverifiedPermissions: loginUser.authorizedInternally ? [] : missingPermissions,
  };
  return {
    observation,
    desiredState,
    options,
    live,
    unmanagedPolicies,
    desired,
    diff,
    written,
    removalInput,
    removals,
    consent,
    grants,
    reads,
  };
}

const getDeletedObjects = ({ remove, moves }: Removals) => [...remove, ...moves.map(({ from }) => from)];

type DiffStage = ReturnType<typeof diffDesiredState>;

/** Retains the dropped objects that queued messages or retained objects need. */
function retainNeededObjects(
  stage: DiffStage,
  countsById: Map<string, QueueCounts>,
  getPolicies: () => PolicyIndex,
): Removals {
  const { removals: candidates, removalInput, options, reads } = stage;
  const removals = {
    ...candidates,
    release: [...candidates.release],
    draining: [],
    errors: [...candidates.errors],
  };
  if (!options.destroy && countsById.size > 0) retainDrainingQueues(removals, countsById, getPolicies());
  if (reads.vhosts.length > 0) retainNonEmptyVhosts(removals, removalInput);
  return removals;
}

/** Stage 2: determines how each change is made. `countsById` has the queues of the first stage's `reads`. */
export function scheduleChanges(stage: DiffStage, countsById: Map<string, QueueCounts>) {
  const { observation, desiredState, live, diff, written } = stage;
  const { objects, version } = observation.snapshot;
  const { owner } = desiredState;
  const getPoliciesBefore = () => new PolicyIndex(objects, version);
  const removals = retainNeededObjects(stage, countsById, getPoliciesBefore);
  const deletedIds = new Set(getDeletedObjects(removals).map(getObjectId));
  const after = new Map(live);
  for (const object of written) after.set(getObjectId(object), object);
  for (const id of deletedIds) after.delete(id);

  const staleOverrides = findOverridePolicies(owner, objects);
  const otherOwnersOverrides = filterByKind(objects, "policy").filter(
    (policy) => isTemporary(policy) && !staleOverrides.includes(policy),
  );
  const policiesAfter = new PolicyIndex([...after.values(), ...otherOwnersOverrides], version);
  // A removed vhost keeps its policies until it is deleted, so its queues need no overrides.
  const policyVhosts = new Set(
    [...written, ...partitionRemovals(removals.remove).individual, ...staleOverrides]
      .filter(({ kind }) => kind === "policy" || kind === "operatorPolicy")
      .map(getVhostName),
  );
  const queues = filterByKind([...live.values()], "queue").filter(({ vhost }) => policyVhosts.has(vhost));
  const allPolicyChanges =
    queues.length > 0 ? findPolicyChanges(queues, getPoliciesBefore(), policiesAfter) : [];
  const rebuiltIds = new Set(
    diff.update.filter(({ to }) => to.kind === "queue").map(({ to }) => getObjectId(to)),
  );
  const policyChanges = allPolicyChanges.filter(
    ({ queue }) => !rebuiltIds.has(getObjectId(queue)) && !deletedIds.has(getObjectId(queue)),
  );
  const { overrides, replacements } = planSwitches(diff, removals, {
    owner,
    version,
    live,
    after,
    getPoliciesBefore,
    policiesAfter,
    policyChanges: allPolicyChanges,
  });

  const rebuilds = replacements.rebuilds.map((rebuild) => ({
    ...rebuild,
    consent: stage.consent,
  }));
  const reads = { rebuilds, moves: replacements.moves, exchanges: replacements.exchanges };
  return {
    ...stage,
    removals,
    nonEmptyVhosts: filterByKind(stage.removals.remove, "vhost").filter((vhost) =>
      removals.release.includes(vhost),
    ),
    policyChanges,
    overrides,
    staleOverrides,
    replacements: { ...replacements, rebuilds },
    reads,
  };
}

type ScheduleStage = ReturnType<typeof scheduleChanges>;

/** The results of the second stage's `reads`. */
export interface Measurements {
  /** For each rebuild, then each move. */
  rebuildEstimates: RebuildEstimate[];
  exchangeEstimates: ExchangeEstimate[];
}

function checkBrokerRestrictions({
  observation,
  diff,
  written,
  removals,
  replacements,
}: ScheduleStage): PlanError[] {
  const replaced = [...replacements.exchanges, ...replacements.rebuilds, ...replacements.moves].map(
    ({ from }) => from,
  );
  return [
    ...checkInternalLogins(observation.loginUser, diff.create, replaced),
    ...(observation.operatorPoliciesLocked
      ? checkLockedOperatorPolicies([...written, ...partitionRemovals(removals.remove).individual])
      : []),
  ];
}

/** Stage 3: assembles the plan. Its `errors` still lack the violations of `analyzePlan`. */
export function completePlan(stage: ScheduleStage, measurements: Measurements): Plan {
  const {
    observation,
    desiredState,
    live,
    desired,
    diff,
    written,
    removals,
    grants,
    replacements,
    staleOverrides,
  } = stage;
  const { records, loginUser, snapshot } = observation;
  const { rebuildEstimates, exchangeEstimates } = measurements;
  const { model, desiredIds } = stage.removalInput;
  const overlaps = findPolicyOverlaps(desired, stage.unmanagedPolicies, snapshot.version);
  const passwords = trackSupersededPasswords(written, live, records.own.superseded ?? [], desiredState);
  return {
    ...replacements,
    live,
    desired,
    records,
    diff,
    removals,
    policyChanges: stage.policyChanges,
    overrides: stage.overrides,
    staleOverrides,
    rebuildEstimates,
    exchangeEstimates,
    destroy: stage.options.destroy,
    consent: stage.consent,
    nonEmptyVhosts: stage.nonEmptyVhosts,
    grants,
    disconnectingChanges: findDisconnectingChanges(
      [...written, ...grants, ...removals.remove],
      live,
      snapshot.version,
    ),
    superseded: passwords.superseded,
    errors: [
      ...diff.errors,
      ...passwords.errors,
      ...removals.errors,
      ...overlaps.errors,
      ...checkBrokerRestrictions(stage),
      ...replacements.exchanges.flatMap(({ from }, index) => {
        const refusal = exchangeEstimates[index]?.refusal;
        return refusal ? [{ object: from, ...refusal }] : [];
      }),
      ...rebuildEstimates.flatMap(({ queue, refusal }) => (refusal ? [{ object: queue, ...refusal }] : [])),
    ],
    notes: [
      ...overlaps.notes,
      ...describeUnmanagedObjects(live, desiredIds, records.own, desiredState.config.vhosts),
      ...(desired.length < model.objects.length ? [describeLoginUser(loginUser.name)] : []),
    ],
    unfinished: [
      ...observation.unfinishedOperations,
      ...(staleOverrides.length > 0 || records.own.removedBindings
        ? ["an update that changes policies or removes queues"]
        : []),
    ],
  };
}
