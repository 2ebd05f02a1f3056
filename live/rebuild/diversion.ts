// Diverts everything that exchanges route to a queue, dead letters included. The queue's bindings are moved to an
// inlet exchange, which is bound to the queue. Deleting that one binding sends the traffic to the inlet's alternate
// exchange atomically, so each message takes exactly one of the two paths.

import { setTimeout as sleep } from "node:timers/promises";
import { getObjectId, indexById } from "../../topology/model/identity.ts";
import type { Binding, Queue, Table } from "../../topology/model/objects.ts";
import {
  buildQueueBinding,
  buildTemporaryExchange,
  getTemporaryNames,
} from "../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { readBindings } from "../state/bindings.ts";
import { type BindingClients, createBindings, deleteBindings } from "./bindings.ts";
import { deleteObjects, putObjects, type RebuildContext } from "./context.ts";
import { type Journal, type QueueEntry, writeJournal } from "./journal.ts";

/** The time that a message routed by the previous bindings takes to arrive, on any node. */
export const BINDING_PROPAGATION_MS = 100;

type QueueContext = RebuildContext<Journal<"rebuild" | "move">>;

const buildInlet = (queue: Queue, args?: Table) =>
  buildTemporaryExchange(queue.vhost, getTemporaryNames(queue).inlet, args);
const buildInletQueueBinding = ({ from }: QueueRebuild) =>
  buildQueueBinding(getTemporaryNames(from).inlet, from);
const buildInletSourceBindings = ({ from, bindings }: QueueEntry): Binding[] =>
  bindings.map((binding) => ({
    ...binding,
    destinationType: "exchange",
    destination: getTemporaryNames(from).inlet,
  }));

/** Routes each inlet's traffic to its alternate exchange. */
export const startDiversion = ({ api }: RebuildContext, rebuilds: QueueRebuild[]) =>
  deleteObjects(api, rebuilds.map(buildInletQueueBinding));

/** Routes each inlet's traffic to its queue. */
export const stopDiversion = (clients: BindingClients, rebuilds: QueueRebuild[]) =>
  createBindings(clients, rebuilds.map(buildInletQueueBinding));

/** Returns the bindings whose destination is one of the journal's queues, and adds the new ones to the journal. */
export async function recordDirectBindings({ api, vhost, journal }: QueueContext): Promise<Binding[]> {
  const queueBindings = (await readBindings(api, vhost)).filter(
    ({ destinationType }) => destinationType === "queue",
  );
  const bindingsByQueue = Map.groupBy(queueBindings, ({ destination }) => destination);
  const directBindings = journal.queues.flatMap((entry) => {
    const temporaryNames = Object.values(getTemporaryNames(entry.from));
    const current = (bindingsByQueue.get(entry.from.name) ?? []).filter(
      ({ source }) => !temporaryNames.includes(source),
    );
    const recorded = indexById(entry.bindings);
    entry.bindings = entry.bindings.concat(current.filter((binding) => !recorded.has(getObjectId(binding))));
    return current;
  });
  if (directBindings.length > 0) await writeJournal(api, journal);
  return directBindings;
}

/** Moves every direct binding to the inlet. While clients are stopped, this includes those that they created meanwhile. */
export async function moveBindingsToInlets(context: QueueContext, propagationMs = 0): Promise<void> {
  const directBindings = await recordDirectBindings(context);
  if (directBindings.length === 0) return;
  await createBindings(context, context.journal.queues.flatMap(buildInletSourceBindings));
  await sleep(propagationMs);
  await deleteBindings(context, directBindings);
  await sleep(propagationMs);
}

/** Routes each queue's traffic through an inlet. `alternate` is the exchange that receives it during a diversion. */
export async function insertInlets(context: QueueContext, alternate: "hold" | "outlet"): Promise<void> {
  const { queues } = context.journal;
  await putObjects(
    context.api,
    queues.map(({ from }) => buildInlet(from, { "alternate-exchange": getTemporaryNames(from)[alternate] })),
  );
  await stopDiversion(context, queues);
  await moveBindingsToInlets(context, BINDING_PROPAGATION_MS);
}

/** Creates `directBindings`, which must reach the same queues as the inlets do, and deletes the inlets. */
export async function removeInlets(context: QueueContext, directBindings: Binding[]): Promise<void> {
  const { queues } = context.journal;
  await createBindings(context, directBindings);
  await sleep(BINDING_PROPAGATION_MS);
  await deleteBindings(context, queues.flatMap(buildInletSourceBindings));
  await sleep(BINDING_PROPAGATION_MS);
  await deleteObjects(
    context.api,
    queues.map(({ from }) => buildInlet(from)),
  );
}
