import { quoteName } from "../../util/text.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import type { Definitions } from "../rabbitmq/definitions.ts";
import type { Notes } from "./notes.ts";
import {
  getSourceVersion,
  isBrokerExport,
  limitsSchema,
  parsePart,
  policyBodySchema,
  type Source,
} from "./source.ts";

/** Global parameters that the broker or Warren keeps for itself. */
const INTERNAL_PARAMETERS = /^(internal_cluster_id|imported_definition_hash_value|warren\..*)$/s;

const QUEUE_TYPES: unknown[] = ["classic", "quorum", "stream"];

function normaliseQueues(source: Source, defaultVhost: string, vhosts: Definitions["vhosts"], notes: Notes) {
  const defaults = new Map(vhosts.map(({ name, default_queue_type }) => [name, default_queue_type]));
  const isExport = isBrokerExport(source);
  return source.queues.flatMap(({ vhost = defaultVhost, ...queue }) => {
    const subject = `queue ${quoteName(queue.name)} in ${quoteName(vhost)}`;
    const { "x-queue-type": argument, ...rest } = queue.arguments;
    // Some versions store the text "undefined" for no type.
    let type = argument && argument !== "undefined" ? String(argument).toLowerCase() : queue.type;
    const inherited = defaults.get(vhost);
    if (!type && (inherited === "quorum" || inherited === "stream") && queue.durable && !queue.auto_delete) {
      type = isExport ? "classic" : inherited;
      notes.add(
        subject,
        `taken as ${type}: the source gives no type, and the vhost's default is ${inherited}`,
      );
    }
    if (!type || QUEUE_TYPES.includes(type)) return [{ ...queue, vhost, type, arguments: rest }];
    notes.addOmission(subject, `Warren does not manage queues of type ${quoteName(type)}`);
    return [];
  });
}

function normaliseUsers(source: Source): Definitions["users"] {
  const version = getSourceVersion(source);
  const defaultAlgorithm = version && !getCapabilities(version).sha256PasswordDefault ? "md5" : "sha256";
  return source.users.map((user) => ({
    name: user.name,
    password_hash: user.password_hash ?? "",
    hashing_algorithm: (user.hashing_algorithm ?? defaultAlgorithm).toLowerCase(),
    tags: user.tags ?? (user.administrator ? ["administrator"] : []),
    limits: user.limits,
  }));
}

/** Converts `source` to the current definitions format. Objects that name no vhost go to `selectedVhost`. */
export function normaliseDefinitions(
  source: Source,
  selectedVhost: string | undefined,
  notes: Notes,
): Definitions {
  const defaultVhost = selectedVhost ?? source.original_vhost_name ?? "/";
  const withDefaultVhost = <Entry extends { vhost?: string }>(entries: Entry[]) =>
    entries.map((entry) => ({ ...entry, vhost: entry.vhost ?? defaultVhost }));

  const { queues, exchanges, bindings, policies, parameters, permissions } = source;
  const scopedEntries = withDefaultVhost([
    ...queues,
    ...exchanges,
    ...bindings,
    ...policies,
    ...parameters,
    ...permissions,
  ]);
  const vhostsByName = new Map(source.vhosts.map((vhost) => [vhost.name, vhost]));
  const isSingleVhost = vhostsByName.size === 0 && source.users.length === 0;
  if (source.original_vhost_name !== undefined)
    vhostsByName.set(defaultVhost, { ...source, name: defaultVhost });
  for (const { vhost: name } of scopedEntries) {
    if (vhostsByName.has(name)) continue;
    vhostsByName.set(name, { name, metadata: {}, limits: {} });
    const subject = `vhost ${quoteName(name)}`;
    if (name !== defaultVhost) notes.add(subject, "added: the source uses it without listing it");
    else if (isSingleVhost && selectedVhost === undefined)
      notes.add(subject, "assumed, because the source lists no vhost; --vhost names another");
  }

  const vhosts = [...vhostsByName.values()].map((vhost) => {
    const { name, description, tags, default_queue_type, ...rest } = { ...vhost, ...vhost.metadata };
    if (rest.protected_from_deletion)
      notes.addOmission(`deletion protection of vhost ${quoteName(name)}`, "a topology has no such setting");
    if (rest.tracing)
      notes.addOmission(`tracing of vhost ${quoteName(name)}`, "a topology has no such setting");
    // In the list of vhosts, the broker's import reads `default_queue_type` only from `metadata`.
    const isTypeIgnored =
      default_queue_type !== undefined &&
      vhost.metadata.default_queue_type === undefined &&
      source.original_vhost_name === undefined &&
      !isBrokerExport(source);
    if (!isTypeIgnored) return { name, description, tags, default_queue_type };
    notes.addOmission(
      `default_queue_type of vhost ${quoteName(name)}`,
      "the broker's import reads it only under `metadata`. Move it there to apply it",
    );
    return { name, description, tags };
  });

  for (const { name, value } of source.global_parameters) {
    // From 4.0, every broker has an empty list of cluster tags.
    if (INTERNAL_PARAMETERS.test(name) || ["[]", "{}"].includes(JSON.stringify(value))) continue;
    notes.addOmission(`global parameter ${quoteName(name)}`, "it belongs to the broker, not to a topology");
  }

  const valueSchemas = { "vhost-limits": limitsSchema, operator_policy: policyBodySchema };
  return {
    vhosts,
    users: normaliseUsers(source),
    permissions: withDefaultVhost(permissions),
    topic_permissions: withDefaultVhost(source.topic_permissions),
    exchanges: withDefaultVhost(exchanges),
    queues: normaliseQueues(source, defaultVhost, vhosts, notes),
    bindings: withDefaultVhost(bindings),
    policies: withDefaultVhost(policies),
    parameters: [
      ...[...vhostsByName.values()].map(({ name, limits }) => ({
        vhost: name,
        component: "vhost-limits",
        name: "limits",
        value: limits,
      })),
      ...withDefaultVhost(parameters).map((parameter, index) => {
        const { component, value } = parameter;
        if (component !== "vhost-limits" && component !== "operator_policy") return parameter;
        return {
          ...parameter,
          value: parsePart(valueSchemas[component], value, ["parameters", index, "value"]),
        };
      }),
    ],
    global_parameters: [],
  };
}
