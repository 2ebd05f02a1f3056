import { name as nameSchema, shortText } from "../../config/fields.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import {
  formatObjectLabel,
  getDestinationId,
  getObjectId,
  getSourceId,
  getUserId,
  getVhostId,
  getVhostName,
} from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  BUILT_IN_EXCHANGES,
  type Exchange,
  filterByKind,
  isTemporary,
} from "../model/objects.ts";
import { identifyOwningClient } from "./client-queues.ts";
import type { Notes } from "./notes.ts";

/** Whether the broker creates `object` by itself, or it is a temporary object of an unfinished update. */
function isImplicitObject(object: BrokerObject): boolean {
  if (isTemporary(object)) return true;
  if (object.kind === "exchange")
    return (
      object.name === "" || object.name.startsWith("amq.rabbitmq.") || BUILT_IN_EXCHANGES.has(object.name)
    );
  return object.kind === "binding" && object.source === "" && object.key === object.destination;
}

function findUnsupportedReason(object: BrokerObject): string | undefined {
  const { error } = "name" in object ? nameSchema.safeParse(object.name) : {};
  if (error) return `its name cannot be used (${error.issues[0]?.message})`;
  if ("name" in object && object.name === "__proto__") return "a topology cannot contain this name";
  if (object.kind === "binding" && shortText.safeParse(object.key).error)
    return "its key is longer than AMQP can carry";
  if (object.kind !== "queue" && object.kind !== "exchange") return undefined;
  if (object.name.startsWith("amq.")) return "only the broker can create names that start with amq.";
  if (object.arguments["x-internal-purpose"] !== undefined) return "a plugin creates it for its own use";
  const client = object.kind === "queue" && identifyOwningClient(object);
  if (client) return `it belongs to ${client}, which declares and deletes it`;
  if (object.kind === "exchange" && !/^(direct|topic|fanout|headers|x-.*)$/i.test(object.type))
    return `RabbitMQ has no exchange type ${quoteName(object.type)}`;
  return undefined;
}

const containsUnsupportedValue = (value: unknown): boolean =>
  value === null ||
  (typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) ||
  (typeof value === "object" && Object.values(value).some(containsUnsupportedValue));

/** The object under which `object` is nested in a topology, with a label for notes. */
function getParent(object: BrokerObject): [id: string, parentLabel: string] | undefined {
  switch (object.kind) {
    case "permission":
      return [getUserId(object.user), "its user"];
    case "topicPermission":
      return [
        getObjectId({ ...object, kind: "permission", configure: "" }),
        "the user's permission in that vhost",
      ];
    case "binding":
      return object.destinationType === "exchange" && BUILT_IN_EXCHANGES.has(object.destination)
        ? undefined
        : [getDestinationId(object), `its destination ${object.destinationType}`];
    default:
      return undefined;
  }
}

export interface Selection {
  objects: BrokerObject[];
  /** Bindings to queues that the source never declares. */
  dangling: Binding[];
}

interface SelectionOptions {
  /** Exchanges that `source` lacks. They are selected without validation. */
  inferredExchanges: Exchange[];
  /** A binding to an unlisted queue belongs to an exclusive queue, and is not dangling. */
  omitsExclusiveQueues: boolean;
}

/** Selects the objects that a topology can express. `source` must list parents first, as `fromDefinitions` does. */
export function selectObjects(
  source: BrokerObject[],
  notes: Notes,
  { inferredExchanges, omitsExclusiveQueues }: SelectionOptions,
): Selection {
  const selected = new Map<string, BrokerObject>(
    inferredExchanges
      .filter((exchange) => !isTemporary(exchange))
      .map((exchange) => [getObjectId(exchange), exchange]),
  );
  const omittedIds = new Set<string>();
  const dangling: Binding[] = [];

  function findOmissionReason(object: BrokerObject): string | undefined {
    const vhost = getVhostName(object);
    const [parent, parentLabel] = getParent(object) ?? [];
    if (vhost !== undefined && omittedIds.has(getVhostId(vhost))) return "so is its vhost";
    if (object.kind === "binding" && omittedIds.has(getSourceId(object))) return "so is its source";
    if (parent === undefined || selected.has(parent)) return findUnsupportedReason(object);
    if (omittedIds.has(parent)) return `so is ${parentLabel}`;
    if (object.kind !== "binding" || object.destinationType !== "queue")
      return `${parentLabel} is not in the source`;
    if (omitsExclusiveQueues)
      return "its destination is not in the broker's export, so it is an exclusive queue of a connected client";
    dangling.push(object);
    return `${parentLabel} is not in the source; an \`expect\` entry records the binding, and fails \`warren check\``;
  }

  for (const object of source.filter((object) => !isImplicitObject(object))) {
    const id = getObjectId(object);
    const duplicate = selected.get(id);
    const omissionReason = findOmissionReason(object);
    if (omissionReason) {
      omittedIds.add(id);
      notes.addOmission(formatObjectLabel(object), omissionReason);
    } else if (!duplicate) {
      selected.set(id, object);
      if (containsUnsupportedValue(object))
        notes.add(
          formatObjectLabel(object),
          "edit it: a topology cannot contain null or a number above 2^53",
        );
    } else if (toCanonicalJson(duplicate) !== toCanonicalJson(object)) {
      // As in the broker's own import, which cannot change a queue or an exchange.
      const keepsFirst = object.kind === "queue" || object.kind === "exchange";
      if (!keepsFirst) selected.set(id, object);
      notes.add(
        formatObjectLabel(object),
        `listed twice with different settings: the ${keepsFirst ? "first" : "last"} is kept`,
      );
    }
  }
  return { objects: [...selected.values()], dangling };
}

/** One vhost's objects, and the users who have permissions in it. */
export function filterByVhost(vhost: string, objects: BrokerObject[]): BrokerObject[] {
  const vhostObjects = objects.filter((object) => getVhostName(object) === vhost);
  const users = new Set(filterByKind(vhostObjects, "permission").map(({ user }) => user));
  return [...filterByKind(objects, "user").filter(({ name }) => users.has(name)), ...vhostObjects];
}
