// Pulumi's entry point. Runs the compiled index.ts, after rebuilding it if a source file has changed.
import { readdirSync, statSync } from "node:fs";

const getModifiedTime = (file) => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const sources = ["util", "config", "topology", "deployment", "live", "views", "components", "plugin"]
  .flatMap((directory) => readdirSync(directory, { recursive: true }).map((file) => `${directory}/${file}`))
  .filter((file) => /\.(ts|erl)$/.test(file));

const buildTime = getModifiedTime("dist/program.js");
if (["index.ts", ...sources].some((file) => getModifiedTime(file) > buildTime))
  await import("./scripts/build.js");

export default { ...(await import("./dist/program.js")) };
