import type { Snapshot } from "../../topology/model/snapshot.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { type Definitions, fromDefinitions } from "../../topology/rabbitmq/definitions.ts";
import type { ManagementClient } from "../client/management.ts";

const EXCHANGE_LIST =
  "exchanges?disable_stats=true&columns=vhost,name,type,durable,auto_delete,internal,arguments";

/** The broker's definitions with the same contents on every version: internal exchanges, and no exclusive queues. */
export async function readDefinitions(api: ManagementClient): Promise<Required<Definitions>> {
  const definitions = await api.get<Required<Definitions>>("definitions");
  if (getCapabilities(definitions.rabbitmq_version).definitionsListInternalExchanges) return definitions;
  const exchanges = await api.get<Definitions["exchanges"]>(EXCHANGE_LIST);
  const queuesByVhost = new Map<string, Set<string>>();
  for (const { vhost, name } of definitions.queues)
    queuesByVhost.getOrInsertComputed(vhost, () => new Set()).add(name);
  return {
    ...definitions,
    exchanges: exchanges.filter(({ name }) => name !== "" && !name.startsWith("amq.")),
    bindings: definitions.bindings.filter(
      ({ vhost, destination, destination_type }) =>
        destination_type === "exchange" || queuesByVhost.get(vhost)?.has(destination),
    ),
  };
}

export async function readSnapshot(api: ManagementClient): Promise<Snapshot> {
  const definitions = await readDefinitions(api);
  return {
    version: definitions.rabbitmq_version,
    objects: fromDefinitions(definitions),
    globalParameters: new Map(definitions.global_parameters.map(({ name, value }) => [name, value])),
  };
}
