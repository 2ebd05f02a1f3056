// npm start. This file's static imports need no dependency, so that it runs in a fresh clone.
import { execSync } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { manifest, root } from "./project.js";

const getModificationTime = (file) => statSync(join(root, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

try {
  const minimumNodeMajor = Number(manifest.engines.node.replace(">=", ""));
  if (Number.parseInt(process.versions.node, 10) < minimumNodeMajor) {
    throw new Error(
      `Warren requires Node ${minimumNodeMajor} or later, and this is Node ${process.versions.node}.`,
    );
  }
  const areDependenciesCurrent =
    getModificationTime("node_modules/.package-lock.json") >= getModificationTime("package-lock.json");
  // `npm ci` also builds. On Windows `npm` is a .cmd script, which only a shell can run.
  execSync(areDependenciesCurrent ? "npm run --silent build" : "npm ci", { cwd: root, stdio: "inherit" });
  const { startSandbox } = await import("./sandbox.js");
  await startSandbox();
} catch (error) {
  console.error(`\n${error.message}`);
  process.exitCode = 1;
}
