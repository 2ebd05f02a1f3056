import { mkdtempSync, readdirSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, expect, test } from "vitest";

// An empty LAB_DIR hides any lab, so the Docker that runs these tests counts as the user's own.
const emptyDirectory = realpathSync(mkdtempSync(join(tmpdir(), "warren-toolchain-")));
afterAll(() => rmSync(emptyDirectory, { recursive: true }));

const runInLab = (args, env = {}) =>
  execa(process.execPath, [join(import.meta.dirname, "../lab/run.js"), ...args], {
    env: { LAB_DIR: emptyDirectory, INIT_CWD: emptyDirectory, ...env },
    reject: false,
  });

test("with a working Docker, a command runs from the caller's directory and nothing is built", async () => {
  const { exitCode, stdout } = await runInLab([
    "sh",
    "-c",
    "docker ps >/dev/null && pulumi version >&2 && pwd && exit 7",
  ]);
  expect({ exitCode, stdout }).toEqual({ exitCode: 7, stdout: emptyDirectory });
  expect(readdirSync(emptyDirectory)).toEqual([]);
});

test("with no Docker and no way to build the lab, the error says what to do", async () => {
  const { exitCode, stderr } = await runInLab(["true"], { PATH: emptyDirectory });
  expect(exitCode).toBe(2);
  expect(stderr).toContain("No Docker engine answers. Start Docker");
});
