import { randomUUID } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { ApiError, UnreachableError } from "../../live/client/management.ts";
import { withSession } from "../../live/client/session.ts";
import { previewTopology } from "../../live/reconcile/index.ts";
import type { DesiredState } from "../../topology/plan/desired-state.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { isConverged } from "../../topology/plan/plan.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { formatPlanReport, toPlanReport } from "../../views/plan.ts";

export interface Inspection {
  /** The recorded one if there is nothing to do, so that the Commands show no change; else a new one. */
  token: string;
  adopted: string[];
}

const STYLES = {
  "per-object": "Each object becomes a Pulumi resource",
  bulk: "Objects are no longer Pulumi resources of their own",
};

/** Reads the broker and prints the plan. It changes nothing, in a preview or not. */
export async function printPlan(
  connectionConfig: ConnectionConfig,
  desiredState: DesiredState,
  perObject: boolean,
  resource: pulumi.Resource,
): Promise<Inspection> {
  const style = perObject ? "per-object" : "bulk";
  const newToken = `${style}:${randomUUID()}`;
  const discardConsent = parseDiscardConsent(process.env.WARREN_DISCARD);
  try {
    const plan = await withSession(connectionConfig, (session) =>
      previewTopology(session, desiredState, { discardConsent }),
    );
    const report = toPlanReport(plan);
    const recordedToken = plan.records.own.token;
    const sameStyle = recordedToken?.startsWith(style) ?? false;
    if (recordedToken && !sameStyle)
      report.notes.push(`${STYLES[style]}. That changes only Pulumi's state, not the broker.`);
    const text = formatPlanReport({ ...report, refusals: [] });
    if (text) await pulumi.log.info(text, resource);
    // Outside a preview, the step refuses on more recent counts.
    if (pulumi.runtime.isDryRun()) assertNoPlanErrors(plan.errors);
    return {
      token: recordedToken && sameStyle && isConverged(plan) ? recordedToken : newToken,
      adopted: [...plan.diff.claims.adopted],
    };
  } catch (error) {
    const isOwnBroker = connectionConfig.nodes.length > 0;
    // Warren's own broker may be booting, or be about to get a new password.
    if (!(error instanceof UnreachableError || (error instanceof ApiError && isOwnBroker))) throw error;
    if (!isOwnBroker)
      await pulumi.log.warn(
        `${error.message}. The topology will be compared with it during the update.`,
        resource,
      );
    else if (pulumi.runtime.isDryRun())
      await pulumi.log.info(
        "The broker cannot be read yet. The update compares the topology with it once it is up, and refuses what is unsafe.",
        resource,
      );
    return { token: newToken, adopted: [] };
  }
}
