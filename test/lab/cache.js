// The lab's cache directory, which every checkout on the machine shares, and the locks that guard it.
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { execa } from "execa";

const cacheDirectory = resolve(process.env.LAB_DIR ?? "/var/tmp/warren-lab");

export const getCachePath = (...segments) => join(cacheDirectory, ...segments);

/** Runs `action` while holding the file lock `lockName`. The kernel releases the lock if this process dies. */
export async function runWithLock(lockName, action) {
  mkdirSync(getCachePath("locks"), { recursive: true });
  const lockProcess = execa("flock", [getCachePath("locks", lockName), "sh", "-c", "echo; exec cat"]);
  await Promise.race([once(lockProcess.stdout, "data"), lockProcess]);
  try {
    return await action();
  } finally {
    lockProcess.stdin.end();
    await lockProcess;
  }
}
