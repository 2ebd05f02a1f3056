// The safety analysis: whether a sequence of steps loses a message on the observed broker. See docs/safety.md.
import { getObjectId, getQueueId, indexById } from "../model/identity.ts";
import type { Queue } from "../model/objects.ts";
import { checkBacklogs } from "./backlogs.ts";
import { EMPTY_CONTENTS } from "./contents.ts";
import { checkInterruptions, listInterruptedQueues } from "./interruptions.ts";
import { checkPaths } from "./paths.ts";
import { RouteFinder } from "./routes.ts";
import { selectAffectedQueues } from "./scope.ts";
import { createTimelines, type Timeline } from "./timeline.ts";
import type { Consent, ObservedBroker, SafetyAnalysis, Step } from "./types.ts";

const NO_CONSENT: Consent = { all: false, queueNames: new Set() };

function analyzeVhost(timeline: Timeline, exclusiveIds: ReadonlySet<string>): SafetyAnalysis {
  const { vhost, queues } = timeline.initial;
  const routes = new RouteFinder(timeline);
  const affectedNames = [...selectAffectedQueues(timeline, routes)];
  const pathViolations = checkPaths(timeline, routes);
  return {
    requiredQueues: [
      ...affectedNames.flatMap((name) => queues.get(name)?.queue ?? []),
      ...listInterruptedQueues(timeline, exclusiveIds),
    ],
    findViolations(contents, consent = NO_CONSENT) {
      const getContents = ({ name }: Pick<Queue, "name">) =>
        contents.get(getQueueId(vhost, name)) ?? EMPTY_CONTENTS;
      const contentsByName = new Map(affectedNames.map((name) => [name, getContents({ name })]));
      const context = { timeline, routes, getContents, contentsByName, consent, exclusiveIds };
      return [...checkBacklogs(context), ...checkInterruptions(context), ...pathViolations];
    },
  };
}

/**
 * Applies `steps` to the definitions of `broker`. The caller reads the contents of `requiredQueues`, and passes them to
 * `findViolations`. The steps are safe if it returns none.
 */
export function analyzeSafety(broker: ObservedBroker, steps: readonly Step[]): SafetyAnalysis {
  const exclusiveIds = new Set(broker.exclusiveQueues?.map(getObjectId));
  const analyses = createTimelines(broker, steps).map((timeline) => analyzeVhost(timeline, exclusiveIds));
  return {
    requiredQueues: [...indexById(analyses.flatMap(({ requiredQueues }) => requiredQueues)).values()],
    findViolations: (contents, consent) =>
      analyses.flatMap(({ findViolations }) => findViolations(contents, consent)),
  };
}
