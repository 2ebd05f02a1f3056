import * as pulumi from "@pulumi/pulumi";
import { expect, test } from "vitest";
import { withResourceErrors } from "../../components/errors.ts";
import { Refusal } from "../../util/errors.ts";

test("a refusal keeps its message, with no stack trace, when the SDK serialises an input that awaits it", async () => {
  const refuse = withResourceErrors(undefined, () => Promise.reject(new Refusal("Refused.")));
  const error = await pulumi.runtime.serializeProperties("test", { stdin: refuse() }).catch((error) => error);
  expect([error.message, error.stack]).toEqual(["Refused.", "Refused."]);
});
