import { mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";

const CHECKOUT = join(import.meta.dirname, "../..");
const RELEASED_COMMIT = "5926de8";

/** A program for `createStack` that runs whichever build `installBuild` selected. */
export const PACKAGE_PROGRAM = 'export * from "pulumi-warren/program";';

/** Makes the stack's program and steps resolve `pulumi-warren` to the checkout in `directory`. */
export function installBuild(stack, directory: string): void {
  const link = join(stack.dir, "node_modules", "pulumi-warren");
  rmSync(link);
  symlinkSync(directory, link);
}

/** Builds release 0.1.0 from the git history, with this checkout's dependencies. Returns its directory. */
export async function buildReleasedWarren(): Promise<string> {
  const directory = mkdtempSync(join(tmpdir(), "warren-released-"));
  const archive = join(directory, "source.tar");
  await execa("git", ["archive", "--output", archive, RELEASED_COMMIT], { cwd: CHECKOUT }).catch((cause) => {
    throw new Error(
      `Cannot read commit ${RELEASED_COMMIT}. In a shallow clone, run \`git fetch --unshallow\`.`,
      { cause },
    );
  });
  await execa("tar", ["-xf", archive], { cwd: directory });
  symlinkSync(join(CHECKOUT, "node_modules"), join(directory, "node_modules"));
  await execa(process.execPath, ["scripts/build.js"], { cwd: directory });
  return directory;
}
