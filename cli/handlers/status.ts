import { setTimeout as sleep } from "node:timers/promises";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { ApiError, UnreachableError } from "../../live/client/management.ts";
import { withSession } from "../../live/client/session.ts";
import { diagnoseBroker, type Expectations } from "../../live/status/index.ts";
import { parseWebhooks, postWebhook, type Webhook } from "../../live/status/webhooks.ts";
import { type Diagnosis, isHealthy, type StatusReport } from "../../topology/model/reports.ts";
import { serializeStatus } from "../../views/json/operations.ts";
import { formatFindings, formatStatus } from "../../views/operations/status.ts";
import { openBroker } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";
import { loadExpectations } from "./shared.ts";

export interface StatusOptions extends LiveOptions {
  all?: boolean;
  quiet?: boolean;
  notify?: boolean;
  watch?: boolean;
}

const WATCH_INTERVAL_MS = 5000;

/** Reports an unreadable broker as a finding, so that --notify posts it. */
function readStatus(connectionConfig: ConnectionConfig, expected: Expectations): Promise<StatusReport> {
  return withSession(connectionConfig, ({ api }) => diagnoseBroker(api, expected)).catch((error) => {
    if (!(error instanceof UnreachableError || error instanceof ApiError)) throw error;
    const next =
      error instanceof UnreachableError
        ? "See whether the broker runs, and read its log. `pulumi up` starts a stopped one."
        : "Check the password, and that the user has the administrator tag.";
    return { findings: [{ severity: "critical", rule: "unreachable", message: error.message, next }] };
  });
}

/** Posts to every webhook even if one fails. Returns whether all succeeded. */
async function notifyWebhooks(webhooks: Webhook[], text: string): Promise<boolean> {
  const results = await Promise.allSettled(webhooks.map((webhook) => postWebhook(webhook, text)));
  const failures = results.filter((result) => result.status === "rejected");
  for (const { reason } of failures) console.error(reason.message);
  return failures.length === 0;
}

const getFindingsKey = (findings: Diagnosis[]) =>
  findings
    .map(({ severity, rule, vhost, queue, node }) => JSON.stringify([severity, rule, vhost, queue, node]))
    .sort()
    .join();

export async function runStatus(files: string[], options: StatusOptions): Promise<void> {
  const webhooks = options.notify ? parseWebhooks(process.env) : [];
  const context = await openBroker(options);
  const { connectionConfig, stack } = context;
  const expected = await loadExpectations(context, files);
  const heading = `Warren: RabbitMQ ${stack ? `of stack ${stack.name}` : `at ${new URL(connectionConfig.managementUrl).host}`}`;
  const display = { ...options, showTotals: process.stdout.isTTY || options.watch };
  let notifiedKey = getFindingsKey([]);
  for (;;) {
    const result = await readStatus(connectionConfig, expected);
    const healthy = isHealthy(result.findings);
    const json = serializeStatus(result, new Date());
    if (!options.watch) printResult(options, json, () => formatStatus(result, display));
    else if (options.json) console.log(JSON.stringify(json));
    else {
      console.clear();
      console.log(`${json.time}\n${formatStatus(result, display)}`);
    }
    const faults = result.findings.filter(({ severity }) => severity !== "advice");
    const notification = healthy ? `${heading} is well again.` : `${heading}\n${formatFindings(faults)}`;
    if (getFindingsKey(faults) !== notifiedKey && (await notifyWebhooks(webhooks, notification)))
      notifiedKey = getFindingsKey(faults);
    if (!options.watch) {
      const couldNotRun = !result.totals || notifiedKey !== getFindingsKey(faults);
      process.exitCode = couldNotRun ? EXIT.failure : healthy ? EXIT.success : EXIT.findings;
      return;
    }
    await sleep(WATCH_INTERVAL_MS);
  }
}
