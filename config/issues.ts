import type { z } from "zod";
import { findNearestWord, formatSuggestion } from "../util/suggest.ts";
import { type Finding, InvalidConfig, type Path } from "./findings.ts";
import { Shape } from "./shape.ts";

type Issue = z.core.$ZodIssue;

const TYPE_NAMES: Record<string, string> = {
  string: "text",
  int: "a whole number",
  number: "a number",
  boolean: "true or false",
  array: "a list",
  object: "a mapping",
  record: "a mapping",
};

function describeInput(input: unknown, expected: string): string {
  // A value given where a string or a mapping is expected may be a secret.
  const isSafeToPrint = ["int", "number", "boolean"].includes(expected) && typeof input !== "object";
  if (isSafeToPrint || input === null || typeof input === "boolean") return JSON.stringify(input);
  return TYPE_NAMES[Array.isArray(input) ? "array" : typeof input] ?? typeof input;
}

function listExpectedValues(issue: Issue): string[] {
  if (issue.code === "invalid_type") return [TYPE_NAMES[issue.expected] ?? issue.expected];
  return issue.code === "invalid_value" ? issue.values.map(String) : [];
}

/** Messages for the issues whose schema defines none. */
const formatIssue: z.core.$ZodErrorMap = (issue) => {
  if (issue.input === undefined) return "is required";
  switch (issue.code) {
    case "invalid_type":
    case "invalid_value":
      return `expected ${listExpectedValues(issue as Issue).join(" or ")}, got ${describeInput(issue.input, String(issue.expected))}`;
    case "invalid_union": {
      const forms = new Set(issue.errors.flat().flatMap(listExpectedValues));
      return `expected ${[...forms].join(", or ")}, got ${describeInput(issue.input, "")}`;
    }
    case "too_small":
      if (issue.origin === "number" || issue.origin === "int")
        return `must be ${issue.inclusive ? "at least" : "above"} ${issue.minimum}, got ${issue.input}`;
      return issue.minimum === 1 ? "cannot be empty" : undefined;
    case "too_big":
      if (issue.origin !== "number" && issue.origin !== "int") return undefined;
      return `must be ${issue.inclusive ? "at most" : "below"} ${issue.maximum}, got ${issue.input}`;
    default:
      return undefined;
  }
};

/** Names from RabbitMQ's arguments and other tools, with the field that does the same. */
const FIELD_ALIASES = new Map([
  ["message-ttl", "ttl"],
  ["max-length-bytes", "maxBytes"],
  ["dead-letter-exchange", "deadLetter"],
  ["dead-letter-routing-key", "deadLetter"],
  ["alternate-exchange", "alternate"],
  ["routing-key", "key"],
  ["key", "routingKey"],
  ["queue-type", "type"],
  ["source", "exchange"],
  ["args", "arguments"],
]);

/** The field that an unknown key probably stands for. */
export function inferIntendedField(key: string, { fields }: Shape): string | undefined {
  const unprefixedKey = key.replace(/^x-/, "");
  const aliasedField = FIELD_ALIASES.get(findNearestWord(unprefixedKey, FIELD_ALIASES.keys()) ?? "");
  return (
    findNearestWord(unprefixedKey, fields) ??
    (aliasedField && fields.has(aliasedField) ? aliasedField : undefined)
  );
}

function createUnknownFieldFinding(path: Path, key: string, shape?: Shape): Finding {
  const field = shape && inferIntendedField(key, shape);
  const fieldList = shape?.fields.size ? `The settings here are ${[...shape.fields].join(", ")}.` : undefined;
  const fix = field ? `Did you mean "${field}"?` : fieldList;
  return { severity: "error", rule: "schema", path: [...path, key], message: "is not a setting here", fix };
}

/** Whether a union's branch has the form that was written, and fails only in its details. */
const matchesInputType = (issues: Issue[]) =>
  issues.every(({ path, code }) => path.length > 0 || !code.startsWith("invalid_"));

function suggestUnquoting(issue: Issue): string | undefined {
  const apparentType = /^(true|false)$/.test(String(issue.input))
    ? "boolean"
    : /^-?\d+$/.test(String(issue.input)) && "number";
  return issue.code === "invalid_type" && issue.expected === apparentType ? "Remove the quotes." : undefined;
}

/** Zod's issues as findings, one for each error. `shape` describes what is at `base`, for suggestions. */
function toFindings(issues: readonly Issue[], base: Path = [], shape?: Shape): Finding[] {
  return issues.flatMap((issue): Finding[] => {
    const path = [...base, ...(issue.path as Path)];
    const issueShape = shape?.getDescendant(issue.path as Path);
    if (issue.code === "unrecognized_keys")
      return issue.keys.map((key) => createUnknownFieldFinding(path, key, issueShape));
    if (issue.code === "invalid_key") return toFindings(issue.issues, path);
    const branches = issue.code === "invalid_union" ? issue.errors : [];
    const intendedBranch = branches.find(matchesInputType);
    if (intendedBranch) return toFindings(intendedBranch, path, issueShape);
    const allowedValues = [issue, ...branches.flat()]
      .filter(({ code }) => code === "invalid_value")
      .flatMap(listExpectedValues);
    const fix =
      typeof issue.input === "string"
        ? (formatSuggestion(issue.input, allowedValues) ?? suggestUnquoting(issue))
        : undefined;
    return [{ severity: "error", rule: "schema", path, message: issue.message, ...(fix && { fix }) }];
  });
}

/** The parsed value, or else every error in the input. */
export function validateInput<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  base: Path = [],
): { data?: z.output<Schema>; findings: Finding[] } {
  const { data, error } = schema.safeParse(input, { error: formatIssue, reportInput: true });
  return { data, findings: error ? toFindings(error.issues, base, new Shape(schema)) : [] };
}

export function parseInput<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  base: Path = [],
): z.output<Schema> {
  const { data, findings } = validateInput(schema, input, base);
  if (findings.length > 0) throw new InvalidConfig(findings);
  return data as z.output<Schema>;
}
