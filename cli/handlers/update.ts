import { formatFindings } from "../../config/findings.ts";
import { secretsSchema } from "../../config/secrets.ts";
import { type Session, withSession } from "../../live/client/session.ts";
import { previewTopology, reconcileTopology } from "../../live/reconcile/index.ts";
import { validateAgainstBroker } from "../../live/reconcile/validate.ts";
import { DEFAULT_OWNER } from "../../topology/expand/index.ts";
import type { DesiredState } from "../../topology/plan/desired-state.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { isConverged, type Plan } from "../../topology/plan/plan.ts";
import type { PlanOptions } from "../../topology/plan/planner.ts";
import { assertNoErrors, validateTopology } from "../../topology/validate/index.ts";
import { UserError } from "../../util/errors.ts";
import { createInterruptibleContext } from "../../util/execution-context.ts";
import { limitHeapGrowth } from "../../util/memory.ts";
import { formatPlanReport, toPlanReport } from "../../views/plan.ts";
import { openBroker, openTopology } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";
import { readSecrets } from "../secrets.ts";

interface UpdateOptions extends LiveOptions {
  secrets?: string;
  takeOver?: string[] | true;
  owner?: string;
}

async function withDesiredState(
  files: string[],
  options: UpdateOptions,
  work: (session: Session, desiredState: DesiredState, planOptions: PlanOptions) => Promise<Plan>,
): Promise<Plan> {
  if (files.length > 0 && !options.stack && !process.env.WARREN_URL) {
    throw new UserError(
      "Set WARREN_URL and WARREN_AMQP_URL, or name the stack whose topology these files replace with --stack.",
    );
  }
  const [{ topology, target, stack }, { connectionConfig, stackSecrets }] = await Promise.all([
    openTopology(files, options),
    openBroker(options),
  ]);
  // Schema errors are reported together with the other findings, before the broker is contacted.
  if (topology.recovered) validateTopology(topology, target);
  const takeOverFlags = options.takeOver === true ? ["*"] : (options.takeOver ?? []);
  const { passwords, passwordHashes, uris } = options.secrets
    ? readSecrets(options.secrets, Object.keys(topology.config.users))
    : (stackSecrets ?? secretsSchema.parse({}));
  const desiredState: DesiredState = {
    config: topology.config,
    owner: options.owner ?? stack?.owner ?? DEFAULT_OWNER,
    secrets: { passwords, passwordHashes, uris },
    generatedPasswords: stackSecrets?.generatedPasswords ?? {},
    takeOver: [...takeOverFlags, ...(stack?.config.takeOver ?? [])],
  };
  return withSession(connectionConfig, async (session) => {
    const { findings } = await validateAgainstBroker(session, topology, target);
    assertNoErrors(findings);
    for (const text of formatFindings(findings)) console.error(text);
    return work(session, desiredState, { discardConsent: parseDiscardConsent(process.env.WARREN_DISCARD) });
  });
}

export async function runPlan(files: string[], options: UpdateOptions): Promise<void> {
  const plan = await withDesiredState(files, options, previewTopology);
  const report = toPlanReport(plan);
  printResult(options, report, () =>
    [formatPlanReport(report), isConverged(plan) ? "No changes." : ""].filter(Boolean).join("\n"),
  );
  if (!isConverged(plan)) process.exitCode = EXIT.findings;
}

export async function runApply(files: string[], options: UpdateOptions): Promise<void> {
  limitHeapGrowth();
  const plan = await withDesiredState(files, options, (session, desiredState, planOptions) =>
    reconcileTopology(session, desiredState, createInterruptibleContext(console.error), planOptions),
  );
  const report = toPlanReport(plan);
  printResult(options, report, () =>
    [formatPlanReport({ ...report, unfinished: [] }), isConverged(plan) ? "No changes." : "Applied."]
      .filter(Boolean)
      .join("\n"),
  );
}
