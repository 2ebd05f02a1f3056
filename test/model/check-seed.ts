import * as fc from "fast-check";
import type { TestBroker } from "../support/broker.ts";
import { formatScenario, runScenario } from "./run-scenario.ts";
import { scenarioArbitrary } from "./scenario.ts";

/** Runs the scenario of `seed`. A failure shrinks for up to `shrinkTimeoutMs`, and is returned with its YAML. */
export async function checkSeed(broker: TestBroker, seed: number, shrinkTimeoutMs: number) {
  let result = { outcome: "failed", output: "" };
  let shrinkDeadline = Infinity;
  const property = fc.asyncProperty(fc.noBias(scenarioArbitrary), async (scenario) => {
    if (Date.now() >= shrinkDeadline) return;
    try {
      const passed = await runScenario(broker, scenario);
      if (shrinkDeadline === Infinity) result = passed;
    } catch (error) {
      shrinkDeadline = Math.min(shrinkDeadline, Date.now() + shrinkTimeoutMs);
      result.output = `Seed ${seed} on RabbitMQ ${broker.version}:\n${formatScenario(scenario)}\n${error.stack}`;
      throw error;
    }
  });
  // The last failing scenario is the smallest, and `result` already describes it.
  await fc.assert(property, { seed, numRuns: 1 }).catch((error) => {
    if (!result.output) throw error;
  });
  return result;
}
