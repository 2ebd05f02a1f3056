// Reads what the safety analysis needs besides a snapshot.

import { getDestinationId, getObjectId } from "../../topology/model/identity.ts";
import type { Binding, Queue, Table } from "../../topology/model/objects.ts";
import type { RebuildBacklog } from "../../topology/plan/rebuild/types.ts";
import { holdsOnlyDeadLetters } from "../../topology/safety/backlogs.ts";
import type { QueueContents, SafetyAnalysis } from "../../topology/safety/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { waitUntil } from "../../util/polling.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { readBindings } from "./bindings.ts";
import { checkDeadLettersInFlight, readBacklog, readQueueCounts } from "./queue-counts.ts";
import { STATISTICS_POLLING } from "./queue-totals.ts";

/** Reads the backlogs of `queues`, by queue id. Statistics cost a request per queue, so they are skipped for empty queues. */
export async function readBacklogs(session: Session, queues: Queue[]): Promise<Map<string, RebuildBacklog>> {
  const countsById = await readQueueCounts(session, queues);
  const entries = await mapConcurrently(queues, async (queue) => {
    const id = getObjectId(queue);
    const counts = countsById.get(id);
    if (!counts) return [];
    const backlog: RebuildBacklog =
      counts.messages === 0 ? counts : await readBacklog(session, queue, counts);
    if (holdsOnlyDeadLetters(backlog))
      backlog.areDeadLettersInFlight = await checkDeadLettersInFlight(
        session,
        queue,
        backlog.heldDeadLetters ?? 0,
      );
    return [[id, backlog] as const];
  });
  return new Map(entries.flat());
}

/** RabbitMQ's default `max_message_size`. */
const LARGE_MESSAGE_BYTES = 16 * 2 ** 20;

/** Waits for the statistics to report the size of new backlogs, if it can decide `analysis`. Updates `contents`. */
async function readMissingSizes(
  session: Session,
  { requiredQueues, findViolations }: SafetyAnalysis,
  contents: Map<string, QueueContents>,
): Promise<void> {
  const listUnsized = () =>
    requiredQueues.flatMap((queue) => {
      const counts = contents.get(getObjectId(queue));
      return counts?.messages && counts.bytes === undefined ? [{ queue, counts }] : [];
    });
  const countViolations = (messageBytes: number) => {
    const assumed = listUnsized().map(
      ({ queue, counts }) =>
        [getObjectId(queue), { ...counts, bytes: (counts.messages ?? 0) * messageBytes }] as const,
    );
    return findViolations(new Map([...contents, ...assumed])).length;
  };
  if (listUnsized().length === 0 || countViolations(0) === countViolations(LARGE_MESSAGE_BYTES)) return;
  await waitUntil(async () => {
    await mapConcurrently(listUnsized(), async ({ queue, counts }) =>
      contents.set(getObjectId(queue), await readBacklog(session, queue, counts)),
    );
    return listUnsized().length === 0;
  }, STATISTICS_POLLING);
}

/** Returns `knownContents` with the contents that `analysis` requires and it lacks. */
export async function readRequiredContents(
  session: Session,
  analysis: SafetyAnalysis,
  knownContents: ReadonlyMap<string, QueueContents> = new Map(),
): Promise<Map<string, QueueContents>> {
  const unreadQueues = analysis.requiredQueues.filter((queue) => !knownContents.has(getObjectId(queue)));
  const contents = new Map([...knownContents, ...(await readBacklogs(session, unreadQueues))]);
  await readMissingSizes(session, analysis, contents);
  return contents;
}

interface ListedQueue {
  name: string;
  exclusive: boolean;
  auto_delete: boolean;
  arguments: Table;
}

/** The exclusive queues of `vhost` and their bindings, which a snapshot omits. */
export async function readExclusiveQueues(
  api: ManagementClient,
  vhost: string,
): Promise<{ queues: Queue[]; bindings: Binding[] }> {
  const listed = await api.find<ListedQueue[]>(
    encodePath`queues/${vhost}?disable_stats=true&columns=name,exclusive,auto_delete,arguments`,
  );
  const queues = (listed ?? [])
    .filter(({ exclusive }) => exclusive)
    .map(({ name, auto_delete: autoDelete, arguments: { "x-queue-type": _, ...table } }): Queue => {
      return { kind: "queue", vhost, name, type: "classic", durable: false, autoDelete, arguments: table };
    });
  if (queues.length === 0) return { queues, bindings: [] };
  const queueIds = new Set(queues.map(getObjectId));
  const bindings = (await readBindings(api, vhost)).filter((binding) =>
    queueIds.has(getDestinationId(binding)),
  );
  return { queues, bindings };
}
