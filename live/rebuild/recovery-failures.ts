import { getVhostName } from "../../topology/model/identity.ts";
import type { BrokerObject } from "../../topology/model/objects.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { formatError, Refusal } from "../../util/errors.ts";
import { describeJournal, type Journal } from "./journal.ts";

/** An operation that recovery could neither finish nor undo. `error` is undefined if recovery was interrupted. */
export interface RecoveryFailure {
  journal: Journal;
  error: unknown;
}

export function describeRecoveryFailure({ journal, error }: RecoveryFailure): string {
  const cause = error === undefined ? "" : ` Recovery failed: ${formatError(error)}`;
  return (
    `The ${describeJournal(journal)} is unfinished, so that vhost may be closed and messages may wait in temporary queues.${cause}\n` +
    `  Way forward: ${error === undefined ? "Run" : "Remove that cause, then run"} the update again (\`pulumi up\` or \`warren apply\`), which recovers first. Delete no \`warren.tmp.\` object.`
  );
}

/**
 * Throws a Refusal if `plan` changes the vhost of one of `failures`. A plan that declares that vhost and has nothing
 * else to change is refused too, so that it does not report success.
 */
export function assertVhostsRecovered(
  { diff, removals, desired }: Pick<Plan, "diff" | "removals" | "desired">,
  failures: RecoveryFailure[],
): void {
  if (failures.length === 0) return;
  const changedObjects: BrokerObject[] = [
    ...diff.create,
    ...[...diff.update, ...removals.moves].map(({ from }) => from),
    ...removals.remove,
  ];
  const vhosts = new Set((changedObjects.length > 0 ? changedObjects : desired).map(getVhostName));
  const blockingFailures = failures.filter(({ journal }) => vhosts.has(journal.vhost));
  if (blockingFailures.length > 0)
    throw new Refusal(
      blockingFailures.map((failure) => `Refused: ${describeRecoveryFailure(failure)}`).join("\n"),
    );
}
