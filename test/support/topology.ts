import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { InvalidConfig } from "../../config/findings.ts";
import { loadTopology } from "../../config/load.ts";
import type { Target } from "../../topology/model/objects.ts";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { validateTopology } from "../../topology/validate/index.ts";

/** Writes a file that is deleted when the test ends, and returns its path. */
export function writeScratchFile(content: string | Uint8Array, name = "topology.yaml"): string {
  const directory = mkdtempSync(join(tmpdir(), "warren-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  writeFileSync(join(directory, name), content);
  return join(directory, name);
}

/** Returns every finding for `files`, including syntax and schema errors. */
export function collectFindings(files: string[], target: Partial<Target> = {}) {
  try {
    return validateTopology(loadTopology(files), { version: DEFAULT_VERSION, ...target }).findings;
  } catch (error) {
    if (error instanceof InvalidConfig) return error.findings;
    throw error;
  }
}
