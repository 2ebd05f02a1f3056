import { getKindDescriptor } from "../../topology/model/kinds.ts";
import type { Binding, BrokerObject, Table } from "../../topology/model/objects.ts";
import { toRequestBody } from "../../topology/rabbitmq/request-bodies.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { ApiError, encodePath, type ManagementClient } from "./management.ts";

const getObjectPath = (object: BrokerObject): string =>
  getKindDescriptor(object).getPathSegments(object).map(encodeURIComponent).join("/");

/** Creates an object, or overwrites one that can change in place. Limits are written separately. */
export async function putObject(api: ManagementClient, object: BrokerObject): Promise<void> {
  try {
    await api.request(
      object.kind === "binding" ? "POST" : "PUT",
      getObjectPath(object),
      toRequestBody(object),
    );
  } catch (error) {
    // Khepri fails this way, instead of with 404, if an end of a binding is deleted during the request.
    if (error instanceof ApiError && error.message.includes("keep_while_conditions_not_met"))
      throw new ApiError(404, "Its source or destination no longer exists.");
    throw error;
  }
}

/** The binding's `properties_key`. For a binding with arguments it contains a hash that only the broker can compute. */
async function findPropertiesKey(api: ManagementClient, binding: Binding): Promise<string | undefined> {
  if (Object.keys(binding.arguments).length === 0 && /^[\w.#*-]+$/.test(binding.key))
    return encodeURIComponent(binding.key);
  const bindings = await api.find<{ routing_key: string; arguments: Table; properties_key: string }[]>(
    getObjectPath(binding),
  );
  const expectedArguments = toCanonicalJson(binding.arguments);
  return bindings?.find(
    (entry) => entry.routing_key === binding.key && toCanonicalJson(entry.arguments) === expectedArguments,
  )?.properties_key;
}

/**
 * The broker resolves "." and ".." as path segments, and reads "null" and "undefined" as atoms. It decodes a
 * `properties_key` once more after that, so these routing keys are addressed by encoding their first character.
 */
const escapePropertiesKey = (propertiesKey: string): string =>
  /^(\.\.?|null|undefined)(~|$)/.test(propertiesKey)
    ? `%${propertiesKey.charCodeAt(0).toString(16)}${propertiesKey.slice(1)}`
    : propertiesKey;

/** Deletes unconditionally: the caller must have verified that no message is lost. */
export async function deleteObject(api: ManagementClient, object: BrokerObject): Promise<void> {
  if (object.kind === "topicPermission")
    return api.delete(getObjectPath(object) + encodePath`/${object.exchange}`);
  if (object.kind !== "binding") return api.delete(getObjectPath(object));
  const key = await findPropertiesKey(api, object);
  if (key !== undefined) await api.delete(getObjectPath(object) + encodePath`/${escapePropertiesKey(key)}`);
}
