// The `--json` formats are public. The expected files are what release 0.1.0 printed: never regenerate them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { toFindingsJson } from "../../../views/json/findings.ts";
import { fromPreviewJson, toPreviewJson } from "../../../views/json/preview.ts";
import { runWarren } from "../../support/broker.ts";

const cwd = join(import.meta.dirname, "../../fixtures/0.1.0/json");
const readExpected = (command) => JSON.parse(readFileSync(join(cwd, `${command}.json`), "utf8"));
const runJson = async (...args) => JSON.parse((await runWarren([...args, "--json"], { cwd })).stdout);
const VERSION_FLAGS = ["--broker-version", "4.2.5"];

test.each([
  ["route", ["topology.yaml", "--exchange", "orders", "--key", "order.paid", ...VERSION_FLAGS]],
  ["graph", ["topology.yaml", ...VERSION_FLAGS]],
  ["capacity", ["topology.yaml", "--disk", "1GB", ...VERSION_FLAGS]],
  ["export", ["export.yaml", ...VERSION_FLAGS]],
  ["import", ["definitions.json"]],
])("warren %s --json", async (command, args) => {
  expect(await runJson(command, ...args)).toEqual(readExpected(command));
});

test("warren check --json, whose messages may be reworded", async () => {
  const expected = readExpected("check").findings.map((finding) => ({
    ...finding,
    message: expect.any(String),
    fix: expect.any(String),
  }));
  expect(expected).not.toEqual([]);
  expect(await runJson("check", "topology.yaml", ...VERSION_FLAGS)).toEqual({ findings: expected });
});

test("a finding's internal properties are not serialised", () => {
  const finding = { severity: "error", rule: "schema", path: ["vhosts", 0], message: "is required" };
  expect(JSON.stringify(toFindingsJson([{ ...finding, internal: true }]))).toBe(
    '{"findings":[{"severity":"error","rule":"schema","path":["vhosts",0],"message":"is required"}]}',
  );
});

test("a saved preview is read and written with the same fields", () => {
  const saved = {
    stack: "prod",
    findings: [
      {
        severity: "warning",
        rule: "no-cap",
        path: ["vhosts"],
        message: "m",
        fix: "f",
        file: "t.yaml",
        line: 3,
      },
    ],
    resources: [
      { op: "replace", type: "docker:index/container:Container", name: "broker", reasons: ["memory"] },
    ],
    failure: "Preview failed",
    plan: { changes: [], refusals: [], notes: [], unfinished: [] },
    unread: "Cannot connect",
  };
  const preview = fromPreviewJson(saved);
  expect(preview.planError).toBe("Cannot connect");
  expect(JSON.stringify(toPreviewJson({ ...preview, internal: true }))).toBe(JSON.stringify(saved));
});
