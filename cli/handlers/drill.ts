import * as z from "zod";
import { duration } from "../../config/units.ts";
import { runAlarmChecks } from "../../live/drill/alarm.ts";
import { assertContainersKnown } from "../../live/drill/preconditions.ts";
import { runRestartChecks } from "../../live/drill/restart.ts";
import type { DrillCheck } from "../../topology/model/reports.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { formatDuration } from "../../util/format.ts";
import { serializeDrill } from "../../views/json/operations.ts";
import { openBroker } from "../context.ts";
import type { LiveOptions } from "../options.ts";
import { EXIT, printResult } from "../output.ts";
import { readOptions } from "../read-options.ts";
import { requireConsent, withInterruptibleSession } from "./shared.ts";

interface DrillOptions extends LiveOptions {
  yes?: boolean;
}

const MAX_HOLD_MS = 600_000;

async function openDrill(options: DrillOptions) {
  const { connectionConfig, stack } = await openBroker(options);
  assertContainersKnown(connectionConfig.nodes.length);
  return { connectionConfig, consented: Boolean(options.yes || stack?.config.sandbox) };
}

function printChecks(options: DrillOptions, checks: DrillCheck[]): void {
  const json = serializeDrill(checks);
  printResult(options, json, () =>
    checks
      .map(({ check, passed, detail }) => `${passed ? "ok    " : "FAILED"} ${check}: ${detail}`)
      .join("\n"),
  );
  if (!json.passed) process.exitCode = EXIT.findings;
}

export async function runRestartDrill(options: DrillOptions): Promise<void> {
  const { wait } = readOptions(z.object({ wait: duration }), options);
  const { connectionConfig, consented } = await openDrill(options);
  if (!consented)
    await requireConsent(
      "This is not a sandbox. The drill restarts the broker, which disconnects every client.",
    );
  const consent = parseDiscardConsent(process.env.WARREN_DISCARD);
  await withInterruptibleSession(connectionConfig, async (session, context) => {
    printChecks(options, await runRestartChecks(session, { consumerWaitMs: wait, consent }, context));
  });
}

export async function runAlarmDrill(options: DrillOptions): Promise<void> {
  const schema = z.object({
    hold: duration.refine((hold) => hold <= MAX_HOLD_MS, "must be 10m or less"),
    disk: z.boolean().optional(),
  });
  const { hold, disk } = readOptions(schema, options);
  const { connectionConfig, consented } = await openDrill(options);
  if (!consented)
    await requireConsent(
      `This is not a sandbox. The drill blocks every publisher for ${formatDuration(hold)}.`,
    );
  printChecks(
    options,
    await withInterruptibleSession(connectionConfig, (session, context) =>
      runAlarmChecks(session, disk ? "disk" : "memory", hold, context),
    ),
  );
}
