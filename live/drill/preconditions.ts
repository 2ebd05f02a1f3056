// The conditions under which a drill or a load test may start. No I/O.
import { Refusal, UserError } from "../../util/errors.ts";

export function assertNoAlarm(hasAlarm: boolean): void {
  if (hasAlarm)
    throw new Refusal("The broker has a resource alarm. Run `warren status`, and clear it first.");
}

export function assertAllNodesRunning(allRunning: boolean): void {
  if (allRunning) return;
  throw new Refusal(
    "A node is down, so a restart could leave quorum queues without a majority. Run `pulumi up` to start it.",
  );
}

export function assertContainersKnown(containerCount: number): void {
  if (containerCount > 0) return;
  throw new UserError(
    "A drill needs the broker's container: use a stack that runs its broker, or add --container NAME.",
  );
}
