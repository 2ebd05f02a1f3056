// Runs docs/tutorial.md: `sh` blocks are commands, `js` blocks are files, and `text` blocks are expected output.
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { runDocker } from "../support/broker.ts";
import { findManualTokens } from "../support/manual.ts";
import { findFreePort } from "../support/wait.ts";

const CHECKOUT = join(import.meta.dirname, "../..");

const blocks = findManualTokens("code").filter(({ page }) => page === "docs/tutorial.md");
const listBlocks = (language) => blocks.filter(({ lang }) => lang === language).map(({ text }) => text);

/** Links the packages that the tutorial's `npm install` would download. test/install covers a real installation. */
function linkPackages(directory) {
  const modules = join(directory, "node_modules");
  mkdirSync(join(modules, ".bin"), { recursive: true });
  symlinkSync(CHECKOUT, join(modules, "pulumi-warren"));
  symlinkSync(join(CHECKOUT, "dist/warren.js"), join(modules, ".bin/warren"));
  for (const name of ["@pulumi", "amqplib"])
    symlinkSync(join(CHECKOUT, "node_modules", name), join(modules, name));
  writeFileSync(join(directory, "package.json"), "{}");
}

async function removeDockerObjects(projectName) {
  for (const [kind, ...flags] of [["container", "--force"], ["volume"], ["network"]]) {
    const listFlags = kind === "container" ? ["--all"] : [];
    const ids = await runDocker(kind, "ls", ...listFlags, "--quiet", "--filter", `name=${projectName}`);
    if (ids) await runDocker(kind, "rm", ...flags, ...ids.split("\n"));
  }
}

test("the tutorial's commands succeed and print what it shows", async () => {
  const directory = mkdtempSync(join(tmpdir(), "hello-"));
  const projectName = basename(directory);
  onTestFinished(async () => {
    await removeDockerObjects(projectName);
    rmSync(directory, { recursive: true });
  });
  linkPackages(directory);
  for (const source of listBlocks("js"))
    writeFileSync(join(directory, /^\/\/ (\S+)/.exec(source)[1]), source);

  const [installation, initialisation, ...commands] = listBlocks("sh");
  expect(installation).toContain("npm install");
  const ports = `s/amqp: 5672/amqp: ${await findFreePort()}/; s/management: 15672/management: ${await findFreePort()}/`;
  const script = [
    // A failed command must not leave the client running.
    `trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT`,
    initialisation,
    `sed -i.bak '${ports}' Pulumi.dev.yaml`,
    ...commands,
  ].join("\n");
  const { exitCode, all } = await execa("bash", ["-e", "-c", script], {
    cwd: directory,
    env: {
      PULUMI_SKIP_UPDATE_CHECK: "true",
      npm_config_offline: "true",
      npm_config_update_notifier: "false",
      NO_COLOR: "1",
    },
    stdin: "ignore",
    all: true,
    reject: false,
  });

  expect(exitCode, all).toBe(0);
  const maskCount = (text) => text.replace(/Confirmed [1-9]\d*/, "Confirmed COUNT");
  const expectedLines = listBlocks("text").flatMap((text) => text.split("\n"));
  expect(expectedLines).not.toEqual([]);
  for (const line of expectedLines) expect(maskCount(all)).toContain(maskCount(line.trim()));
  expect(await runDocker("ps", "--all", "--quiet", "--filter", `name=${projectName}`)).toBe("");
});
