import { execa } from "execa";
import { expect, test } from "vitest";

test("the program's start leaves TypeScript unloaded, until a function is serialised", async () => {
  const script = `
    await import("./dist/quick-start.js");
    const { runtime } = await import("@pulumi/pulumi");
    const { cache } = (await import("node:module")).createRequire(process.cwd() + "/");
    const heavy = () => ["typescript-shim", "arborist"].filter((name) => Object.keys(cache).some((file) => file.includes(name)));
    const before = heavy();
    const { text } = await runtime.serializeFunction(() => 6 * 7);
    console.log(JSON.stringify({ before, after: heavy(), text }));`;
  const { stdout } = await execa("node", ["--input-type=module", "--eval", script]);
  expect(JSON.parse(stdout)).toEqual({
    before: [],
    after: ["typescript-shim"],
    text: expect.stringContaining("6 * 7"),
  });
});
