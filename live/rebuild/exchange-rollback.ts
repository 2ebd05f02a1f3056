import { indexById } from "../../topology/model/identity.ts";
import type { Binding, Exchange } from "../../topology/model/objects.ts";
import { getRecoveryAction } from "../../topology/plan/rebuild/phases.ts";
import { ApiError, type ManagementClient } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { createBindings } from "./bindings.ts";
import { type Journal, writeJournal } from "./journal.ts";
import { isUnchanged } from "./operations/operation.ts";

/** Declares `exchange` with the bindings from it. Returns false if the broker refuses either. */
async function tryDeclareExchange(
  api: ManagementClient,
  exchange: Exchange,
  bindings: Binding[],
): Promise<boolean> {
  try {
    await putObject(api, exchange);
    await createBindings(
      { api },
      bindings.filter(({ source }) => source === exchange.name),
    );
    return true;
  } catch (error) {
    if (error instanceof ApiError && error.status === 400) return false;
    throw error;
  }
}

/**
 * Reverses the journal entry of each deleted exchange whose new form, or a binding from it, the broker refuses. The
 * operation's recovery then declares the old form with the recorded bindings, even after a further interruption.
 */
export async function rollBackRefusedExchanges(
  api: ManagementClient,
  journal: Journal<"replace">,
): Promise<void> {
  if (getRecoveryAction(journal) === "roll-back") return;
  const liveObjects = indexById((await readSnapshot(api)).objects);
  for (const [index, { from, to }] of journal.exchanges.entries()) {
    if (isUnchanged(liveObjects, from) || (await tryDeclareExchange(api, to, journal.bindings))) continue;
    await deleteObject(api, to);
    journal.exchanges[index] = { from: to, to: from };
    await writeJournal(api, journal);
  }
}
