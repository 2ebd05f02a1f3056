import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  buildCompactPattern,
  buildExactPattern,
  buildMinifiedPattern,
  compilePattern,
  parseExactPattern,
} from "../../../../topology/rabbitmq/patterns.ts";

test("a built pattern matches exactly its names, and parses back to them", async () => {
  const name = fc.string({ unit: fc.constantFrom(..."aab12..-|)[\\é😀😁"), minLength: 1, maxLength: 6 });
  const names = fc.uniqueArray(name, { minLength: 1, maxLength: 60, size: "max" });
  const builders = fc.constantFrom(buildExactPattern, buildCompactPattern, buildMinifiedPattern);
  const property = fc.property(builders, names, names, (buildPattern, included, others) => {
    const pattern = buildPattern(included);
    expect(pattern.isWellFormed()).toBe(true);
    expect(parseExactPattern(pattern)?.sort()).toEqual(included.toSorted());
    for (const name of [...included, ...others])
      expect(RegExp(pattern).test(name)).toBe(included.includes(name));
  });
  await fc.assert(property, { seed: 8, numRuns: 300 });
});

test("each builder's output is fixed, because brokers store it", () => {
  const names = ["q1.new", "q1.paid", "q2.new", "q2.paid"];
  expect(buildExactPattern(names)).toBe(String.raw`^(?:q1\.new|q1\.paid|q2\.new|q2\.paid)$`);
  expect(buildCompactPattern(names)).toBe(String.raw`^(?:q1\.(?:new|paid)|q2\.(?:new|paid))$`);
  expect(buildMinifiedPattern(names)).toBe(String.raw`^q[12]\.(?:new|paid)$`);
});

test("a minified pattern nests groups at most 33 deep", () => {
  const pattern = buildMinifiedPattern(Array.from({ length: 255 }, (_, index) => "a".repeat(index + 1)));
  expect(pattern.split("(?:").length - 1).toBe(33);
});

test.for([
  "^a.b$",
  "^a|b$",
  "^a\\d$",
  "^a\\$",
  "^(?:a$",
  "^a)$",
  "^[a-c]$",
  "a$",
  `^${"[0123456789]".repeat(9)}$`,
])("%s is not parsed as a list of names", (pattern) => {
  expect(parseExactPattern(pattern)).toBeUndefined();
});

test.for([
  String.raw`^(\w+\.?)+\.events$`,
  String.raw`^(?!amq\.)(\w+\.?)+\.events$`,
  `^${"(?:a|a)".repeat(40)}b|events`,
  `^${"a*".repeat(20)}b|events`,
])("a name on which %s backtracks without end does not match, and other names still do", (pattern) => {
  expect(["a".repeat(60), "orders.events"].map(compilePattern(pattern))).toEqual([false, true]);
});

test("a pattern that backtracks on many names is an error that names it", () => {
  const names = Array.from({ length: 1000 }, (_, index) => `${"a".repeat(60)}${index}!`);
  expect(() => names.filter(compilePattern(String.raw`^(?!x)(\w+)+$`))).toThrow(
    /^Timed out after 5 s evaluating the pattern "\^\(\?!x\)/,
  );
});
