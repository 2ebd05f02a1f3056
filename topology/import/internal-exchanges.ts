// Recent RabbitMQ releases export neither internal exchanges nor exclusive queues, but do export the bindings of both.
import { quoteName } from "../../util/text.ts";
import { UNROUTABLE_EXCHANGE } from "../expand/unroutable.ts";
import { formatObjectLabel, getExchangeId } from "../model/identity.ts";
import { type BrokerObject, type Exchange, filterByKind } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import type { Notes } from "./notes.ts";
import { getSourceVersion, isBrokerExport, type Source } from "./source.ts";

/** The `type` of an exchange that the source does not describe. `warren check` rejects it. */
export const UNKNOWN_EXCHANGE_TYPE = "unknown";

/** Whether a broker that omits internal exchanges exported `source`. Such a broker writes no `internal` field. */
export function omitsInternalExchanges(source: Source): boolean {
  const version = getSourceVersion(source);
  // `rabbitmqctl` writes no format marker, but unlike most hand-written files it gives each queue a `type`.
  const hasQueueTypes = source.queues.length === 0 || source.queues.some(({ type }) => type !== undefined);
  return (
    version !== undefined &&
    !getCapabilities(version).definitionsListInternalExchanges &&
    (isBrokerExport(source) || hasQueueTypes) &&
    source.exchanges.every(({ internal }) => internal === undefined)
  );
}

/** Returns the exchanges that the bindings in `objects` name but that `objects` lacks, so that no binding is lost. */
export function inferInternalExchanges(objects: BrokerObject[], version: string, notes: Notes): Exchange[] {
  const knownIds = new Set(
    filterByKind(objects, "exchange").map(({ vhost, name }) => getExchangeId(vhost, name)),
  );
  const exchanges: Exchange[] = [];
  for (const { vhost, source, destination, destinationType } of filterByKind(objects, "binding")) {
    for (const name of destinationType === "exchange" ? [source, destination] : [source]) {
      const id = getExchangeId(vhost, name);
      if (name === "" || name.startsWith("amq.") || knownIds.has(id)) continue;
      knownIds.add(id);
      const type = name === UNROUTABLE_EXCHANGE ? "fanout" : UNKNOWN_EXCHANGE_TYPE;
      const flags = { durable: true, autoDelete: false, internal: true };
      exchanges.push({ kind: "exchange", vhost, name, type, ...flags, arguments: {} });
    }
  }
  const cause = `RabbitMQ ${version} does not export internal exchanges`;
  const liveImport = "run `warren import` against the running broker, with WARREN_URL and no file";
  for (const exchange of exchanges.filter(({ type }) => type === UNKNOWN_EXCHANGE_TYPE)) {
    notes.add(
      formatObjectLabel(exchange),
      `written with type ${quoteName(UNKNOWN_EXCHANGE_TYPE)}, which fails \`warren check\`: ${cause}. Fill in the type and any arguments, or ${liveImport}`,
    );
  }
  notes.addOmission("any internal exchange that has no binding", `${cause}. To include them, ${liveImport}`);
  return exchanges;
}
