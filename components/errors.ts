import * as pulumi from "@pulumi/pulumi";
import { formatError } from "../util/errors.ts";

/** The SDK prefixes `message` once for each resource input that awaited the error, and may print `stack` instead. */
function freezeMessage(error: Error): Error {
  const { message } = error;
  error.stack = message;
  return Object.defineProperty(error, "message", { get: () => message, set: () => {} });
}

const isPulumiError = (error: unknown) =>
  error instanceof pulumi.RunError || error instanceof pulumi.ResourceError;

/** Wraps the callback of an `apply`, so that Pulumi shows an error under `resource`, without a stack trace. */
export function withResourceErrors<Input, Result>(
  resource: pulumi.Resource,
  action: (input: Input) => Result | Promise<Result>,
) {
  return async (input: Input): Promise<Result> => {
    try {
      return await action(input);
    } catch (error) {
      throw isPulumiError(error)
        ? error
        : freezeMessage(new pulumi.ResourceError(formatError(error), resource, true));
    }
  };
}

/** Pulumi prints a RunError's message alone, where any other error gets a stack trace. */
export function rethrowAsRunError(error: unknown): never {
  throw isPulumiError(error) ? error : freezeMessage(new pulumi.RunError(formatError(error)));
}

export function withRunErrors<Result>(action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    return rethrowAsRunError(error);
  }
}
