import { join } from "node:path";
import { execa } from "execa";
import { root } from "../scripts/project.js";
import { peakMemory } from "../test/support/peak-memory.ts";

export const computeMedian = (numbers) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)];

/** Returns the duration of `operation` in seconds. */
export async function measureSeconds(operation) {
  const start = performance.now();
  await operation();
  return Number(((performance.now() - start) / 1000).toFixed(3));
}

/** Maps each candidate to its results. The order alternates, so that drift and background work affect all equally. */
export async function measureInterleaved(candidates, runCount, measure) {
  const results = new Map(candidates.map((candidate) => [candidate, []]));
  for (let run = 0; run < runCount; run++) {
    const order = run % 2 ? [...results].reverse() : results;
    for (const [candidate, candidateResults] of order) candidateResults.push(await measure(candidate));
  }
  return results;
}

/** Runs `warren` as a user does: a new process, from its start to its exit. Throws unless it exits with `expectedExitCode`. */
export async function measureWarren(args, { env = {}, expectedExitCode = 0, checkout = root } = {}) {
  let result;
  const seconds = await measureSeconds(async () => {
    result = await execa("node", [join(checkout, "dist/warren.js"), ...args], {
      env: { ...env, ...peakMemory.env },
      reject: false,
    });
  });
  if (result.exitCode !== expectedExitCode) throw new Error(`warren ${args.join(" ")}: ${result.stderr}`);
  return { seconds, megabytes: Math.round(peakMemory.of(result.stderr) / 1e6), stdout: result.stdout };
}

/** Returns the duration in seconds of `runCommand`, which must resolve with an `exitCode` of 0. */
export const measureCommand = (runCommand) =>
  measureSeconds(async () => {
    const { exitCode, output, stderr } = await runCommand();
    if (exitCode !== 0) throw new Error(output ?? stderr);
  });

/** Calls `run` `runCount` times, and returns the result with the median `seconds`. */
export async function selectMedianRun(runCount, run) {
  const results = [];
  while (results.length < runCount) results.push(await run());
  const medianSeconds = computeMedian(results.map(({ seconds }) => seconds));
  return results.find(({ seconds }) => seconds === medianSeconds);
}
