import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { parse, stringify } from "yaml";
import { prepareLocalStack } from "../../scripts/local-stack.js";

function createCheckout() {
  const root = mkdtempSync(join(tmpdir(), "warren-local-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const paths = {
    root,
    stateDirectory: join(root, ".warren"),
    passphraseFile: join(root, ".warren", "passphrase"),
  };
  const writeStackFile = (stack, text) => writeFileSync(join(root, `Pulumi.${stack}.yaml`), text);
  function prepareStack(config) {
    writeStackFile("dev", typeof config === "string" ? config : stringify({ encryptionsalt: "dev", config }));
    prepareLocalStack(paths);
    return parse(readFileSync(join(root, "Pulumi.local.yaml"), "utf8"));
  }
  return { ...paths, writeStackFile, prepareStack };
}

test("the local stack tracks changes to the dev config, and keeps its own values", () => {
  const { prepareStack, writeStackFile } = createCheckout();
  const initialConfig = { broker: { memory: "1GiB", nofile: 1000, ports: { amqp: 5672 } }, topology: ["a"] };
  expect(prepareStack(initialConfig)).toEqual({ config: initialConfig });

  const broker = { ...initialConfig.broker, ports: { amqp: 1 } };
  writeStackFile(
    "local",
    stringify({ encryptionsalt: "own", config: { ...initialConfig, broker, password: { secure: "x" } } }),
  );
  expect(prepareStack({ broker: { memory: "2GiB", ports: { amqp: 5672 } }, topology: ["b"] })).toEqual({
    encryptionsalt: "own",
    config: { broker: { memory: "2GiB", ports: { amqp: 1 } }, topology: ["b"], password: { secure: "x" } },
  });
});

test("the passphrase is private and stable, and new state drops the old salt", () => {
  const { prepareStack, writeStackFile, passphraseFile } = createCheckout();
  writeStackFile("local", "encryptionsalt: stale\n");
  expect(prepareStack({ sandbox: true })).toEqual({ config: { sandbox: true } });
  const passphrase = readFileSync(passphraseFile, "utf8");
  prepareStack({ sandbox: true });
  expect(readFileSync(passphraseFile, "utf8")).toBe(passphrase);
  expect(statSync(passphraseFile).mode & 0o077).toBe(0);
});

test("a secret of the dev stack is named, not copied", () => {
  const errorLog = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => errorLog.mockRestore());
  expect(createCheckout().prepareStack({ passwords: { admin: { secure: "x" } } })).toEqual({
    config: { passwords: {} },
  });
  expect(errorLog.mock.calls.join()).toContain("--secret --path 'passwords.admin'");
});

test("an invalid dev config is reported with its file and line", () => {
  expect(() => createCheckout().prepareStack("config:\n  a: 1\n  a: 2\n")).toThrow(
    /Pulumi\.dev\.yaml: .* line 3/,
  );
});
