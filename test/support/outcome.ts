import { expect } from "vitest";

/** Asserts that Pulumi or Warren exited with 0, and returns its output: for Warren, its standard output. */
export function expectSuccess({ exitCode, stdout, stderr = "", output = stdout }) {
  expect(exitCode, output + stderr).toBe(0);
  return output;
}

export function expectFailure({ exitCode, output }) {
  expect(exitCode, output).not.toBe(0);
  return output;
}
