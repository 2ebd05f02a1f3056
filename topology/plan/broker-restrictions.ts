// Changes that a broker's configuration rules out: locked operator policies, and external authentication.
import { quoteName } from "../../util/text.ts";
import { type BrokerObject, filterByKind, type User } from "../model/objects.ts";
import { isSupportedPasswordHash, verifyPassword } from "../rabbitmq/passwords.ts";
import type { PlanError } from "./changes.ts";

/** The user that Warren logs in as. */
export interface LoginUser {
  name: string;
  /** Whether the broker checked its password against the internal database. If so, other internal users can log in. */
  authenticatedInternally: boolean;
  /** Whether its permissions are those in the internal database, and so in the definitions. */
  authorizedInternally: boolean;
}

/**
 * The management API does not list `auth_backends`, so this infers how the login succeeded. `storedUser` is the user
 * of that name in the internal database, and `isInternalUser` is the field of /api/whoami, which older versions lack.
 */
export function classifyLoginUser(
  { username, password }: { username: string; password: string },
  storedUser: User | undefined,
  isInternalUser: boolean | undefined,
): LoginUser {
  const authorizedInternally = storedUser !== undefined && isInternalUser !== false;
  const hash = storedUser?.passwordHash ?? "";
  const isOtherPassword = isSupportedPasswordHash(hash) && !verifyPassword(password, hash);
  return {
    name: username,
    authorizedInternally,
    authenticatedInternally: authorizedInternally && !isOtherPassword,
  };
}

/** Reports the changes that need an internal user to log in, unless the login proves that one can. */
export function checkInternalLogins(
  loginUser: LoginUser,
  createdObjects: BrokerObject[],
  replacedObjects: BrokerObject[],
): PlanError[] {
  if (loginUser.authenticatedInternally) return [];
  const cause = `${quoteName(loginUser.name)} is authenticated by an external backend such as LDAP or OAuth 2, so the broker may not accept users of its internal database`;
  const fix =
    "Log in as an administrator of the internal database, which needs `internal` in `auth_backends`";
  // With external authentication and internal authorization, a user in the database holds the permissions.
  const users = loginUser.authorizedInternally ? [] : filterByKind(createdObjects, "user");
  return [
    ...users.map((object) => ({
      object,
      reason: `it might be unable to log in: ${cause}`,
      fix: `${fix}, or remove the user from the topology and define it in that backend.`,
    })),
    ...replacedObjects.map((object) => ({
      object,
      reason: `replacing it needs a temporary user: ${cause}`,
      fix: `${fix}, or declare a new ${object.kind} under another name and remove this one when it is unused.`,
    })),
  ];
}

/** Reports the operator policies among `changedObjects`, for a broker that responds with 405 to every such change. */
export const checkLockedOperatorPolicies = (changedObjects: BrokerObject[]): PlanError[] =>
  filterByKind(changedObjects, "operatorPolicy").map((object) => ({
    object,
    reason:
      "this broker forbids changes to operator policies (management.restrictions.operator_policy_changes.disabled)",
    fix: "Make `operatorPolicies` match the broker, and put these settings in `policies` or on the queues.",
  }));
