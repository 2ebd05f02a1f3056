import { getForwardingExchangeName, isForwardingQueue } from "../expand/forwarding.ts";
import { getExchangeId, getObjectId, getSourceId } from "../model/identity.ts";
import { type BrokerObject, filterByKind, type Table } from "../model/objects.ts";

/** Replaces each forwarding queue, with its exchange and binding, by the `retired` entry that generates them. */
export function extractRetirements(source: BrokerObject[]) {
  const bindingsBySource = Map.groupBy(filterByKind(source, "binding"), getSourceId);
  const retirements = new Map<string, [queueName: string, retirement: Table][]>();
  const generatedIds = new Set<string>();
  for (const queue of filterByKind(source, "queue").filter(isForwardingQueue)) {
    const exchangeId = getExchangeId(queue.vhost, getForwardingExchangeName(queue));
    const [binding, ...otherBindings] = bindingsBySource.get(exchangeId) ?? [];
    if (binding?.destinationType !== "queue" || otherBindings.length > 0) continue;
    retirements.getOrInsert(queue.vhost, []).push([queue.name, { moveTo: binding.destination }]);
    for (const id of [getObjectId(queue), exchangeId, getObjectId(binding)]) generatedIds.add(id);
  }
  return { objects: source.filter((object) => !generatedIds.has(getObjectId(object))), retirements };
}
