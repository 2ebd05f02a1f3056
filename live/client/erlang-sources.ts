// The build replaces this module with the value of its export, so it must export nothing else.
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";

const PLUGIN_DIRECTORY = join(import.meta.dirname, "../../plugin");

/** The text of each Erlang file, by its path under plugin/, such as "src/warren_server.erl". */
export const ERLANG_SOURCES: Record<string, string> = Object.fromEntries(
  globSync("*/*.erl", { cwd: PLUGIN_DIRECTORY })
    .sort()
    .map((path) => [path.replaceAll("\\", "/"), readFileSync(join(PLUGIN_DIRECTORY, path), "utf8")]),
);
