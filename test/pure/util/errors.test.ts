import { afterEach, expect, test, vi } from "vitest";
import { formatError, UserError } from "../../../util/errors.ts";

afterEach(() => vi.unstubAllEnvs());

const HINT = "Set WARREN_DEBUG=1 to print the stack trace.";

test.each([
  [new UserError("The cause."), "The cause."],
  [Object.assign(new Error("ENOSPC"), { syscall: "write" }), `The system call write failed: ENOSPC. ${HINT}`],
  [Object.assign(new Error("405 locked"), { code: 405 }), `An AMQP operation failed: 405 locked. ${HINT}`],
  [new TypeError("outer", { cause: new Error("inner") }), `Unexpected TypeError: outer (inner). ${HINT}`],
  ["text", "Unexpected error: text"],
])("%s is shown without a stack trace", (error, expected) => {
  expect(formatError(error)).toBe(expected);
});

test("WARREN_DEBUG shows the stack trace", () => {
  vi.stubEnv("WARREN_DEBUG", "1");
  expect(formatError(new Error("The cause"))).toMatch(/The cause\n +at /);
});
