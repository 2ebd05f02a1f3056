import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { hasErrors } from "../../config/findings.ts";
import { toPreviewJson } from "../../views/json/preview.ts";
import { hasWork } from "../../views/plan.ts";
import { toMarkdown } from "../../views/pull-request/markdown.ts";
import type { StackOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";
import { getPreviewFileName, previewStack } from "../pull-request/preview.ts";
import { runPulumi } from "../pulumi.ts";

interface PreviewOptions extends StackOptions {
  expectNoChanges?: boolean;
  save?: string;
}

export async function runPreview(options: PreviewOptions): Promise<void> {
  const preview = await previewStack(options.stack ?? (await runPulumi(["stack", "--show-name"])));
  const markdown = toMarkdown([preview]);
  const json = toPreviewJson(preview);
  printResult(options, json, () => markdown);
  if (options.save) {
    mkdirSync(options.save, { recursive: true });
    writeFileSync(join(options.save, getPreviewFileName(preview.stack)), JSON.stringify(json));
  }
  if (process.env.GITHUB_STEP_SUMMARY) appendFileSync(process.env.GITHUB_STEP_SUMMARY, `${markdown}\n`);

  const { findings, failure, plan, resources, secrets = [] } = preview;
  const isBlocked = hasErrors(findings) || failure !== undefined || Boolean(plan?.refusals.length);
  const hasDifferences = !plan || hasWork(plan) || resources.length + secrets.length > 0;
  if (isBlocked || (options.expectNoChanges && hasDifferences)) process.exitCode = EXIT.findings;
}
