import { UserError } from "../util/errors.ts";
import { InvalidConfig } from "./findings.ts";
import { createFileError, LIMITS, readText, readTree } from "./yaml/read.ts";
import type { Node } from "./yaml/tree.ts";

const JSON_LITERAL = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)$/;

function toJsonValue(node: Node): unknown {
  if (node.kind === "value") return node.value;
  if (node.kind === "unquoted") return JSON_LITERAL.test(node.text) ? JSON.parse(node.text) : node.text;
  if (node.kind === "list") return node.items.map(toJsonValue);
  return Object.fromEntries([...node.entries].map(([key, child]) => [key, toJsonValue(child)]));
}

/** Counts object keys recursively. Returns Infinity if `value` is nested deeper than `LIMITS.depth`. */
function countKeys(value: unknown, depth = 0): number {
  if (depth > LIMITS.depth) return Infinity;
  if (typeof value !== "object" || value === null) return 0;
  return Object.values(value).reduce<number>(
    (sum, child) => sum + countKeys(child, depth + 1),
    Array.isArray(value) ? 0 : Object.keys(value).length,
  );
}

/** Returns undefined unless `text` is a non-empty JSON object with no duplicate key. */
function tryParseStrictJson(text: string): unknown {
  try {
    const value = JSON.parse(text);
    let keyCount = 0;
    for (const [, colon] of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"\s*(:)?/g)) if (colon) keyCount++;
    return keyCount > 0 && !Array.isArray(value) && countKeys(value) === keyCount ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Rejects text before the opening brace, such as the progress line that `rabbitmqctl` prints. */
function assertNoPreamble(file: string, text: string): void {
  const start = text.search(/^\{/m);
  if (start <= 0) return;
  const lines = text.slice(0, start).split(/\r\n?|\n/);
  const index = lines.findIndex((line) => !/^\s*(#.*|---\s*)?$/.test(line));
  if (index < 0) return;
  const message = `is not JSON: the JSON object starts on line ${lines.length}`;
  throw createFileError(file, index + 1, "syntax", message, "Delete any text before and after the object.");
}

/**
 * Reads a JSON object. JSON.parse needs far less memory than the YAML reader, so that reader gets only the input
 * that fails a strict parse: it reports lines and duplicate keys, and accepts trailing commas.
 */
export function readJson(file: string, text = readText(file)): unknown {
  const value = tryParseStrictJson(text);
  if (value) return value;
  assertNoPreamble(file, text);
  const { root, findings } = readTree(file, text);
  if (findings.length > 0) throw new InvalidConfig(findings);
  return toJsonValue(root);
}

/** Like `readJson`, for secrets: YAML's rules for unquoted text could change a password, so they do not apply. */
export function readStrictJson(file: string): unknown {
  const text = readText(file);
  try {
    JSON.parse(text);
  } catch (error) {
    if (text.trim() === "") throw new UserError(`${file}: the file is empty.`);
    assertNoPreamble(file, text);
    // V8's other messages quote the surrounding text, which may be a password.
    const [, reason, position, line] =
      /^([^"]+?)(?: in JSON)? at position (\d+) \(line (\d+) column \d+\)$/.exec((error as Error).message) ??
      [];
    const hasTrailingComma =
      position !== undefined && /^,\s*\}/.test(text.slice(text.lastIndexOf(",", Number(position))));
    const cause = hasTrailingComma
      ? "remove the comma before the closing brace"
      : (reason ?? "check that every key and value is in double quotes");
    throw new UserError(`${file}${line ? `:${line}` : ""}: is not valid JSON: ${cause}.`);
  }
  return readJson(file, text);
}
