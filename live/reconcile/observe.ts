// Performs the reads that the stages of topology/plan/planner.ts request. It changes nothing on the broker.
import { getObjectId } from "../../topology/model/identity.ts";
import { filterByKind } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { classifyLoginUser } from "../../topology/plan/broker-restrictions.ts";
import type { DesiredState } from "../../topology/plan/desired-state.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import {
  completePlan,
  diffDesiredState,
  type Observation,
  type PlanOptions,
  scheduleChanges,
} from "../../topology/plan/planner.ts";
import { buildRebuildEstimates } from "../../topology/plan/rebuild/estimates.ts";
import { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { analyzePlan, listExclusiveQueueVhosts } from "../../topology/plan/safety.ts";
import { isBecomingQuorum } from "../../topology/safety/interruptions.ts";
import type { QueueContents, Violation } from "../../topology/safety/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import type { Session } from "../client/session.ts";
import { readExchangeEstimate, readRebuildObservation } from "../rebuild/estimate.ts";
import { describeUnfinishedOperations } from "../rebuild/index.ts";
import { checkExchangeTypes } from "../rebuild/preflight.ts";
import { addClassicConsumers } from "../state/classic-consumers.ts";
import { readOwnershipRecords } from "../state/ownership.ts";
import { readExclusiveQueues, readRequiredContents } from "../state/queue-contents.ts";
import { readQueueCounts } from "../state/queue-counts.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { assertVhostAccess, readBrokerInfo } from "./permissions.ts";

export async function observeBroker(session: Session, owner: string): Promise<Observation> {
  const { connectionConfig } = session;
  const { operatorPoliciesLocked, isInternalUser } = await readBrokerInfo(session);
  const snapshot = await readSnapshot(session.api);
  const storedUser = filterByKind(snapshot.objects, "user").find(
    ({ name }) => name === connectionConfig.username,
  );
  return {
    snapshot,
    records: readOwnershipRecords(snapshot, owner),
    loginUser: classifyLoginUser(connectionConfig, storedUser, isInternalUser),
    isManagedBroker: connectionConfig.nodes.length > 0,
    operatorPoliciesLocked,
    unfinishedOperations: describeUnfinishedOperations(snapshot),
  };
}

async function readQueueEstimates(session: Session, getRouting: () => RoutingIndex, changes: QueueRebuild[]) {
  if (changes.length === 0) return { estimates: [], backlogs: [] };
  const observation = await readRebuildObservation(session, getRouting(), changes);
  return { estimates: buildRebuildEstimates(changes, observation), backlogs: observation.backlogs };
}

async function findPlanViolations(
  session: Session,
  plan: Plan,
  { version, objects }: Snapshot,
  knownContents: Map<string, QueueContents>,
): Promise<Violation[]> {
  const { api } = session;
  const exclusive = await mapConcurrently(listExclusiveQueueVhosts(plan), (vhost) =>
    readExclusiveQueues(api, vhost),
  );
  const analysis = analyzePlan(plan, {
    version,
    objects: objects.concat(exclusive.flatMap(({ bindings }) => bindings)),
    exclusiveQueues: exclusive.flatMap(({ queues }) => queues),
  });
  const contents = await readRequiredContents(session, analysis, knownContents);
  const convertedQueues = plan.rebuilds.filter(isBecomingQuorum).map(({ from }) => from);
  await addClassicConsumers(session, version, convertedQueues, contents);
  return analysis.findViolations(contents);
}

export async function createPlan(
  session: Session,
  observation: Observation,
  desiredState: DesiredState,
  options: PlanOptions,
): Promise<Plan> {
  const { snapshot } = observation;
  const diffStage = diffDesiredState(observation, desiredState, options);
  await assertVhostAccess(session, diffStage.reads.unverifiedPermissions);
  const removedQueues = diffStage.reads.queues;
  const countsById = await readQueueCounts(session, removedQueues);

  const scheduleStage = scheduleChanges(diffStage, countsById);
  const { rebuilds, moves, exchanges } = scheduleStage.reads;
  let routing: RoutingIndex | undefined;
  const getRouting = () => (routing ??= new RoutingIndex(snapshot));
  const [rebuildReads, moveReads, exchangeEstimates, typeErrors] = await Promise.all([
    readQueueEstimates(session, getRouting, rebuilds),
    readQueueEstimates(session, getRouting, moves),
    mapConcurrently(exchanges, (change) => readExchangeEstimate(session, getRouting(), change)),
    checkExchangeTypes(session, diffStage.diff),
  ]);
  const rebuildEstimates = [...rebuildReads.estimates, ...moveReads.estimates];
  const plan = completePlan(scheduleStage, { rebuildEstimates, exchangeEstimates });

  // `countsById` also has other queues, whose counts may lag.
  const removedIds = new Set(removedQueues.map(getObjectId));
  const knownContents = new Map<string, QueueContents>([
    ...countsById.entries().filter(([id]) => removedIds.has(id)),
    ...rebuildReads.backlogs,
    ...moveReads.backlogs,
  ]);
  const violations = await findPlanViolations(session, plan, snapshot, knownContents);
  return { ...plan, errors: [...plan.errors, ...typeErrors, ...violations] };
}
