// Writes what is derived from the source: the JSON Schemas and the reference tables in docs/.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "./project.js";
import { generateFiles } from "./reference.ts";

for (const [file, text] of generateFiles((file) => readFileSync(join(root, file), "utf8"))) {
  writeFileSync(join(root, file), text);
}
