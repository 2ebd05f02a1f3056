import { execa } from "execa";
import { type Finding, hasErrors } from "../../config/findings.ts";
import type { PlanReport } from "../../views/plan.ts";
import type { Preview, ResourceChange } from "../../views/pull-request/preview.ts";
import { collectFindings } from "../handlers/check.ts";
import { assertPulumiVersion } from "../pulumi.ts";
import { openStack } from "../stack.ts";
import { withSecretChanges } from "./secrets.ts";

interface EngineOutput {
  steps?: { op: string; urn: string; diffReasons?: string[]; replaceReasons?: string[] }[];
  diagnostics?: { severity: string; message: string }[];
}

const isChange = (op: string): op is ResourceChange["op"] =>
  ["create", "update", "replace", "delete"].includes(op);

function extractResourceChanges({ steps = [] }: EngineOutput): ResourceChange[] {
  return steps.flatMap(({ op, urn, diffReasons, replaceReasons }) => {
    const [, , types = "", ...name] = urn.split("::");
    const type = types.slice(types.lastIndexOf("$") + 1);
    return isChange(op)
      ? [{ op, type, name: name.join("::"), reasons: replaceReasons ?? diffReasons ?? [] }]
      : [];
  });
}

/** Runs a command and parses its standard output if that is a JSON object, whatever the exit code. */
async function runJsonCommand<Output>(file: string, args: string[], env = {}) {
  const { stdout, stderr, failed, originalMessage } = await execa(file, args, {
    env,
    reject: false,
    stdin: "ignore",
  });
  const output = stdout.startsWith("{") ? (JSON.parse(stdout) as Output) : undefined;
  return { output, failed, errorText: stderr || originalMessage || stdout };
}

async function runEnginePreview(
  stack: string,
  env: Record<string, string>,
): Promise<Pick<Preview, "resources" | "failure">> {
  const args = ["preview", "--json", "--non-interactive", "--color=never", "--stack", stack];
  const { output = {}, failed, errorText } = await runJsonCommand<EngineOutput>("pulumi", args, env);
  if (failed) await assertPulumiVersion();
  const errors = (output.diagnostics ?? []).filter(({ severity }) => severity === "error");
  const failure = errors.map(({ message }) => message.trim()).join("\n") || errorText;
  return { resources: extractResourceChanges(output), ...(failed && { failure }) };
}

async function runLivePlan(
  stack: string,
): Promise<Pick<Preview, "plan" | "planError"> & { findings?: Finding[] }> {
  const args = [process.argv[1] as string, "plan", "--json", "--stack", stack];
  const { output, errorText } = await runJsonCommand<PlanReport | { findings: Finding[] }>(
    process.execPath,
    args,
  );
  if (output && "changes" in output) return { plan: output };
  // Validation against the live broker's version can fail where validation against the configured one passes.
  return output ? { findings: output.findings } : { planError: errorText.split("\n").at(-1) };
}

const usesExistingBroker = (stack: string) =>
  openStack(stack).then(
    ({ config }) => config.existingBroker !== undefined,
    () => false,
  );

/** Reads the topology, the broker and Pulumi's state, and changes none of them. */
export async function previewStack(stack: string): Promise<Preview> {
  const findings = await collectFindings([], { stack });
  const invalidPreview = hasErrors(findings) ? { stack, findings, resources: [] } : undefined;
  // The program accepts an error that an existing broker already has.
  if (invalidPreview && !(await usesExistingBroker(stack))) return invalidPreview;
  const [engine, live] = await Promise.all([
    withSecretChanges(stack, (env) => runEnginePreview(stack, env)),
    runLivePlan(stack),
  ]);
  if (invalidPreview && engine.failure !== undefined && !live.plan?.refusals.length) return invalidPreview;
  const warnings = findings.map((finding): Finding => ({ ...finding, severity: "warning" }));
  return { stack, findings: warnings, ...engine, ...live };
}

export const getPreviewFileName = (stack: string) => `${encodeURIComponent(stack)}.json`;
