import type { BrokerConfig } from "../config/broker.ts";

type Settings = BrokerConfig["config"];
type Role = "authn" | "authz";

const ROLES: Role[] = ["authn", "authz"];

/** The short name of the backend that `key` selects for `role`. If a pair names one role only, it serves both. */
function getBackend(settings: Settings, key: string, role: Role): string {
  const value =
    settings[`${key}.${role}`] ?? settings[key] ?? settings[`${key}.authn`] ?? settings[`${key}.authz`];
  // Unconfigured, the cache wraps the internal backend.
  return String(value ?? "internal")
    .trim()
    .replace(/^rabbit_auth_backend_/, "");
}

function isInternal(settings: Settings, key: string, role: Role): boolean {
  const backend = getBackend(settings, key, role);
  return (
    (backend === "cache" ? getBackend(settings, "auth_cache.cached_backend", role) : backend) === "internal"
  );
}

/**
 * Returns the first `auth_backends` key in `settings` if no entry of the chain both authenticates and authorizes
 * users of the internal database, as Warren's administrator is.
 */
export function findExternalOnlyAuthKey(settings: Settings): string | undefined {
  const keys = Object.keys(settings).filter((key) => key.startsWith("auth_backends."));
  const entries = keys.map((key) => key.split(".", 2).join("."));
  const hasInternalEntry = entries.some((entry) => ROLES.every((role) => isInternal(settings, entry, role)));
  return hasInternalEntry ? undefined : keys[0];
}

/** The `auth_backends` key after the last one in `settings`. */
export function getNextAuthKey(settings: Settings): string {
  const positions = Object.keys(settings).map((key) => Number(/^auth_backends\.(\d+)/.exec(key)?.[1] ?? 0));
  return `auth_backends.${Math.max(0, ...positions) + 1}`;
}
