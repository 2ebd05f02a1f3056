// The default exchange routes by queue name, so a move replaces the old queue with a forwarding queue of the same
// name. Each message expires on arrival, and is dead-lettered at least once to the move's target.
import { computeDigest } from "../../util/hash.ts";
import { getQueueId } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  createExchange,
  type Declared,
  type Exchange,
  type Model,
  type Queue,
} from "../model/objects.ts";
import { toArguments } from "./builder.ts";
import { GENERATED_PRIORITY, generatePolicies } from "./generated-policies.ts";
import { AT_LEAST_ONCE } from "./waits.ts";

type QueueName = Pick<Queue, "vhost" | "name">;

/** A stored name: it identifies forwarding queues. */
const EXCHANGE_PREFIX = "warren.forward.";
const MAX_NAME_BYTES = 255;

export const getForwardingExchangeName = ({ name }: QueueName): string =>
  EXCHANGE_PREFIX + (Buffer.byteLength(EXCHANGE_PREFIX + name) > MAX_NAME_BYTES ? computeDigest(name) : name);

export const isForwardingQueue = (object: BrokerObject): boolean =>
  object.kind === "queue" && object.arguments["x-dead-letter-exchange"] === getForwardingExchangeName(object);

export const buildForwardingQueue = ({ vhost, name }: QueueName): Queue => ({
  kind: "queue",
  vhost,
  name,
  type: "quorum",
  durable: true,
  autoDelete: false,
  arguments: toArguments({
    ...AT_LEAST_ONCE,
    "message-ttl": 0,
    "dead-letter-exchange": getForwardingExchangeName({ vhost, name }),
  }),
});

/** The route from the forwarding queue `from` to `targetName`. A fanout exchange keeps the routing key. */
export function buildForwardingRoute(from: QueueName, targetName: string): [Exchange, Binding] {
  const { vhost } = from;
  const source = getForwardingExchangeName(from);
  return [
    createExchange(vhost, source, "fanout", { internal: true }),
    {
      kind: "binding",
      vhost,
      source,
      destinationType: "queue",
      destination: targetName,
      key: "",
      arguments: {},
    },
  ];
}

/**
 * Adds to `model` the forwarding objects of each queue in `live` that is retired with `moveTo`. The forwarding queue
 * itself is added only if it exists, because the move declares it.
 */
export function addForwardingObjects(
  model: Model,
  live: Map<string, BrokerObject>,
  { owner, version }: { owner: string; version: string },
): Model {
  const forwardings = model.retiredQueues.flatMap(({ vhost, name, retirement, path }) => {
    const existing = live.get(getQueueId(vhost, name));
    if (!existing || retirement === "discard") return [];
    const queue = buildForwardingQueue({ vhost, name });
    const objects = [
      ...buildForwardingRoute(queue, retirement.moveTo),
      ...(isForwardingQueue(existing) ? [queue] : []),
    ].map((object): Declared => ({ ...object, origin: { path, generated: "plumbing" } }));
    return [{ queue, objects }];
  });
  if (forwardings.length === 0) return model;
  // These outrank the user's policies, which could expire a forwarding queue or switch it to at-most-once.
  const policies = generatePolicies(
    forwardings.map(({ queue }) => ({ subject: queue, definition: AT_LEAST_ONCE })),
    `warren.${owner}.forward.`,
    GENERATED_PRIORITY,
    version,
  ).map(
    (policy): Declared => ({ ...policy, origin: { path: ["vhosts", policy.vhost], generated: "settings" } }),
  );
  return {
    ...model,
    objects: [...model.objects, ...forwardings.flatMap(({ objects }) => objects), ...policies],
  };
}
