import { topologySchema } from "../../config/topology.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import {
  GENERATED_PRIORITY,
  generatePolicies,
  isGeneratedPolicy,
  type PolicyRequest,
} from "../expand/generated-policies.ts";
import { expandTopology } from "../expand/index.ts";
import { getSafeQueueDefaults } from "../expand/safe-defaults.ts";
import { UNROUTABLE_EXCHANGE } from "../expand/unroutable.ts";
import { getObjectId } from "../model/identity.ts";
import { type BrokerObject, filterByKind, type Table } from "../model/objects.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { DEFAULT_VERSION } from "../rabbitmq/versions.ts";
import { extractMutableFields } from "./fields.ts";

/** A broker's objects without those that a topology would generate again. */
export interface UserDefinedObjects {
  objects: BrokerObject[];
  /** By queue id, `settings: policy` with its fields. */
  policyFields: Map<string, Table>;
}

function listUnroutableObjects(vhost: string): string[] {
  const config = topologySchema.parse({ vhosts: { [vhost]: { exchanges: { any: {} } } } });
  return expandTopology(config, { version: DEFAULT_VERSION })
    .model.objects.filter(({ origin }) => origin.generated === "unroutable")
    .map(({ origin, ...object }) => toCanonicalJson(object));
}

/** On a broker that Warren manages, converts generated policies back to the fields that generated them. */
export function removeGeneratedObjects(all: BrokerObject[], version: string): UserDefinedObjects {
  const generated = new Set<BrokerObject>(filterByKind(all, "policy").filter(isGeneratedPolicy));
  const policyFields = new Map<string, Table>();
  if (generated.size === 0) return { objects: all, policyFields };

  const sourcePolicies = new PolicyIndex(all, version);
  const exchanges = filterByKind(all, "exchange").filter(({ name }) => name !== UNROUTABLE_EXCHANGE);
  const exchangeRequests = exchanges.flatMap((exchange): PolicyRequest[] => {
    const policy = sourcePolicies.getAppliedPolicy(exchange);
    return policy && generated.has(policy) ? [{ subject: exchange, definition: policy.definition }] : [];
  });
  // `unroutable: keep` would add an alternate exchange to generated exchanges, which import as ordinary ones.
  const vhostsWithExemptions = new Set(
    exchanges
      .filter(
        (exchange) =>
          !exchange.type.startsWith("x-") && sourcePolicies.getAlternateExchange(exchange) === undefined,
      )
      .map(({ vhost }) => vhost),
  );
  const keepUnroutable = new Set(exchangeRequests.map(({ subject }) => subject.vhost)).difference(
    vhostsWithExemptions,
  );
  const paths = new Set([...keepUnroutable].flatMap(listUnroutableObjects));
  const objects = all.filter((object) => !generated.has(object) && !paths.has(toCanonicalJson(object)));

  const userPolicies = new PolicyIndex(objects, version);
  const explicitPolicies = exchangeRequests.filter(({ subject }) => !keepUnroutable.has(subject.vhost));
  for (const queue of filterByKind(objects, "queue")) {
    const policy = sourcePolicies.getAppliedPolicy(queue);
    if (!policy || !generated.has(policy)) continue;
    const { definition } = policy;
    const inherited = userPolicies.getAppliedPolicy(queue)?.definition ?? {};
    const added = Object.entries(definition).filter(
      ([key, value]) => toCanonicalJson(inherited[key]) !== toCanonicalJson(value),
    );
    const settings = Object.fromEntries(added);
    const { fields, rest } = extractMutableFields(settings, "", queue.type === "quorum");
    const operator = userPolicies.getAppliedPolicy(queue, "operatorPolicy")?.definition ?? {};
    // Fields only add to the user's policy, and Warren keeps some of its keys from the queues that it generates.
    const omitsInheritedKey = Object.keys(inherited).some((key) => !(key in definition));
    if (omitsInheritedKey || Object.keys(rest).length > 0)
      explicitPolicies.push({ subject: queue, definition });
    else if (
      toCanonicalJson(settings) !==
      toCanonicalJson(getSafeQueueDefaults({ ...queue, origin: { path: [] } }, inherited, operator, version))
    )
      policyFields.set(getObjectId(queue), { settings: "policy", ...fields });
  }
  return {
    objects: [
      ...objects,
      ...generatePolicies(explicitPolicies, "imported.", GENERATED_PRIORITY - 1, version),
    ],
    policyFields,
  };
}
