import type { StackOptions } from "./options.ts";

export const EXIT = { success: 0, findings: 1, failure: 2 } as const;

/** Prints `jsonOutput` under --json, else `formatText()` unless that is empty. `jsonOutput` must come from a serialiser. */
export function printResult(
  { json }: Pick<StackOptions, "json">,
  jsonOutput: unknown,
  formatText: () => string,
): void {
  const output = json ? JSON.stringify(jsonOutput, null, 2) : formatText();
  if (output) console.log(output);
}
