import { quoteName } from "../../util/text.ts";
import { getObjectId, getVhostId, getVhostName } from "../model/identity.ts";
import { getKindDescriptor } from "../model/kinds.ts";
import { type BrokerObject, type Permission, TEMPORARY_PREFIX } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { compilePattern } from "../rabbitmq/patterns.ts";
import type { PlanError } from "./changes.ts";

export const createFullPermission = (vhost: string, user: string): Permission => ({
  kind: "permission",
  vhost,
  user,
  configure: ".*",
  write: ".*",
  read: ".*",
});

/** The permissions that `user` lacks for changing `objects`. The broker grants them in a vhost that `user` creates. */
export function findMissingPermissions(
  objects: BrokerObject[],
  live: Map<string, BrokerObject>,
  user: string,
): Permission[] {
  const namesByVhost = new Map<string, string[]>();
  for (const object of objects) {
    const names = getKindDescriptor(object).getResourceNames(object);
    if (names)
      namesByVhost
        .getOrInsertComputed(getVhostName(object) as string, () => [TEMPORARY_PREFIX])
        .push(...names);
  }
  return [...namesByVhost].flatMap(([vhost, names]) => {
    if (!live.has(getVhostId(vhost))) return [];
    const required = createFullPermission(vhost, user);
    const current = live.get(getObjectId(required)) as Permission | undefined;
    const matchesAll = (pattern: string) => names.every(compilePattern(pattern || "^$") ?? (() => false));
    return current && [current.configure, current.write, current.read].every(matchesAll) ? [] : [required];
  });
}

export const createPermissionError = (object: Permission): PlanError => ({
  object,
  reason: "they do not cover what this change touches",
  fix: `Give ${quoteName(object.user)} configure, write and read on ".*" in that vhost.`,
});

/**
 * The written or removed objects that make the broker close a user's connections to a vhost. A user with no permission
 * in the vhost has no connection to it. A new topic permission counts as a change.
 */
export function findDisconnectingChanges(
  changedObjects: BrokerObject[],
  live: Map<string, BrokerObject>,
  version: string,
): Set<BrokerObject> {
  if (!getCapabilities(version).permissionChangeClosesConnections) return new Set();
  return new Set(
    changedObjects.filter(
      (object) => "user" in object && live.has(getObjectId(createFullPermission(object.vhost, object.user))),
    ),
  );
}
