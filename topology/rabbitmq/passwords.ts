import { createHash, randomBytes } from "node:crypto";

const SALT_BYTES = 4;

/** RabbitMQ's salted hash, as `ALGORITHM:BASE64`. */
export function hashPassword(
  password: string,
  algorithm = "sha256",
  salt: Buffer = randomBytes(SALT_BYTES),
): string {
  const hash = createHash(algorithm).update(salt).update(password).digest();
  return `${algorithm}:${Buffer.concat([salt, hash]).toString("base64")}`;
}

export const isSupportedPasswordHash = (passwordHash: string): boolean =>
  /^(sha256|sha512|md5):/.test(passwordHash);

export function verifyPassword(password: string, passwordHash: string): boolean {
  const [algorithm, encoded = ""] = passwordHash.split(":");
  if (!isSupportedPasswordHash(passwordHash)) return false;
  return (
    hashPassword(password, algorithm, Buffer.from(encoded, "base64").subarray(0, SALT_BYTES)) === passwordHash
  );
}
