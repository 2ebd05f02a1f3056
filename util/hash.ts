import { createHash } from "node:crypto";

/** JSON with sorted keys, so that equal values are equal text. */
export function toCanonicalJson(value: unknown): string {
  return JSON.stringify(value, (_, part) =>
    part && typeof part === "object" && !Array.isArray(part)
      ? Object.fromEntries(Object.entries(part).sort(([a], [b]) => (a < b ? -1 : 1)))
      : part,
  );
}

/** A short, stable name for a value. */
export const computeDigest = (value: unknown): string =>
  createHash("sha256").update(toCanonicalJson(value)).digest("hex").slice(0, 12);
