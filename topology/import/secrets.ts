import type { Secrets } from "../../config/secrets.ts";
import { formatObjectLabel } from "../model/identity.ts";
import { ADMINISTRATOR, type BrokerObject, filterByKind, type Json } from "../model/objects.ts";
import type { Notes } from "./notes.ts";
import type { Source } from "./source.ts";

const SECRET_KEY = /ur[il]s?$|password|passphrase|secret|token|credential|(api|access|private)[-_]?key/i;

/** A URI may carry a password before its host or in its query. */
const isSecret = (key: string, value: string) =>
  value !== "" && (SECRET_KEY.test(key) || value.includes("://"));

/** The length of a hash in bytes: a 4-byte salt and the digest. */
const HASH_BYTES = new Map([
  ["md5", 20],
  ["sha256", 36],
  ["sha512", 68],
]);

/** Whether `passwordHash` (`ALGORITHM:BASE64`) is empty, which disables the password, or could match a password. */
function isValidHash(passwordHash: string): boolean {
  const [, algorithm = "", encoded] = /^(\w+):(.*)$/s.exec(passwordHash) ?? [];
  if (encoded === "") return HASH_BYTES.has(algorithm);
  const bytes = Buffer.from(encoded ?? "", "base64");
  return bytes.length === HASH_BYTES.get(algorithm) && bytes.toString("base64") === encoded;
}

/** Removes every secret from `objects`, leaving `{ secret: NAME }` in parameters. */
export function separateSecrets(
  objects: BrokerObject[],
  source: Source,
  notes: Notes,
): { objects: BrokerObject[]; secrets: Secrets } {
  const uris = new Map<string, string>();

  function replaceSecrets(value: Json, parameter: string, key: string): Json {
    if (Array.isArray(value)) return value.map((item) => replaceSecrets(item, parameter, key));
    if (value && typeof value === "object") {
      return Object.fromEntries(
        Object.entries(value).map(([key, item]) => [key, replaceSecrets(item, parameter, key)]),
      );
    }
    if (typeof value !== "string" || !isSecret(key, value)) return value;
    const baseName = `${parameter}-${key}`.replace(/[^\p{L}\p{N}]+/gu, "-");
    let secret = baseName;
    for (let suffix = 2; (uris.get(secret) ?? value) !== value; suffix++) secret = `${baseName}-${suffix}`;
    uris.set(secret, value);
    return { secret };
  }

  const plaintextPasswords = new Map(source.users.map(({ name, password }) => [name, password]));
  const passwords = new Map<string, string>();
  const hashes = new Map<string, string>();
  for (const user of filterByKind(objects, "user")) {
    const { name, passwordHash = "" } = user;
    const password = plaintextPasswords.get(name);
    if (name === ADMINISTRATOR && !password) {
      const message =
        "on a broker that Warren runs, it logs in as this user: put the password itself in warren:passwords";
      notes.add(formatObjectLabel(user), message);
    }
    if (password) passwords.set(name, password);
    else if (isValidHash(passwordHash)) hashes.set(name, passwordHash);
    else
      notes.addOmission(
        `password of ${formatObjectLabel(user)}`,
        "password_hash is not a salted SHA-256, SHA-512 or MD5 hash in base64 that fits hashing_algorithm. Correct it, or give the plain text as `password`",
        ["users", source.users.findLastIndex((entry) => entry.name === name), "password_hash"],
      );
  }

  return {
    objects: objects.map((object) =>
      object.kind === "parameter"
        ? { ...object, value: replaceSecrets(object.value, object.name, "") }
        : object,
    ),
    secrets: {
      passwords: Object.fromEntries(passwords),
      passwordHashes: Object.fromEntries(hashes),
      uris: Object.fromEntries(uris),
    },
  };
}
