// Replaces exchanges: stops the vhost's clients, then deletes, declares and binds each exchange.

import { getObjectId, indexById } from "../../../topology/model/identity.ts";
import { getRecoveryAction } from "../../../topology/plan/rebuild/phases.ts";
import type { ExchangeChange } from "../../../topology/plan/rebuild/types.ts";
import type { Definitions } from "../../../topology/rabbitmq/definitions.ts";
import { encodePath } from "../../client/management.ts";
import { deduplicateBindings, readBindings } from "../../state/bindings.ts";
import { readSnapshot } from "../../state/snapshot.ts";
import { type BindingClients, createBindings } from "../bindings.ts";
import { deleteObjects, putObjects, type RebuildContext } from "../context.ts";
import { readExchangeSources, withSourcesHeld } from "../dead-letter-sources.ts";
import { withClientsDisconnected } from "../disconnect.ts";
import { advancePhase, type Journal } from "../journal.ts";
import { Pause } from "../pause.ts";
import { isUnchanged, type LiveObjects, type Operation } from "./operation.ts";

type Context = RebuildContext<Journal<"replace">>;

/** Records the bindings and topic permissions that the new exchanges must have. Clients are stopped, so the lists are complete. */
async function recordDependents({ api, vhost, journal }: Context, changes: ExchangeChange[]): Promise<void> {
  const names = new Set(changes.map(({ to }) => to.name));
  const removedBindings = indexById(changes.flatMap(({ remove }) => remove));
  const keptBindings = (await readBindings(api, vhost)).filter((binding) => {
    const { source, destination, destinationType } = binding;
    const isAffected = names.has(source) || (destinationType === "exchange" && names.has(destination));
    return isAffected && !removedBindings.has(getObjectId(binding));
  });
  journal.bindings = deduplicateBindings([...keptBindings, ...changes.flatMap(({ add }) => add)]);
  const topicPermissions = await api.get<Definitions["topic_permissions"]>(
    encodePath`vhosts/${vhost}/topic-permissions`,
  );
  journal.topicPermissions = topicPermissions
    .filter(({ exchange }) => names.has(exchange))
    .map((permission) => ({ kind: "topicPermission", ...permission }));
  await advancePhase(api, journal, "restoring");
}

/** Creates the recorded bindings from and to the exchanges that were deleted. */
function restoreBindings(
  clients: BindingClients,
  journal: Journal<"replace">,
  liveObjects: LiveObjects,
): Promise<void> {
  const replacedNames = new Set(
    journal.exchanges.filter(({ from }) => !isUnchanged(liveObjects, from)).map(({ to }) => to.name),
  );
  return createBindings(
    clients,
    journal.bindings.filter(
      ({ source, destination }) => replacedNames.has(source) || replacedNames.has(destination),
    ),
  );
}

export const replaceExchangeOperation: Operation<"replace", ExchangeChange> = {
  buildJournalBody: (changes) => ({
    kind: "replace",
    exchanges: changes.map(({ from, to }) => ({ from, to })),
    bindings: [],
    topicPermissions: [],
  }),

  async execute(context, routing, changes) {
    const { api, journal } = context;
    const exchanges = changes.map(({ to }) => to);
    // Messages expire while clients are stopped, so the queues that dead-letter into the exchanges are stopped too.
    const snapshot = await readSnapshot(api);
    const readSources = () => readExchangeSources(context, exchanges, snapshot);
    if (journal.mode === "pause") {
      const replacePaused = (pause: Pause) =>
        pause.runPaused(async () => {
          await recordDependents(context, changes);
          const sourceNames = (await readSources()).map(({ name }) => name);
          await pause.replaceExchanges(exchanges, journal.bindings, sourceNames);
          await putObjects(api, journal.topicPermissions);
        });
      return Pause.withAgent(context, async () => {}, replacePaused);
    }
    await withClientsDisconnected(context, async (closeConnections) => {
      await recordDependents(context, changes);
      await closeConnections();
      await withSourcesHeld(context, await readSources(), routing, async () => {
        await deleteObjects(api, exchanges);
        await putObjects(api, exchanges);
        await putObjects(api, journal.topicPermissions);
        await createBindings(context, journal.bindings);
      });
    });
  },

  async redeclareObjects({ api }, journal, liveObjects) {
    if (getRecoveryAction(journal) === "roll-back") return;
    await putObjects(
      api,
      journal.exchanges.map(({ to }) => to).filter((to) => !liveObjects.has(getObjectId(to))),
    );
    await putObjects(
      api,
      journal.topicPermissions.filter((permission) => !liveObjects.has(getObjectId(permission))),
    );
    await restoreBindings({ api }, journal, liveObjects);
  },

  async recover(context, { action }) {
    if (action === "roll-back") return;
    await restoreBindings(context, context.journal, indexById((await readSnapshot(context.api)).objects));
  },
};
