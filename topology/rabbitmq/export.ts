import { type DefinitionsSection, getKindDescriptor, KINDS } from "../model/kinds.ts";
import { type BrokerObject, filterByKind } from "../model/objects.ts";

/** Serialises `objects`, whose secrets and vhost settings must be resolved, as definitions that the broker imports. */
export function toDefinitions(objects: BrokerObject[], version: string) {
  const sections: Record<DefinitionsSection | "global_parameters", object[]> = {
    vhosts: [],
    users: [],
    permissions: [],
    topic_permissions: [],
    parameters: [],
    global_parameters: [],
    policies: [],
    exchanges: [],
    queues: [],
    bindings: [],
  };
  for (const object of KINDS.flatMap((kind) => filterByKind(objects, kind))) {
    const descriptor = getKindDescriptor(object);
    for (const [section, entry] of descriptor.toDefinitionEntries(object, descriptor.toRequestBody(object)))
      sections[section].push(entry);
  }
  return { rabbit_version: version, rabbitmq_version: version, ...sections };
}
