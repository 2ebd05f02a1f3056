import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Sets TMPDIR to a new directory for the test run, and deletes that directory afterwards. */
export default async function createTemporaryDirectory() {
  const directory = await mkdtemp(join(tmpdir(), "warren-"));
  process.env.TMPDIR = directory;
  // A failed test can leave a container's files, which belong to another user.
  return () => rm(directory, { recursive: true, force: true }).catch(() => {});
}
