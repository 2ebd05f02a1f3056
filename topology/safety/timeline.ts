// Applies steps to the observed objects, and records each vhost's state after each step.
import { getVhostName } from "../model/identity.ts";
import { type BrokerObject, filterByKind, isTemporary } from "../model/objects.ts";
import type { ObservedBroker, Step } from "./types.ts";
import { type ObjectChanges, type QueueState, VhostState } from "./vhost-state.ts";

export interface Transition {
  /** Restricted to the vhost. */
  step: Step;
  before: VhostState;
  after: VhostState;
}

type StepObject = Step["objects"][number];

const ANALYZED_KINDS = new Set([
  "vhost",
  "queue",
  "exchange",
  "binding",
  "policy",
  "operatorPolicy",
  "parameter",
]);

function getAnalyzedVhost(item: StepObject): string | undefined {
  if (!("kind" in item)) return item.to.vhost;
  return ANALYZED_KINDS.has(item.kind) ? getVhostName(item) : undefined;
}

function getObjectChanges(step: Step, state: VhostState): ObjectChanges | undefined {
  switch (step.action) {
    case "write":
      return { written: step.objects };
    case "delete": {
      if (!step.objects.some(({ kind }) => kind === "vhost")) return { deleted: step.objects };
      const queues = state.queues.values().map(({ queue }) => queue);
      return { deleted: [...queues, ...state.exchanges.values(), ...state.parameters.values()] };
    }
    case "rebuildQueues":
      return {
        written: step.objects.map(({ to }) => to),
        deleted: step.objects.flatMap(({ settingsPolicy }) => state.findPolicy(settingsPolicy) ?? []),
      };
    case "moveQueues":
      return {
        written: step.objects.flatMap(({ to, bindings, carry }) => [
          ...bindings,
          ...carry.map((binding) => ({ ...binding, destination: to.name })),
        ]),
        deleted: step.objects.flatMap(({ from, settingsPolicy }) =>
          [from, state.findPolicy(settingsPolicy) ?? []].flat(),
        ),
      };
    case "replaceExchanges":
      return {
        written: step.objects.flatMap(({ to, add }) => [to, ...add]),
        deleted: step.objects.flatMap(({ remove }) => remove),
      };
    default:
      return undefined;
  }
}

/** The states through which steps take one vhost. */
export class Timeline {
  readonly initial: VhostState;
  readonly final: VhostState;
  readonly transitions: Transition[] = [];
  /** The name of each moved queue's target. */
  private readonly moveTargets = new Map<string, string>();

  constructor(initial: VhostState, steps: Step[]) {
    this.initial = initial;
    let before = initial;
    for (const step of steps) {
      const changes = getObjectChanges(step, before);
      const after = changes ? before.applyChanges(changes) : before;
      this.transitions.push({ step, before, after });
      if (step.action === "moveQueues")
        for (const { from, to } of step.objects) this.moveTargets.set(from.name, to.name);
      before = after;
    }
    this.final = before;
  }

  /** The queue that has, in `state`, the backlog that the queue `name` had initially. */
  findSuccessor(state: VhostState, name: string): QueueState | undefined {
    return state.queues.get(this.resolveQueueName(state, name));
  }

  /** The queue that the default exchange delivers to in `state` for the key `name`. A moved queue's name is forwarded. */
  resolveQueueName(state: VhostState, name: string): string {
    return state.queues.has(name) ? name : (this.moveTargets.get(name) ?? name);
  }

  listSteps<Action extends Step["action"]>(action: Action) {
    return this.transitions.flatMap(({ step }) =>
      step.action === action ? [step as Step & { action: Action }] : [],
    );
  }

  /** The objects that `delete` steps name. */
  listDeleted<Kind extends BrokerObject["kind"]>(kind: Kind) {
    return this.listSteps("delete").flatMap(({ objects }) => filterByKind<Kind, BrokerObject>(objects, kind));
  }
}

/** Returns a timeline for each existing vhost that `steps` affect. A new vhost has no messages or clients. */
export function createTimelines(broker: ObservedBroker, steps: readonly Step[]): Timeline[] {
  const stepsByVhost = new Map<string, Step[]>();
  for (const { action, objects } of steps) {
    for (const [vhost, vhostObjects] of Map.groupBy<string | undefined, StepObject>(
      objects,
      getAnalyzedVhost,
    ))
      if (vhost !== undefined)
        stepsByVhost.getOrInsert(vhost, []).push({ action, objects: vhostObjects } as Step);
  }
  if (stepsByVhost.size === 0) return [];
  const objectsByVhost = Map.groupBy([...broker.objects, ...(broker.exclusiveQueues ?? [])], getVhostName);
  return [...stepsByVhost].flatMap(([vhost, vhostSteps]) => {
    // A temporary policy is retained, because it determines the settings of other queues.
    const written = objectsByVhost
      .get(vhost)
      ?.filter((object) => object.kind === "policy" || !isTemporary(object));
    return written
      ? new Timeline(new VhostState({ vhost, version: broker.version }, { written }), vhostSteps)
      : [];
  });
}
