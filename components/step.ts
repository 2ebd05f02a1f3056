import { local } from "@pulumi/command";
import * as pulumi from "@pulumi/pulumi";
import type { StepInput, StepName } from "../live/steps/index.ts";

export interface StepArgs<Name extends StepName> {
  run: Name;
  /** Runs on deletion, with the input of the last update. */
  onDelete?: StepName;
  input: pulumi.Input<StepInput<Name>>;
  /** The step runs again whenever one of these, or its input, changes. Unlike `triggers`, they never run `onDelete`. */
  rerunOn?: Record<string, pulumi.Input<string>>;
}

/** The plugin stores what a Command prints in clear, however secret its input. */
export const SECRET_OUTPUT = { additionalSecretOutputs: ["stdout", "stderr"] };

// Resolved from the project's directory, so that state holds no path of one machine.
const buildScript = (name: StepName) => `import("pulumi-warren/step").then((step) => step.run("${name}"))`;

/** A Command that runs one of Warren's steps. Its input is encrypted in state and reaches it by standard input. */
export function createStep<Name extends StepName>(
  name: string,
  { run, onDelete, input, rerunOn }: StepArgs<Name>,
  options: pulumi.CustomResourceOptions,
): local.Command {
  return new local.Command(
    name,
    {
      interpreter: ["node", "--eval"],
      create: buildScript(run),
      delete: onDelete && buildScript(onDelete),
      stdin: pulumi.secret(pulumi.jsonStringify(input)),
      environment: rerunOn,
      logging: "stderr",
      addPreviousOutputInEnv: false,
    },
    { ...options, ...SECRET_OUTPUT },
  );
}
