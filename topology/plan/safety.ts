// Passes a plan's steps to the safety analysis.
import { getObjectId, getVhostId } from "../model/identity.ts";
import { type BrokerObject, filterByKind } from "../model/objects.ts";
import { analyzeSafety } from "../safety/index.ts";
import type { ObservedBroker, SafetyAnalysis, Step, Violation } from "../safety/types.ts";
import { getApplySteps, getRemovalBatches } from "./apply-steps.ts";
import type { PlanError } from "./changes.ts";
import { hasChanges, type Plan } from "./plan.ts";

const STEP_ACTIONS = new Set(["write", "delete", "replaceExchanges", "rebuildQueues", "moveQueues"]);
const DESTROY_FIX = "Drain it and stop its consumers, or set WARREN_DISCARD=all.";

function listDisconnectedVhosts({ rebuildEstimates, exchangeEstimates, exchanges }: Plan): Set<string> {
  return new Set([
    ...rebuildEstimates.filter(({ mode }) => mode === "disconnect").map(({ queue }) => queue.vhost),
    ...exchanges
      .filter((_, index) => exchangeEstimates[index]?.mode === "disconnect")
      .map(({ from }) => from.vhost),
  ]);
}

/** The vhosts in which `plan` can affect an exclusive queue, by closing its connection or by removing its route. */
export function listExclusiveQueueVhosts(plan: Plan): Set<string> {
  const vhosts = listDisconnectedVhosts(plan);
  for (const object of [...plan.removals.remove, ...plan.nonEmptyVhosts]) {
    if (object.kind === "vhost") vhosts.add(object.name);
    if (object.kind === "queue" || object.kind === "exchange") vhosts.add(object.vhost);
  }
  return vhosts;
}

/** The steps of `plan` that change definitions or close connections, in order. */
export function listPlanSteps(plan: Plan, { objects, exclusiveQueues = [] }: ObservedBroker): Step[] {
  const disconnectedVhosts = listDisconnectedVhosts(plan);
  const clientQueues = [
    ...filterByKind(objects, "queue").filter(({ autoDelete }) => autoDelete),
    ...exclusiveQueues,
  ];
  const { vhostQueues, batches } = getRemovalBatches(plan);
  return [
    {
      action: "disconnectClients",
      objects: clientQueues.filter(({ vhost }) => disconnectedVhosts.has(vhost)),
    },
    ...(getApplySteps(plan).filter(({ action }) => STEP_ACTIONS.has(action)) as Step[]),
    ...[vhostQueues, ...batches].map((objects: BrokerObject[]): Step => ({ action: "delete", objects })),
  ];
}

/** Analyses `plan` under its own consent. */
export function analyzePlan(plan: Plan, broker: ObservedBroker): SafetyAnalysis {
  const { consent, destroy, nonEmptyVhosts, removals } = plan;
  const steps = analyzeSafety(broker, hasChanges(plan) ? listPlanSteps(plan, broker) : []);
  // Such a vhost stays, but its permissions go, so it must be as unused as one that is deleted.
  const releases = analyzeSafety(broker, [{ action: "delete", objects: nonEmptyVhosts }]);
  const withDestroyFix = (violation: Violation) =>
    destroy && violation.kind === "in-use" ? { ...violation, fix: DESTROY_FIX } : violation;
  return {
    requiredQueues: [...steps.requiredQueues, ...releases.requiredQueues],
    findViolations(contents) {
      if (destroy?.discard) {
        const objectIds = new Set(filterByKind(broker.objects, "vhost").map(({ name }) => getVhostId(name)));
        return steps.findViolations(contents, { ...consent, objectIds });
      }
      // The first analysis reports the queues that are removed individually.
      const objectIds = new Set(nonEmptyVhosts.length > 0 ? removals.remove.map(getObjectId) : []);
      return [
        ...steps.findViolations(contents, consent),
        ...releases.findViolations(contents, { ...consent, objectIds }),
      ].map(withDestroyFix);
    },
  };
}

/** The errors of a `destroy` plan that still matter when the whole broker is deleted. Broken routes do not. */
export const listDataLossErrors = ({ errors, removals }: Plan): PlanError[] =>
  errors.filter((error) => removals.errors.includes(error) || ("kind" in error && error.kind === "in-use"));
