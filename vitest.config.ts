import { relative } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type Reporter, type TestSpecification } from "vitest/node";

const MINUTE_MS = 60_000;

/** Names the tests that `skipUnlessAvailable` skipped. In CI it names every skipped test, and fails the run. */
const skippedTestReporter: Reporter = {
  onTestRunEnd(modules) {
    for (const test of modules.flatMap((module) => [...module.children.allTests("skipped")])) {
      const reason = test.result().note ?? test.module.meta().suiteSkipReason;
      if (!reason && !process.env.CI) continue;
      const name = `${relative(import.meta.dirname, test.module.moduleId)} > ${test.fullName}`;
      console.error(
        `Skipped${process.env.CI ? ", which fails CI" : ""}: ${name}${reason ? ` (${reason})` : ""}`,
      );
      if (process.env.CI) process.exitCode = 1;
    }
  },
};

/** Each of these files takes a large part of the whole run, so they start first. */
const SLOWEST_FILES = /e2e\/(cluster|remote|broker)\.test|broker\/rebuild(-kill)?\.test|test\/conformance\//;

class SlowestFirstSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const getRank = ({ moduleId }: TestSpecification) => (SLOWEST_FILES.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => getRank(a) - getRank(b));
  }
}

/** Node parses extra CA certificates at each of the tests' thousands of starts, and only `install` needs them. */
const OFFLINE_ENV = { NODE_EXTRA_CA_CERTS: "" };

const defineTestProject = (name: string, timeoutMs: number, env: Record<string, string> = OFFLINE_ENV) => ({
  test: {
    name,
    include: [`test/${name}/**/*.test.ts`],
    setupFiles: "test/support/skip-hooks.ts",
    testTimeout: timeoutMs,
    hookTimeout: timeoutMs,
    // A test that meets a held lock expects the refusal. Tests of waiting set their own timeout.
    env: { ...env, WARREN_LOCK_TIMEOUT: "500ms" },
  },
});

export default defineConfig({
  test: {
    // Tests spend much of their time waiting for a broker's statistics.
    maxWorkers: 3,
    globalSetup: "test/support/temporary-directory.ts",
    sequence: { sequencer: SlowestFirstSequencer },
    reporters: ["default", skippedTestReporter],
    projects: [
      defineTestProject("pure", 2 * MINUTE_MS),
      defineTestProject("components", 2 * MINUTE_MS),
      defineTestProject("broker", 5 * MINUTE_MS),
      defineTestProject("conformance", 10 * MINUTE_MS),
      defineTestProject("model", 5 * MINUTE_MS),
      defineTestProject("e2e", 10 * MINUTE_MS),
      defineTestProject("install", 10 * MINUTE_MS, {}),
    ],
  },
});
