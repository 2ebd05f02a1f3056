// Checks that a node can restart without loss, and stops it before that can change.
import type { Queue } from "../../topology/model/objects.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import type { Consent, Violation } from "../../topology/safety/types.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { waitUntil } from "../../util/polling.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { waitForListener } from "./boot.ts";
import { assertNoResourceAlarm, canDrain, describeRestart, findRestartViolations } from "./restart-guards.ts";
import { type StopScript, startStopScript } from "./stop-script.ts";

/** How long publishers are held while consumers drain the queues that are at risk. */
const DRAIN_TIMEOUT_MS = 3000;

/**
 * Repeats `command` until its counts show no violation, and throws a Refusal if they still do after DRAIN_TIMEOUT_MS.
 * After "suspend" has succeeded, the queues are still suspended.
 */
async function waitForSafeCounts(
  node: BrokerContainer,
  script: StopScript,
  command: "count" | "suspend",
  consent: Consent,
  signal: AbortSignal,
): Promise<void> {
  let violations: Violation[] = [];
  const isSafe = async () => {
    const contents = await script.runCommand(command);
    assertNoResourceAlarm(node, contents);
    violations = findRestartViolations(contents, consent);
    if (violations.length === 0) return true;
    if (command === "suspend") await script.runCommand("resume");
    if (!violations.every((violation) => canDrain(contents, violation))) assertNoPlanErrors(violations);
    const names = violations.map(({ object }) => [(object as Queue).vhost, (object as Queue).name]);
    await script.runCommand("hold", names);
    return false;
  };
  // The first call also waits for the script to start, so the timeout begins after it.
  if (await isSafe()) return;
  await waitUntil(isSafe, { timeoutMs: DRAIN_TIMEOUT_MS, minIntervalMs: 20, signal });
  assertNoPlanErrors(violations);
}

/** Returns the warnings for a restart of `node`, or throws its certain Refusal. It affects no client. */
export async function previewRestart(node: BrokerContainer, consent: Consent): Promise<string[]> {
  await using script = startStopScript(node);
  return describeRestart(node, await script.runCommand("count"), consent);
}

/** Throws a Refusal if a restart of `node` would lose messages, even after consumers have had time to drain them. */
export async function checkRestart(
  node: BrokerContainer,
  consent: Consent,
  { signal }: Pick<ExecutionContext, "signal">,
): Promise<void> {
  await using script = startStopScript(node);
  await waitForSafeCounts(node, script, "count", consent, signal);
}

/**
 * Stops RabbitMQ in the container of `node`, or throws a Refusal and leaves it serving. The classic queues are
 * suspended from the count to the stop, so no publisher on any node gets a confirm in between. Unless the container
 * is stopped first, the node starts again after `restartAfterMs`.
 */
export async function stopNode(
  node: BrokerContainer,
  consent: Consent,
  { signal }: Pick<ExecutionContext, "signal">,
  restartAfterMs?: number,
): Promise<void> {
  await using script = startStopScript(node, restartAfterMs);
  await waitForSafeCounts(node, script, "suspend", consent, signal);
  signal.throwIfAborted();
  await script.runCommand("stop");
}

/** Starts a node that `stopNode` stopped in a run that did not finish. Returns whether `node` was one. */
export async function resumeStoppedNode(node: BrokerContainer, context: ExecutionContext): Promise<boolean> {
  await using script = startStopScript(node);
  // The script cannot run in a node that is booting or crashing, which is not such a node.
  if (!(await script.runCommand("start").catch(() => false))) return false;
  context.log(`Starting ${node.container}, which an unfinished update stopped`);
  await waitForListener(node, context);
  return true;
}
