// What Pulumi's Commands run. Each step reads its input as JSON from standard input, where secrets stay private.
import { json } from "node:stream/consumers";
import { formatError } from "../../util/errors.ts";
import {
  createInterruptibleContext,
  type ExecutionContext,
  reportUncaughtErrors,
} from "../../util/execution-context.ts";

const steps = {
  before: async () => (await import("./broker.ts")).runBeforeStep,
  between: async () => (await import("./broker.ts")).runBetweenStep,
  ready: async () => (await import("./broker.ts")).runReadyStep,
  discard: async () => (await import("./discard.ts")).discardSandbox,
  guard: async () => (await import("./sandbox.ts")).runSandboxGuardStep,
  prepare: async () => (await import("./topology.ts")).runPrepareStep,
  finish: async () => (await import("./topology.ts")).runFinishStep,
  destroy: async () => (await import("./topology.ts")).runDestroyStep,
};

export type StepName = keyof typeof steps;
export type StepInput<Name extends StepName> = Parameters<Awaited<ReturnType<(typeof steps)[Name]>>>[0];

export async function run(name: StepName): Promise<void> {
  reportUncaughtErrors();
  // A promise that never settles ends Node with the code set here, so only finished work may clear it.
  process.exitCode = 1;
  // When Pulumi is killed the pipes close, and the step must still reach a safe point.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
  try {
    const [step, input] = await Promise.all([steps[name](), json(process.stdin)]);
    const runStep = step as (input: unknown, context: ExecutionContext) => Promise<unknown>;
    const result = await runStep(input, createInterruptibleContext(console.error));
    if (result !== undefined) console.log(JSON.stringify(result));
    process.exitCode = 0;
  } catch (error) {
    console.error(formatError(error));
  }
}
