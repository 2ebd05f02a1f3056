export const DEFAULT_VERSION = "4.3.6";

/** Whether `version` (such as 3.13.7, 4.2 or 3.8.10+dirty) is `minimum` or later. */
export function isVersionAtLeast(version: string, minimum: string): boolean {
  const actual = version.split(".");
  for (const [index, part] of minimum.split(".").entries()) {
    const difference = Number.parseInt(actual[index] ?? "0", 10) - Number(part);
    if (difference !== 0) return difference > 0;
  }
  return true;
}
