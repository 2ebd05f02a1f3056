import { expect, test } from "vitest";
import { matchesWildcardPattern } from "../../../util/name-patterns.ts";

test.for<[string, string, boolean]>([
  ["a.b", "a.b", true],
  ["a.b", "axb", false],
  ["a*", "a", true],
  ["a*", "ba", false],
  ["*.pidbox", "w@h.celery.pidbox", true],
  ["ab*ba", "aba", false],
  ["a*b*c", "a-b-b-c", true],
  ["a*b*c", "a-c", false],
  ["a*", "a*", true],
])("%s against %s is %s", ([pattern, name, expected]) => {
  expect(matchesWildcardPattern(pattern, name)).toBe(expected);
});
