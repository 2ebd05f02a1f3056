import type { z } from "zod";
import { UserError } from "../util/errors.ts";

/** Parses option values, which are strings, with `schema`. Errors name the flag. */
export function readOptions<Schema extends z.ZodType>(schema: Schema, options: unknown): z.output<Schema> {
  const { data, error } = schema.safeParse(options);
  if (!error) return data;
  const toFlag = (key: unknown) => `--${String(key).replace(/[A-Z]/g, "-$&").toLowerCase()}`;
  throw new UserError(error.issues.map(({ path, message }) => `${toFlag(path[0])}: ${message}`).join("\n"));
}
