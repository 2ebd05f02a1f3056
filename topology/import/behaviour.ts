import { toCanonicalJson } from "../../util/hash.ts";
import { Router } from "../analysis/router.ts";
import { createVhostViews, type VhostView } from "../analysis/vhost-view.ts";
import { formatObjectLabel, getObjectId } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  type Declared,
  filterByKind,
  type Table,
} from "../model/objects.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import type { DocumentOptions } from "./document.ts";
import type { Notes } from "./notes.ts";

interface Comparison {
  source: BrokerObject[];
  version: string;
  /** The same objects under Warren's defaults. */
  expanded: Declared[];
}

/** Disables each of Warren's defaults on exactly the objects whose behaviour it would change. */
export function preserveBehaviour(
  { source, version, expanded }: Comparison,
  { dropUnroutable, extraFields }: DocumentOptions,
  notes: Notes,
): void {
  const sourcePolicies = new PolicyIndex(source, version);
  const draftPolicies = new PolicyIndex(expanded, version);
  const userDefined = expanded.filter(({ origin }) => !origin.generated);

  for (const exchange of filterByKind(userDefined, "exchange")) {
    if (sourcePolicies.getAlternateExchange(exchange) !== draftPolicies.getAlternateExchange(exchange))
      dropUnroutable.add(exchange.vhost);
  }

  for (const queue of filterByKind(userDefined, "queue")) {
    const settings = sourcePolicies.getSettings(queue);
    if (toCanonicalJson(settings) === toCanonicalJson(draftPolicies.getSettings(queue))) continue;
    extraFields.set(getObjectId(queue), { ...extraFields.get(getObjectId(queue)), safeDefaults: false });
    // Only before 4.0 can a quorum queue have no delivery limit in force.
    if (
      queue.type === "quorum" &&
      (settings["delivery-limit"] ?? settings["dead-letter-exchange"]) === undefined
    ) {
      const message =
        "remove `safeDefaults: false` before moving to RabbitMQ 4, which would drop a message after 21 deliveries";
      notes.add(formatObjectLabel(queue), message);
    }
  }
}

/**
 * A binding is written under its queue, so one to a missing queue cannot be written.
 * As an expectation, it fails `warren check` until someone declares the queue or deletes the entry.
 */
export function buildExpectations(
  dangling: Binding[],
  source: BrokerObject[],
  version: string,
): Map<string, Table[]> {
  if (dangling.length === 0) return new Map();
  const objects = [...source, ...dangling].map((object) => ({ ...object, origin: { path: [] } }));
  const views = createVhostViews({ objects }, version);
  return new Map(
    [...Map.groupBy(dangling, ({ vhost }) => vhost)].map(([vhost, bindings]) => {
      const router = new Router(views.get(vhost) as VhostView);
      const entries = bindings.map(({ source: exchange, key, destination, arguments: bindingArguments }) => {
        const { "x-match": _, ...headers } = bindingArguments;
        const reached = router.routeMessage({ exchange, key, headers }).arrivals.map(({ name }) => name);
        const reaches = [...new Set([...reached, destination])];
        return { exchange, key, ...(Object.keys(headers).length > 0 && { headers }), reaches };
      });
      return [vhost, [...new Map(entries.map((entry) => [toCanonicalJson(entry), entry])).values()]];
    }),
  );
}
