import type { DrillCheck } from "../../topology/model/reports.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { formatDuration } from "../../util/format.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { runRabbitmqctl } from "../client/docker.ts";
import { buildErlangScript } from "../client/erlang.ts";
import { hasResourceAlarm } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { describeClients } from "../status/clients.ts";
import { readClientConnections } from "../status/metrics.ts";
import { pollForResult } from "./checks.ts";
import { SCRATCH_VHOST, withScratchVhost } from "./scratch-vhost.ts";

const CHECK_TIMEOUT_MS = 30_000;
const SENTINEL_QUEUE = "sentinel";

export type Resource = "memory" | "disk";

/** Raises a real alarm on the session's node for `holdMs`, which blocks publishers on all of them. */
export function runAlarmChecks(
  session: Session,
  resource: Resource,
  holdMs: number,
  context: ExecutionContext,
): Promise<DrillCheck[]> {
  const { api } = session;
  const node = session.connectionConfig.nodes[0] as BrokerContainer;
  const waitForCondition = <Result>(predicate: () => Result | Promise<Result>) =>
    pollForResult(context, Date.now() + CHECK_TIMEOUT_MS, predicate, Boolean);
  return withScratchVhost(session, async () => {
    const [controlConnection, publisherConnection] = await Promise.all([
      session.connect(SCRATCH_VHOST),
      session.connect(SCRATCH_VHOST),
    ]);
    const [control, publisher] = await Promise.all([
      controlConnection.createChannel(),
      publisherConnection.createConfirmChannel(),
    ]);
    const probe = { blocked: false, confirmed: false };
    publisherConnection.on("blocked", () => Object.assign(probe, { blocked: true }));
    await control.assertQueue(SENTINEL_QUEUE, { exclusive: true, durable: false });
    await control.assertQueue("probe", { durable: true, arguments: { "x-queue-type": "classic" } });
    publisher.sendToQueue("probe", Buffer.from("before"));
    await publisher.waitForConfirms();

    const checks: DrillCheck[] = [];
    const recordCheck = (check: string, passed: boolean, passedDetail: string, failedDetail: string) =>
      checks.push({ check, passed, detail: passed ? passedDetail : failedDetail });
    let startedAt = Date.now();
    try {
      const script = buildErlangScript("raise_alarm", {
        Resource: resource,
        Vhost: SCRATCH_VHOST,
        QueueName: SENTINEL_QUEUE,
        TimeoutMs: holdMs + 2 * CHECK_TIMEOUT_MS,
      });
      await runRabbitmqctl(node, ["eval", script]);
      recordCheck(
        "alarm",
        await waitForCondition(() => hasResourceAlarm(api)),
        `the ${resource} alarm is on`,
        "no alarm was raised",
      );
      startedAt = Date.now();
      context.log(`Holding the ${resource} alarm for ${formatDuration(holdMs)}`);
      // The broker finishes reading the message that triggers blocking, so only a later one is certain to wait.
      publisher.sendToQueue("probe", Buffer.from("trigger"));
      await waitForCondition(() => probe.blocked);
      publisher.sendToQueue("probe", Buffer.from("during"), {}, (error) =>
        Object.assign(probe, { confirmed: !error }),
      );
      const fetched = Boolean(await control.get("probe", { noAck: true }));
      await pollForResult(context, startedAt + holdMs, () => false, Boolean);
      const blockedConnections = (await readClientConnections(api)).filter(
        ({ state }) => state === "blocked",
      );
      const blockedClients =
        blockedConnections.length > 0 ? `; so did ${describeClients(blockedConnections)}` : "";
      recordCheck(
        "publishers blocked",
        probe.blocked && !probe.confirmed,
        `a test publisher waited, with no error${blockedClients}`,
        "a test publisher was not blocked",
      );
      recordCheck(
        "consumers served",
        fetched,
        "a message was fetched during the alarm",
        "nothing could be fetched",
      );
    } finally {
      await controlConnection.close().catch(() => {});
    }
    recordCheck(
      "limit restored",
      await waitForCondition(async () => !(await hasResourceAlarm(api))),
      "the alarm is off",
      "an alarm is still on: run `warren status`",
    );
    const confirmed = await waitForCondition(() => probe.confirmed);
    recordCheck(
      "publishers released",
      confirmed,
      `the waiting message was confirmed after ${formatDuration(Date.now() - startedAt)}`,
      "the waiting message was not confirmed",
    );
    return checks;
  });
}
