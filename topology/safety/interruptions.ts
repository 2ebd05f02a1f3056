// The violations of steps that interrupt clients or nodes, which queues and consumers of some kinds do not survive.
import { formatCount, formatTruncatedList } from "../../util/text.ts";
import { getObjectId } from "../model/identity.ts";
import type { Queue, Table } from "../model/objects.ts";
import { getLimit } from "../rabbitmq/queue-limits.ts";
import {
  type ContentsContext,
  describeConsent,
  describeQueueCounts,
  hasMessages,
  mayDiscard,
} from "./contents.ts";
import type { RouteFinder } from "./routes.ts";
import type { Timeline } from "./timeline.ts";
import type { QueueContents, Violation } from "./types.ts";
import type { VhostState } from "./vhost-state.ts";

export interface InterruptionContext extends ContentsContext {
  timeline: Timeline;
  routes: RouteFinder;
  exclusiveIds: ReadonlySet<string>;
}

type Loss = { reason: string; remedy: string } | undefined;

const FEATURE_EFFECTS = {
  exclusive: "a quorum queue would not keep its exclusive consumer exclusive",
  "global-prefetch": "a quorum queue refuses consumers whose channel uses global prefetch",
};
const FEATURE_FIXES = {
  exclusive: "Use `singleActiveConsumer` instead, and deploy the consumer without the exclusive flag first.",
  "global-prefetch": "Deploy the consumer with a per-consumer prefetch (`global: false`) first.",
};

export const isBecomingQuorum = ({ from, to }: { from: Queue; to: Queue }): boolean =>
  from.type === "classic" && to.type === "quorum";

function checkConsumers({ timeline, getContents }: InterruptionContext): Violation[] {
  const rebuilds = timeline
    .listSteps("rebuildQueues")
    .flatMap(({ objects }) => objects.filter(isBecomingQuorum));
  return rebuilds.flatMap(({ from }) =>
    [...Map.groupBy(getContents(from).classicConsumers ?? [], ({ feature }) => feature)].map(
      ([feature, consumers]): Violation => ({
        kind: "consumer",
        object: from,
        reason: `${FEATURE_EFFECTS[feature]}: ${formatTruncatedList(consumers.map(({ label }) => label))}`,
        fix: FEATURE_FIXES[feature],
      }),
    ),
  );
}

function findDisconnectLoss(context: InterruptionContext, state: VhostState, queue: Queue): Loss {
  const contents = context.getContents(queue);
  const isExclusive = context.exclusiveIds.has(getObjectId(queue));
  // An auto-delete queue is deleted only when its last consumer is cancelled.
  if (!isExclusive && !(queue.autoDelete && contents.consumers > 0)) return undefined;
  const isBound = context.routes.listQueueBindings(state, queue.name).length > 0;
  if (!hasMessages(contents) && !isBound) return undefined;
  const loss = hasMessages(contents)
    ? `with ${describeQueueCounts(contents)}`
    : "and it would miss what is published until its client binds it again";
  return {
    reason: `it is ${isExclusive ? "exclusive" : "auto-delete"}, so closing its client's connection would delete it, ${loss}`,
    remedy: "Stop that client first, or give it a durable queue.",
  };
}

function findRestartLoss(context: InterruptionContext, state: VhostState, queue: Queue): Loss {
  const contents = context.getContents(queue);
  if (queue.type !== "classic" || !hasMessages(contents)) return undefined;
  const isClientBound =
    context.exclusiveIds.has(getObjectId(queue)) || (queue.autoDelete && contents.consumers > 0);
  const remedy = "Let it drain, or make it a quorum queue first.";
  if (!queue.durable || isClientBound)
    return { reason: `a restart would delete it with ${describeQueueCounts(contents)}`, remedy };
  if (contents.transientMessages)
    return {
      reason: `a restart would drop ${formatCount(contents.transientMessages, "transient message")}`,
      remedy,
    };
  const key = findExceededLimit(state.policyIndex.getSettings(queue), contents);
  if (!key) return undefined;
  // Whatever its overflow setting. Its dead-letter queue may not have started by then.
  return {
    reason: `it has ${describeQueueCounts(contents)}, and a classic queue drops what exceeds its ${key} when it starts`,
    remedy: "Let it drain, or raise the limit first.",
  };
}

function findExceededLimit(settings: Table, { messages = Infinity, bytes = 0 }: QueueContents) {
  if (messages > getLimit(settings, "max-length")) return "max-length";
  return bytes > getLimit(settings, "max-length-bytes") ? "max-length-bytes" : undefined;
}

function findDataLoss({ getContents }: InterruptionContext, _: VhostState, queue: Queue): Loss {
  const contents = getContents(queue);
  if (!hasMessages(contents)) return undefined;
  return { reason: `it would be deleted with ${describeQueueCounts(contents)}`, remedy: "Drain it first." };
}

const CHECKS = {
  disconnectClients: { kind: "disconnect", findLoss: findDisconnectLoss },
  restartNode: { kind: "restart", findLoss: findRestartLoss },
  deleteData: { kind: "in-use", findLoss: findDataLoss },
} as const;

/** The queues whose contents `checkInterruptions` needs, other than the rebuilt ones. */
export function listInterruptedQueues({ transitions }: Timeline, exclusiveIds: ReadonlySet<string>): Queue[] {
  return transitions.flatMap(({ step }) => {
    if (step.action === "deleteData") return step.objects;
    if (step.action === "restartNode") return step.objects.filter(({ type }) => type === "classic");
    if (step.action !== "disconnectClients") return [];
    return step.objects.filter((queue) => queue.autoDelete || exclusiveIds.has(getObjectId(queue)));
  });
}

export function checkInterruptions(context: InterruptionContext): Violation[] {
  const { timeline, consent } = context;
  const violations = checkConsumers(context);
  for (const { step, before } of consent.all ? [] : timeline.transitions) {
    if (step.action !== "disconnectClients" && step.action !== "restartNode" && step.action !== "deleteData")
      continue;
    const { kind, findLoss } = CHECKS[step.action];
    for (const queue of step.objects) {
      const loss = mayDiscard(consent, queue) ? undefined : findLoss(context, before, queue);
      if (loss)
        violations.push({
          kind,
          object: queue,
          reason: loss.reason,
          fix: `${loss.remedy} ${describeConsent(queue)}`,
        });
    }
  }
  return violations;
}
