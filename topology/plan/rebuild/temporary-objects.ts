// The objects that exist while a queue is rebuilt or moved. Recovery finds them by name, so the names are stable.
import { omitUndefined } from "../../../util/collections.ts";
import { computeDigest } from "../../../util/hash.ts";
import {
  type Binding,
  createExchange,
  type Exchange,
  type Policy,
  type Queue,
  type QueueType,
  type Table,
  TEMPORARY_PREFIX,
} from "../../model/objects.ts";
import { getCapabilities } from "../../rabbitmq/capabilities.ts";
import { buildExactPattern } from "../../rabbitmq/patterns.ts";
import type { QueueRebuild } from "./types.ts";

export const REBUILD_PREFIX = `${TEMPORARY_PREFIX}rebuild.`;
const OVERRIDE_POLICY_PRIORITY = 3_000_000;

/** The names of one queue's temporary objects. A temporary queue shares its name with the exchange bound to it. */
export function getTemporaryNames({ name }: Pick<Queue, "name">) {
  const prefix = `${REBUILD_PREFIX}${computeDigest(name)}`;
  return {
    /** The exchange that is the destination of the queue's bindings during the operation. */
    inlet: `${prefix}.inlet`,
    /** The queue that receives new messages while they are diverted. */
    hold: `${prefix}.hold`,
    /** The queue that receives the backlog. */
    stash: `${prefix}.stash`,
    /** The exchange through which batches enter the stash. A delivery's exchange name identifies it as a batch. */
    batches: `${prefix}.parcels`,
    /** The exchange through which messages return, with their routing key unchanged. */
    outlet: `${prefix}.outlet`,
    /** The exchange and queue that restore the routing key of the temporary queues' dead letters. */
    expired: `${prefix}.expired`,
  };
}

/**
 * A quorum queue with scheduled delivery would keep a message until its `x-opt-delivery-time`, which can be days
 * after the rebuild. A classic queue passes the header on, and the new queue applies it.
 */
export const selectHoldType = (to: Queue, version: string): QueueType =>
  getCapabilities(version).scheduledDelivery ? "classic" : to.type;

export const buildTemporaryExchange = (
  vhost: string,
  name: string,
  args: Table = {},
  type = "fanout",
): Exchange => createExchange(vhost, name, type, { arguments: args });

export function buildQueueBinding(
  source: string,
  { vhost, name }: Pick<Queue, "vhost" | "name">,
  key = "",
): Binding {
  return { kind: "binding", vhost, source, destinationType: "queue", destination: name, key, arguments: {} };
}

export const buildOutletExchange = ({ from }: QueueRebuild): Exchange =>
  buildTemporaryExchange(from.vhost, getTemporaryNames(from).outlet);

/** Outranks other policies on the temporary queues, so that none limits or expires them. Its own key has no effect. */
export const buildOverridePolicy = (vhost: string, kind: Policy["kind"]): Policy => ({
  kind,
  vhost,
  name: `${REBUILD_PREFIX}shield`,
  pattern: buildExactPattern([REBUILD_PREFIX]).slice(0, -1),
  applyTo: "queues",
  priority: OVERRIDE_POLICY_PRIORITY,
  definition: { overflow: "reject-publish" },
});

/** The hold and the stash with their routing. A message that expires in either dead-letters as from the queue itself. */
export function buildTemporaryObjects(rebuild: QueueRebuild & { holdType: QueueType }, version: string) {
  const { to, settings, holdType } = rebuild;
  const { hold, stash, batches, expired } = getTemporaryNames(rebuild.from);
  const buildQueue = (name: string, type: QueueType, args: Partial<Table>): Queue => {
    const deliveryLimit = type === "quorum" && getCapabilities(version).defaultDeliveryLimit ? -1 : undefined;
    const queueArguments = omitUndefined({ "x-delivery-limit": deliveryLimit, ...args });
    return { ...to, name, type, durable: true, autoDelete: false, arguments: queueArguments };
  };
  const buildDeadLetterArguments = (
    exchange = settings["dead-letter-exchange"],
    key = settings["dead-letter-routing-key"],
  ) =>
    exchange === undefined ? {} : { "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key };
  // A message from the default exchange has a temporary queue's name as its routing key, and needs the original.
  const relayTarget = settings["dead-letter-routing-key"] === undefined && settings["dead-letter-exchange"];
  const deadLetterArguments = buildDeadLetterArguments(relayTarget ? expired : undefined);
  const storageQueues = [
    buildQueue(hold, holdType, deadLetterArguments),
    buildQueue(stash, to.type, deadLetterArguments),
  ];
  const queues = [...storageQueues];
  const exchanges = [hold, stash, batches].map((name) => buildTemporaryExchange(to.vhost, name));
  exchanges.push(buildOutletExchange(rebuild));
  const bindings = storageQueues.map((queue) => buildQueueBinding(queue.name, queue));
  bindings.push(buildQueueBinding(batches, { ...to, name: stash }));
  if (relayTarget) {
    const relay = buildQueue(expired, holdType, {
      "x-message-ttl": 0,
      ...buildDeadLetterArguments(relayTarget, to.name),
    });
    queues.push(relay);
    exchanges.push(
      buildTemporaryExchange(to.vhost, expired, { "alternate-exchange": relayTarget }, "direct"),
    );
    bindings.push(buildQueueBinding(expired, relay, hold), buildQueueBinding(expired, relay, stash));
  }
  return { storageQueues, queues, exchanges, bindings };
}
