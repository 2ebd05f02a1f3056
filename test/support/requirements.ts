// Skips the tests that need root or a program that this machine lacks. In CI a skipped test fails the run.
import { AsyncLocalStorage } from "node:async_hooks";
import { isInstalled, TEST_PACKAGE_MARKERS } from "../lab/programs.js";

const MARKERS = { ...TEST_PACKAGE_MARKERS, actionlint: "actionlint", dockerd: "dockerd" };

type Requirement = keyof typeof MARKERS | "root" | "linux";

/** The function that skips the running test or suite. skip-hooks.ts provides it. */
export const skipFunctionStorage = new AsyncLocalStorage<(reason: string) => never>();

function isAvailable(requirement: Requirement) {
  if (requirement === "root") return process.getuid?.() === 0;
  if (requirement === "linux") return process.platform === "linux";
  return isInstalled(MARKERS[requirement]);
}

/**
 * Skips the running test unless all `requirements` are available. In a `beforeAll` hook it skips the hook's suite.
 * Outside a test or hook, as in a benchmark, it throws.
 */
export function skipUnlessAvailable(...requirements: Requirement[]) {
  const missingRequirements = requirements.filter((requirement) => !isAvailable(requirement));
  if (missingRequirements.length === 0) return;
  const reason = `requires ${missingRequirements.join(", ")}`;
  skipFunctionStorage.getStore()?.(reason);
  throw new Error(`This ${reason}. See docs/lab.md.`);
}
