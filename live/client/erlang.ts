import { ERLANG_SOURCES } from "./erlang-sources.ts";

/** Returns the source of each module in plugin/src. */
export const getModuleSources = (): string[] =>
  Object.entries(ERLANG_SOURCES).flatMap(([path, source]) => (path.startsWith("src/") ? [source] : []));

/** A string is written as its UTF-8 bytes, so that no character in it is parsed as Erlang. */
const toErlangTerm = (value: string | number) =>
  typeof value === "number" ? String(value) : `<<${Buffer.from(value).join(",")}>>`;

/**
 * Returns the expressions in plugin/eval/`name`.erl without their comment lines, for `rabbitmqctl eval`.
 * Each of `variables` is bound first: a string as a binary, a number as a number.
 */
export function buildErlangScript(name: string, variables: Record<string, string | number> = {}): string {
  const source = ERLANG_SOURCES[`eval/${name}.erl`];
  if (source === undefined) throw new Error(`plugin/eval/${name}.erl does not exist.`);
  const bindings = Object.entries(variables).map(([key, value]) => `${key} = ${toErlangTerm(value)},\n`);
  return bindings.join("") + source.replace(/^\s*%.*\r?\n/gm, "").trim();
}
