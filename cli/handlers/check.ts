import { type Finding, formatFindings, InvalidConfig } from "../../config/findings.ts";
import { locateInStackFile } from "../../config/load.ts";
import { validateStack } from "../../deployment/validate-stack.ts";
import { sortFindings, validateTopology } from "../../topology/validate/index.ts";
import { formatCount } from "../../util/text.ts";
import { toFindingsJson } from "../../views/json/findings.ts";
import { openOfflineTopology } from "../context.ts";
import type { TopologyOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";

/** Every finding for the named files or the stack, including those that stop it from being read. */
export async function collectFindings(files: string[], options: TopologyOptions): Promise<Finding[]> {
  let stackFindings: Finding[] = [];
  try {
    const { topology, target, stack } = await openOfflineTopology(files, options);
    if (stack) stackFindings = locateInStackFile(stack.file, validateStack(stack.config, topology));
    return sortFindings([...stackFindings, ...validateTopology(topology, target, stack?.owner).findings]);
  } catch (error) {
    if (!(error instanceof InvalidConfig)) throw error;
    return sortFindings([...stackFindings, ...error.findings]);
  }
}

export async function runCheck(
  files: string[],
  options: TopologyOptions & { strict?: boolean },
): Promise<void> {
  const findings = await collectFindings(files, options);
  const errorCount = findings.filter(({ severity }) => severity === "error").length;
  const summary = `${formatCount(errorCount, "error")}, ${formatCount(findings.length - errorCount, "warning")}.`;
  printResult(options, toFindingsJson(findings), () =>
    findings.length > 0 ? [...formatFindings(findings), "", summary].join("\n") : "No findings.",
  );
  if ((options.strict ? findings.length : errorCount) > 0) process.exitCode = EXIT.findings;
}
