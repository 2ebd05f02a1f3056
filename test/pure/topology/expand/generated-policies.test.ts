import { hash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { generatePolicies } from "../../../../topology/expand/generated-policies.ts";
import { parseExactPattern } from "../../../../topology/rabbitmq/patterns.ts";
import { computeDigest } from "../../../../util/hash.ts";

function generateForNames(names: string[], version: string) {
  const requests = names.map((name) => ({
    subject: { kind: "queue", vhost: "v", name },
    definition: { "max-length": 1 },
  }));
  return generatePolicies(requests, "warren.o.", 1, version);
}
const listShardNames = (length: number) => Array.from({ length }, (_, index) => `orders.shard-${index}`);
const listRandomNames = (length: number) => Array.from({ length }, (_, index) => `${computeDigest(index)}.é`);
const formatPolicies = (policies) => policies.map(({ name, pattern }) => `${name} ${pattern}`).sort();

test.for([
  [2, "4.2.5", "71976eb2b4e8ec40"],
  [100, "4.2.5", "f95ab8afc2bfc7ed"],
  [1000, "4.2.5", "36cb2ebdd9d270dd"],
  [2, "4.3.6", "71976eb2b4e8ec40"],
  [100, "4.3.6", "f95ab8afc2bfc7ed"],
])(
  "the policies for %i queues on %s are those that version 0.1.0 stored",
  ([count, version, expectedHash]) => {
    const policies = formatPolicies(generateForNames(listShardNames(count), version));
    expect(hash("sha256", policies.join("\n")).slice(0, 16)).toBe(expectedHash);
  },
);

describe.each([
  ["4.3.6", 1024],
  ["4.3.8", 4096],
])("on %s", (version, maxPatternBytes) => {
  test.for([100, 300, 2000])(
    "%i names are each in one pattern that fits, and patterns are over half full",
    (count) => {
      const names = listRandomNames(count);
      const patterns = generateForNames(names, version).map(({ pattern }) => pattern);
      expect(patterns.flatMap(parseExactPattern).sort()).toEqual(names.sort());
      expect(patterns.filter((pattern) => Buffer.byteLength(pattern) > maxPatternBytes)).toEqual([]);
      expect(patterns.length).toBeLessThanOrEqual(
        Math.ceil(Buffer.byteLength(patterns.join("")) / (0.6 * maxPatternBytes)),
      );
    },
  );

  test("adding a name writes few policies, and moves no name between two policies that remain", () => {
    const names = listRandomNames(1040);
    let before = generateForNames(names.slice(0, 1000), version);
    for (let count = 1001; count <= names.length; count++) {
      const after = generateForNames(names.slice(0, count), version);
      const patternsBefore = new Map(before.map(({ name, pattern }) => [name, pattern]));
      const written = after.filter(({ name, pattern }) => patternsBefore.get(name) !== pattern);
      expect(written.length).toBeLessThanOrEqual(4);
      for (const { name, pattern } of written.filter(({ name }) => patternsBefore.has(name)))
        expect(parseExactPattern(pattern).sort()).toEqual(
          [...parseExactPattern(patternsBefore.get(name)), names[count - 1]].sort(),
        );
      before = after;
    }
  });
});

test("10,000 numbered names need at most 20 policies, of at most 1,000 names each", () => {
  const nameCounts = generateForNames(listShardNames(10_000), "4.3.6").map(
    ({ pattern }) => parseExactPattern(pattern).length,
  );
  expect(nameCounts.length).toBeLessThanOrEqual(20);
  expect(Math.max(...nameCounts)).toBeLessThanOrEqual(1000);
});
