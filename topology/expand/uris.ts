import { getOwnProperty } from "../../util/collections.ts";
import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import type { Json } from "../model/objects.ts";

/** Replaces each `{ secret: NAME }` in a parameter's value. */
export function withUris(value: Json, uris: Record<string, string>): Json {
  if (Array.isArray(value)) return value.map((part) => withUris(part, uris));
  if (typeof value !== "object" || value === null) return value;
  if (typeof value.secret !== "string" || Object.keys(value).length > 1) {
    return Object.fromEntries(Object.entries(value).map(([key, part]) => [key, withUris(part, uris)]));
  }
  const uri = getOwnProperty(uris, value.secret);
  if (uri === undefined)
    throw new UserError(
      `The secret ${quoteName(value.secret)} is not set. Add it to warren:uris, or to "uris" in the --secrets file.`,
    );
  return uri;
}
