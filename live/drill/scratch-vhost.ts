import { TEMPORARY_PREFIX } from "../../topology/model/objects.ts";
import { encodePath, hasResourceAlarm } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { type Lock, withLock } from "../state/lock.ts";
import { assertNoAlarm } from "./preconditions.ts";

export const SCRATCH_VHOST = `${TEMPORARY_PREFIX}scratch`;

/** Runs a drill or a load test in an empty vhost that no policy or application touches. */
export function withScratchVhost<Result>(
  session: Session,
  callback: (lock: Lock) => Promise<Result>,
): Promise<Result> {
  const { api } = session;
  return withLock(session, async (lock) => {
    assertNoAlarm(await hasResourceAlarm(api));
    const vhost = encodePath`vhosts/${SCRATCH_VHOST}`;
    await api.delete(vhost);
    await api.put(vhost, { description: "Exists during a Warren drill or load test" });
    try {
      return await callback(lock);
    } finally {
      // If this fails, the next run deletes it.
      if (lock.held) await api.delete(vhost).catch(() => {});
    }
  });
}
