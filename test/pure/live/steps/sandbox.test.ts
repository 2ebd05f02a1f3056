import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { assertStillSandbox, isSandboxInStackFile } from "../../../../live/steps/sandbox.ts";

function createProject(files) {
  const directory = mkdtempSync(join(tmpdir(), "warren-project-"));
  onTestFinished(() => rmSync(directory, { recursive: true }));
  for (const [name, content] of Object.entries({ "Pulumi.yaml": { name: "shop" }, ...files })) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), typeof content === "string" ? content : stringify(content));
  }
  return directory;
}

const topology = { "warren:topology": ["topology.yaml"] };
const NOT_SANDBOX = { config: { "warren:sandbox": false } };

test.each([
  [{ ...topology, "warren:sandbox": true }, true],
  [{ ...topology, "warren:sandbox": "true" }, true],
  [{ ...topology, "warren:sandbox": false }, false],
  [{ ...topology, "warren:sandbox": "false" }, false],
  [topology, false],
  [{ ...topology, "warren:sandbox": true, "shop:sandbox": "false" }, false],
  [{ "shop:sandbox": "false" }, false],
  [{ "shop:region": "eu" }, true],
  [undefined, true],
])("a stack with the config %j is still a sandbox: %s", (config, expected) => {
  expect(isSandboxInStackFile("shop.dev", createProject({ "Pulumi.dev.yaml": { config } }))).toBe(expected);
});

test("only the owner's own file counts, and a stack without one is still a sandbox", () => {
  const directory = createProject({ "Pulumi.pr-1.yaml": NOT_SANDBOX, "Pulumi.pr-1.eu.yaml": {} });
  const owners = ["shop.pr-1", "shop.pr-1.second", "shop.pr-1.eu", "shop.pr-12"];
  expect(owners.map((owner) => isSandboxInStackFile(owner, directory))).toEqual([false, false, true, true]);
});

test("Pulumi.yaml can supply the value and the directory of stack files", () => {
  const directory = createProject({
    "Pulumi.yaml": { name: "shop", stackConfigDir: "stacks", config: { "warren:sandbox": { value: true } } },
    "stacks/Pulumi.dev.yaml": { config: topology },
    "stacks/Pulumi.prod.yaml": NOT_SANDBOX,
  });
  expect(isSandboxInStackFile("shop.dev", join(directory, "stacks"))).toBe(true);
  expect(isSandboxInStackFile("shop.prod", directory)).toBe(false);
});

test("the refusal names the file, and an unreadable file is an error", () => {
  const directory = createProject({ "Pulumi.dev.yaml": NOT_SANDBOX, "Pulumi.bad.yaml": "config: [" });
  expect(() => assertStillSandbox("shop.dev", directory)).toThrow(/Pulumi.dev.yaml does not set.*pulumi up/s);
  expect(() => assertStillSandbox("shop.bad", directory)).toThrow(/Cannot read .*Pulumi.bad.yaml/);
  expect(() => assertStillSandbox("shop.other", directory)).not.toThrow();
});
