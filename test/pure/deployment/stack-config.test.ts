import { expect, test } from "vitest";
import { extractWarrenKeys } from "../../../config/stack.ts";

test("a Warren key under the project's namespace is an error, and the project's own keys are not", () => {
  const config = { "warren:sandbox": "true", "shop:region": "eu" };
  expect(extractWarrenKeys(config, "shop")).toEqual({ sandbox: true });
  expect(extractWarrenKeys(config, "warren")).toEqual({ sandbox: true });
  expect(() => extractWarrenKeys({ ...config, "shop:rotate": "{}" }, "shop")).toThrow(
    "pulumi config rm shop:rotate",
  );
});
