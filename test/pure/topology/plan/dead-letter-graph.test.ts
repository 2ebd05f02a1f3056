import * as fc from "fast-check";
import { expect, test } from "vitest";
import { computeLevels, findReachableNodes } from "../../../../topology/plan/dead-letter-graph.ts";

test("a node is above each node that it reaches, and level with those in its cycle", async () => {
  const node = fc.constantFrom(..."abcdefgh");
  await fc.assert(
    fc.property(fc.array(fc.tuple(node, node), { maxLength: 14 }), fc.uniqueArray(node), (edges, nodes) => {
      const getSuccessors = (from) => edges.filter(([source]) => source === from).map(([, to]) => to);
      const reaches = (from, to) => findReachableNodes([from], getSuccessors).has(to);
      const levels = computeLevels(new Set(nodes), getSuccessors);
      expect([...levels.keys()].sort()).toEqual(nodes.toSorted());
      for (const from of nodes) {
        const reached = nodes.filter((to) => reaches(from, to) && !reaches(to, from));
        expect(levels.get(from)).toBe(Math.max(0, ...reached.map((to) => levels.get(to) + 1)));
      }
    }),
    { seed: 1, numRuns: 300 },
  );
});

test("a chain may be longer than the call stack", () => {
  const levels = computeLevels(new Set(["0", "50000"]), (node) =>
    node === "50000" ? [] : [`${Number(node) + 1}`],
  );
  expect(Object.fromEntries(levels)).toEqual({ 0: 1, 50000: 0 });
});
