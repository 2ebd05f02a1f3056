import type { z } from "zod";
import type { Finding, Path } from "./findings.ts";
import { inferIntendedField, validateInput } from "./issues.ts";
import { Shape } from "./shape.ts";

/** An input without its invalid values, so that later checks can report their findings in the same run. */
export interface RecoveredInput<Value> {
  value?: Value;
  /** The paths of the removed values. */
  omittedPaths: Path[];
}

type Container = Record<string | number, unknown>;

/** Each round can uncover a required field that the last one removed, one level further up. */
const MAX_ROUNDS = 6;

/** Corrects a misspelt field, or else removes the value. Returns the path of what was removed. */
function repairValue(input: unknown, path: Path, shape: Shape): Path | undefined {
  const key = path.at(-1);
  const parentPath = path.slice(0, -1);
  const parent = parentPath.reduce(
    (value, part) => value?.[part] as Container,
    input as Container | undefined,
  );
  if (key === undefined || !parent || typeof parent !== "object") return undefined;
  if (Array.isArray(parent)) {
    // Truncating the list, rather than splicing it, keeps the indexes of the remaining items.
    parent.length = Math.min(parent.length, Number(key));
    return path;
  }
  if (!Object.hasOwn(parent, key)) return repairValue(input, parentPath, shape);
  const parentShape = shape.getDescendant(parentPath);
  const field = parentShape.fields.has(String(key))
    ? undefined
    : inferIntendedField(String(key), parentShape);
  if (field) parent[field] ??= parent[key];
  delete parent[key];
  return field ? undefined : path;
}

/** Changes `input` in place. */
export function recoverValidInput<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  errors: Finding[],
): RecoveredInput<z.output<Schema>> {
  const shape = new Shape(schema);
  const gaps: Path[] = [];
  for (let round = 0, remainingErrors = errors; round < MAX_ROUNDS; round++) {
    for (const { path } of remainingErrors) {
      const omittedPath = repairValue(input, path, shape);
      if (omittedPath) gaps.push(omittedPath);
    }
    const { data, findings } = validateInput(schema, input);
    if (findings.length === 0) return { value: data, omittedPaths: gaps };
    remainingErrors = findings;
  }
  return { omittedPaths: gaps };
}
