import { getTemporaryNames } from "../../topology/plan/rebuild/temporary-objects.ts";
import { Refusal } from "../../util/errors.ts";
import { encodePath } from "../client/management.ts";
import type { RebuildContext } from "./context.ts";
import { restoreConnectionLimit, withClientsDisconnected } from "./disconnect.ts";
import type { Journal } from "./journal.ts";
import { selectRebuildMode } from "./mode.ts";
import { Pause } from "./pause.ts";

type Context = RebuildContext<Journal<"rebuild">>;

/** The statistics show that a channel is transactional within five seconds. */
async function mayHaveTransactions({ api, vhost, features }: Context): Promise<boolean> {
  if (!features.statisticsEnabled) return true;
  const channels = await api.get<{ transactional?: boolean }[]>(
    encodePath`vhosts/${vhost}/channels?columns=transactional`,
  );
  return channels.some(({ transactional }) => transactional);
}

async function redirectOrFailTransactions(context: Context): Promise<void> {
  const { session, api, vhost, journal } = context;
  if ((await selectRebuildMode(session, vhost)).mode === "disconnect")
    return withClientsDisconnected(context, async () => {}).finally(() =>
      restoreConnectionLimit(api, journal),
    );
  const targets = journal.queues.map(({ from }): [string, string] => [
    getTemporaryNames(from).hold,
    from.name,
  ]);
  const redirect = (pause: Pause) => pause.runPaused(() => pause.redirectTransactions(targets));
  return Pause.withAgent(context, async () => {}, redirect);
}

/**
 * For recovery, after the diversion has stopped: keeps open transactions from committing to a hold that is about to be
 * deleted. Pause mode redirects such a transaction, and Disconnect mode fails it.
 */
export async function releaseHolds(context: Context): Promise<void> {
  // After Disconnect mode every channel is too new for the statistics.
  if (context.journal.mode === "pause" && !(await mayHaveTransactions(context))) return;
  await redirectOrFailTransactions(context).catch((error) => {
    // Disconnecting would certainly lose messages, which is worse, and recovery must not be blocked.
    if (!(error instanceof Refusal)) throw error;
  });
}
