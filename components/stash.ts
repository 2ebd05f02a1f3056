import { randomBytes } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";

/** The value that this name had when it first entered the stack's state. It is known in the first preview. */
export function storeInitialValue<Value>(
  name: string,
  value: pulumi.Input<Value>,
  options: pulumi.CustomResourceOptions,
): pulumi.Output<Value> {
  return new pulumi.Stash(name, { input: value }, { ...options, ignoreChanges: ["input"] })
    .output as pulumi.Output<Value>;
}

export const generateRandomSecret = () => randomBytes(24).toString("hex");

export const generateSecret = (name: string, options: pulumi.CustomResourceOptions) =>
  storeInitialValue(name, pulumi.secret(generateRandomSecret()), options);
