import { expect, test } from "vitest";
import { formatFindings } from "../../../config/findings.ts";

const buildFindings = (severity, count) =>
  Array.from({ length: count }, (_, index) => ({
    severity,
    rule: "r",
    path: ["queues", `q${index}`],
    message: "has no cap",
    fix: "Set one.",
    file: "t.yaml",
    line: index + 1,
  }));

test("a repeated warning is printed once, with its first locations", () => {
  expect(formatFindings(buildFindings("warning", 70)).map((text) => text.split("\n"))).toEqual([
    [
      "t.yaml:1: warning: queues.q0: has no cap (r)",
      ...[1, 2, 3, 4, 5].map((index) => `  Also: t.yaml:${index + 1}: queues.q${index}`),
      "  Also: 64 more, which `warren check --json` lists",
      "  Fix: Set one.",
    ],
  ]);
});

test("a repeated error lists every location", () => {
  const [text, ...others] = formatFindings(buildFindings("error", 70));
  expect(others).toEqual([]);
  expect(text.match(/t\.yaml:\d+/g)).toHaveLength(70);
});
