import { execa } from "execa";
import { expect, test } from "vitest";

test("importing the library changes no process-wide state", async () => {
  // The peer dependencies load first, because their own effects are not Warren's.
  const script = `
    import { createRequire } from "node:module";
    import { cachedDataVersionTag } from "node:v8";
    for (const name of ["pulumi", "docker", "command"]) await import("@pulumi/" + name);
    const { cache } = createRequire(process.cwd() + "/");
    const readState = () => ({
      v8Flags: cachedDataVersionTag(),
      env: { ...process.env },
      listeners: process.eventNames().map((name) => [String(name), process.listenerCount(name)]),
      stackTrace: [String(Error.prepareStackTrace), Error.stackTraceLimit],
      stubbedModules: Object.keys(cache).filter((file) => !cache[file].filename),
    });
    const before = readState();
    await import("./dist/library.js");
    console.log(JSON.stringify({ before, after: readState() }));`;
  const { before, after } = JSON.parse(
    (await execa("node", ["--input-type=module", "--eval", script])).stdout,
  );
  expect(after).toEqual(before);
});
