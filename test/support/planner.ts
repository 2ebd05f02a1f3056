// Runs the planner on a fabricated broker.
import { loadTopology } from "../../config/load.ts";
import { formatObjectLabel, getObjectId, getQueueId } from "../../topology/model/identity.ts";
import { completePlan, diffDesiredState, scheduleChanges } from "../../topology/plan/planner.ts";
import { analyzePlan, listExclusiveQueueVhosts } from "../../topology/plan/safety.ts";

export const VHOST = "shop";

export const createClaims = (objects = [], adoptedObjects = []) => ({
  created: new Set(objects.map(getObjectId)),
  adopted: new Set(adoptedObjects.map(getObjectId)),
});

/** A topology with the one vhost `VHOST`. */
export const buildTopology = (vhost, rest = {}) => ({
  vhosts: { [VHOST]: { unroutable: "drop", ...vhost } },
  ...rest,
});

/** Plans `topology` on a broker that has `objects`. `counts` is by queue name, and other queues are unused. */
export function planTopology(
  topology,
  {
    objects = [],
    own = createClaims(objects),
    others = {},
    counts = {},
    bindings = [],
    exclusiveQueues = [],
    mode = "pause",
    refusal = undefined,
    version = "4.3.6",
    observation = {},
    desiredState = {},
    options = {},
  } = {},
) {
  const adminPermission = {
    kind: "permission",
    vhost: VHOST,
    user: "admin",
    configure: ".*",
    write: ".*",
    read: ".*",
  };
  const hasVhost = objects.some(({ kind }) => kind === "vhost");
  const diffStage = diffDesiredState(
    {
      snapshot: {
        version,
        objects: hasVhost ? [adminPermission, ...objects] : objects,
        globalParameters: new Map(),
      },
      records: { own, others: new Map(Object.entries(others)) },
      loginUser: { name: "admin", authenticatedInternally: true, authorizedInternally: true },
      isManagedBroker: false,
      operatorPoliciesLocked: false,
      unfinishedOperations: [],
      ...observation,
    },
    {
      config: loadTopology([], topology).config,
      owner: "test",
      secrets: { passwords: {}, passwordHashes: {}, uris: {} },
      generatedPasswords: {},
      takeOver: [],
      ...desiredState,
    },
    options,
  );
  // Only what a stage requests is supplied, so that a missing read fails a test.
  const readCounts = (queueNames) =>
    new Map(
      queueNames.map((name) => [getQueueId(VHOST, name), { messages: 0, consumers: 0, ...counts[name] }]),
    );
  const getNames = (queues) => queues.map(({ name }) => name);

  const scheduleStage = scheduleChanges(diffStage, readCounts(getNames(diffStage.reads.queues)));
  const { reads } = scheduleStage;
  const estimate = { mode, notes: ["a note"], refusal };
  const plan = completePlan(scheduleStage, {
    rebuildEstimates: [...reads.rebuilds, ...reads.moves].map(({ from }) => ({
      ...estimate,
      queue: from,
      messages: 7,
      consumers: 1,
      expectedPauseMs: 115,
    })),
    exchangeEstimates: reads.exchanges.map(() => estimate),
  });
  const { requiredQueues, findViolations } = analyzePlan(plan, {
    ...diffStage.observation.snapshot,
    ...(listExclusiveQueueVhosts(plan).has(VHOST) && {
      objects: [...diffStage.observation.snapshot.objects, ...bindings],
      exclusiveQueues,
    }),
  });
  const violations = findViolations(readCounts(getNames(requiredQueues)));
  return { ...plan, errors: [...plan.errors, ...violations], requiredQueues };
}

/** The objects of a broker to which `topology` was applied. */
export const getAppliedObjects = (topology, settings = {}) =>
  planTopology(topology, settings).desired.map(({ origin, ...object }) => object);

/** Plans the change from the topology `before` to `after`. `unmanaged` objects exist too, and have no owner. */
export function planChange(before, after, { unmanaged = [], ...settings } = {}) {
  const applied = getAppliedObjects(before, { version: settings.version });
  return planTopology(after, {
    objects: [...applied, ...unmanaged],
    own: createClaims(applied),
    ...settings,
  });
}

export const formatErrors = ({ errors }) =>
  errors.map(({ object, reason }) => `${formatObjectLabel(object)}: ${reason}`);
