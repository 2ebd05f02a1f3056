// Proves, before the first write, that the later steps of a plan can succeed.
import prettyBytes from "pretty-bytes";
import { filterByKind } from "../../topology/model/objects.ts";
import type { PlanError } from "../../topology/plan/changes.ts";
import type { Diff } from "../../topology/plan/diff.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { checkQueueLimits } from "../../topology/plan/queue-limit.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { hasResourceAlarm, type ManagementClient } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { readBrokerFeatures } from "../state/broker-features.ts";
import { ConnectionLister } from "../state/connections.ts";
import { readBacklogs } from "../state/queue-contents.ts";
import { assertConnectionsListable } from "./disconnect.ts";
import { selectRebuildMode } from "./mode.ts";
import { checkMessageSizes } from "./oversized-messages.ts";
import { assertVhostsRecovered, type RecoveryFailure } from "./recovery-failures.ts";
import { listWrittenObjects, runTrials } from "./trials.ts";

/** Disk space is freed some time after a message is acknowledged, so both copies may exist at once, with their overhead. */
const DISK_BYTES_PER_MESSAGE_BYTE = 2.4;
/** The size assumed where the statistics have none. */
const DEFAULT_MESSAGE_BYTES = 1024;

export async function assertNoAlarm(api: ManagementClient): Promise<void> {
  if (!(await hasResourceAlarm(api))) return;
  throw new Refusal(
    "The broker has a memory or disk alarm, so no message could be copied. Clear it first: `warren status` shows the cause.",
  );
}

export async function assertDiskSpace(
  api: ManagementClient,
  backlogs: { bytes?: number; messages?: number }[],
): Promise<void> {
  const backlogBytes = backlogs.reduce(
    (sum, { bytes, messages = 0 }) => sum + (bytes ?? messages * DEFAULT_MESSAGE_BYTES),
    0,
  );
  const requiredBytes = backlogBytes * DISK_BYTES_PER_MESSAGE_BYTE;
  const nodes = await api.get<{ name: string; disk_free?: number; disk_free_limit?: number }[]>(
    "nodes?columns=name,disk_free,disk_free_limit",
  );
  for (const { name, disk_free: freeBytes, disk_free_limit: limitBytes } of nodes) {
    if (
      typeof freeBytes !== "number" ||
      typeof limitBytes !== "number" ||
      freeBytes - limitBytes >= requiredBytes
    )
      continue;
    throw new Refusal(
      `Copying the backlog needs ${prettyBytes(requiredBytes)} of disk, and ${name} has ${prettyBytes(Math.max(0, freeBytes - limitBytes))} ` +
        "before its alarm. Free some space, or let the backlog drain.",
    );
  }
}

async function assertClientsStoppable(session: Session, vhosts: Set<string>): Promise<void> {
  const modes = await mapConcurrently(vhosts, (vhost) => selectRebuildMode(session, vhost));
  if (modes.every(({ mode }) => mode === "pause")) return;
  const { version } = await readBrokerFeatures(session.api);
  await assertConnectionsListable(new ConnectionLister(session.api, version));
}

/** Throws a Refusal if an alarm, the free disk space or the message size limit would stop a copy. Needs the broker lock. */
export async function assertBacklogsCopyable(session: Session, changes: QueueRebuild[]): Promise<void> {
  if (changes.length === 0) return;
  const oldQueues = changes.map(({ from }) => from);
  await assertNoAlarm(session.api);
  const backlogs = await readBacklogs(session, oldQueues);
  await assertDiskSpace(session.api, [...backlogs.values()]);
  assertNoPlanErrors(await checkMessageSizes(session, oldQueues, backlogs));
}

/**
 * Reports the exchanges whose type the broker lacks, without a write. Skips a broker that Warren runs, because the
 * update that is being previewed may enable the type's plugin.
 */
export async function checkExchangeTypes(
  { api, connectionConfig }: Session,
  diff: Pick<Diff, "create" | "update">,
): Promise<PlanError[]> {
  const exchanges = filterByKind(listWrittenObjects(diff), "exchange");
  if (exchanges.length === 0 || connectionConfig.nodes.length > 0) return [];
  const overview = await api.get<{ exchange_types: { name: string }[] }>(
    "overview?disable_stats=true&columns=exchange_types",
  );
  const types = overview.exchange_types.map(({ name }) => name).toSorted();
  return exchanges
    .filter(({ type }) => !types.includes(type))
    .map((exchange) => ({
      object: exchange,
      reason: `the broker has no exchange type ${quoteName(exchange.type)}`,
      fix: `Enable the plugin that provides it, or use one of ${types.join(", ")}.`,
    }));
}

/**
 * Throws a Refusal unless every step of `plan` can succeed. Call it under the broker lock, before the first write.
 * It writes no object outside the lock's vhost.
 */
export async function assertPlanApplicable(
  session: Session,
  plan: Plan,
  recoveryFailures: RecoveryFailure[],
): Promise<void> {
  assertVhostsRecovered(plan, recoveryFailures);
  assertNoPlanErrors(checkQueueLimits(plan));
  const { rebuilds, moves, exchanges } = plan;
  const operations = [...rebuilds, ...moves, ...exchanges];
  await assertClientsStoppable(session, new Set(operations.map(({ from }) => from.vhost)));
  assertNoPlanErrors(await runTrials(session.api, plan));
  await assertBacklogsCopyable(session, [...rebuilds, ...moves]);
}
