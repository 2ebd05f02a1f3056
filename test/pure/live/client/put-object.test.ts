import { expect, test } from "vitest";
import { ApiError } from "../../../../live/client/management.ts";
import { putObject } from "../../../../live/client/objects.ts";

const binding = {
  kind: "binding",
  vhost: "v",
  source: "e",
  destinationType: "queue",
  destination: "q",
  key: "",
  arguments: {},
};

test.each([
  ["{badmatch,{error,{khepri,keep_while_conditions_not_met,", 404],
  ["invalid x-match", 400],
])("a binding that fails with 400 and %s is reported as %i", async (reason, status) => {
  const api = { request: () => Promise.reject(new ApiError(400, reason)) };
  await expect(putObject(api, binding)).rejects.toMatchObject({ status });
});
