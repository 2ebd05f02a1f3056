import { quoteName } from "../../util/text.ts";
import { getKindDescriptor } from "./kinds.ts";
import type { Binding, BrokerObject } from "./objects.ts";

export const getQueueId = (vhost: string, name: string) => JSON.stringify(["queue", vhost, name]);
export const getExchangeId = (vhost: string, name: string) => JSON.stringify(["exchange", vhost, name]);
export const getUserId = (name: string) => JSON.stringify(["user", name]);
export const getVhostId = (name: string) => JSON.stringify(["vhost", name]);

/** Two objects have the same id if the broker treats them as the same object. Ownership records store these ids. */
export const getObjectId = (object: BrokerObject): string =>
  JSON.stringify([object.kind, ...getKindDescriptor(object).getIdParts(object)]);

export function indexById<Object extends BrokerObject>(objects: readonly Object[]): Map<string, Object> {
  const objectsById = new Map<string, Object>();
  for (const object of objects) objectsById.set(getObjectId(object), object);
  return objectsById;
}

export const getVhostName = (object: BrokerObject): string | undefined =>
  object.kind === "vhost" ? object.name : "vhost" in object ? object.vhost : undefined;

/** The object's name in messages, such as `queue "jobs" in "shop"`. */
export const formatObjectLabel = (object: BrokerObject): string =>
  getKindDescriptor(object).formatLabel(object) + ("vhost" in object ? ` in ${quoteName(object.vhost)}` : "");

export const getSourceId = ({ vhost, source }: Binding): string => getExchangeId(vhost, source);

export const getDestinationId = ({ vhost, destinationType, destination }: Binding): string =>
  JSON.stringify([destinationType, vhost, destination]);

/** Whether `object` is the user named `user`, or one of its permissions. */
export const isUserOrItsPermission = (user: string, object: BrokerObject): boolean =>
  (object.kind === "user" ? object.name : "user" in object && object.user) === user;
