import { InvalidConfig } from "../config/findings.ts";
import { formatError, Refusal } from "../util/errors.ts";
import { reportUncaughtErrors } from "../util/execution-context.ts";
import { toFindingsJson } from "../views/json/findings.ts";
import { EXIT, printResult } from "./output.ts";

/** Commander prints its own message for a usage error. */
export const USAGE_EXIT_CODE = EXIT.failure;

/** Prints the error that ended a command, and returns the exit code. */
export function reportError(error: unknown, json: boolean): number {
  if (error instanceof InvalidConfig)
    printResult({ json }, toFindingsJson(error.findings), () => error.message);
  else console.error(formatError(error));
  return error instanceof Refusal ? EXIT.findings : EXIT.failure;
}

export const installUncaughtErrorHandler = (): void => reportUncaughtErrors(EXIT.failure);

export const convertFindingsToRefusal = (error: unknown): unknown =>
  error instanceof InvalidConfig ? new Refusal(error.message) : error;
