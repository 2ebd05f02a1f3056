import { execaNode } from "execa";
import { expect, test } from "vitest";

test.each([
  { CI: "", exitCode: 0, prefix: "Skipped" },
  { CI: "true", exitCode: 1, prefix: "Skipped, which fails CI" },
])(
  "with CI='$CI', tests that lack a program are named, and the run exits $exitCode",
  async ({ CI, exitCode, prefix }) => {
    const result = await execaNode(
      "node_modules/vitest/vitest.mjs",
      ["run", "--config", "test/fixtures/skips/vitest.config.ts"],
      {
        env: { CI, PATH: "/nonexistent", NO_COLOR: "1" },
        reject: false,
      },
    );
    expect(result.stderr.match(/^Skipped.*/gm), result.stdout + result.stderr).toEqual(
      [
        "suite > first (requires actionlint)",
        "suite > second (requires actionlint)",
        "concurrent > unavailable (requires php-cli)",
      ].map((name) => `${prefix}: test/fixtures/skips/requirements.fixture.ts > ${name}`),
    );
    expect(result.stdout).toContain("1 passed | 3 skipped");
    expect(result.exitCode).toBe(exitCode);
  },
);
