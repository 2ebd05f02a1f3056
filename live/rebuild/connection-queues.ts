// Closing a connection deletes its exclusive queues, and each auto-delete queue that loses its last consumer. The plan
// checks them too, but they can fill at any time, so this check is repeated just before connections are closed.
import { getObjectId, getQueueId } from "../../topology/model/identity.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { analyzeSafety } from "../../topology/safety/index.ts";
import type { QueueContents, Violation } from "../../topology/safety/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { waitUntil } from "../../util/polling.ts";
import { readQueueTotals } from "../state/queue-totals.ts";
import type { RebuildContext } from "./context.ts";
import { checkQueueIfExists, type LiveQueue, readVhostQueues } from "./vhost-queues.ts";

/** How long the consumers of such queues have to empty them, while they are not paused. */
export const CONSUMPTION_TIMEOUT_MS = 2000;

type ContentsReader = () => Promise<[LiveQueue, QueueContents][]>;

/** Throws a Refusal unless `readContents` shows, within `timeoutMs`, that no message would be deleted. */
async function assertNothingDeleted(
  { features, execution }: RebuildContext,
  readContents: ContentsReader,
  timeoutMs: number,
): Promise<void> {
  const consent = parseDiscardConsent(process.env.WARREN_DISCARD);
  let violations: Violation[] = [];
  const isSafe = async () => {
    const entries = await readContents();
    const queues = entries.map(([queue]) => queue);
    const broker = {
      version: features.version,
      objects: queues.filter(({ exclusive }) => !exclusive),
      exclusiveQueues: queues.filter(({ exclusive }) => exclusive),
    };
    violations = analyzeSafety(broker, [{ action: "disconnectClients", objects: queues }]).findViolations(
      new Map(entries.map(([queue, contents]) => [getObjectId(queue), contents])),
      consent,
    );
    return violations.length === 0;
  };
  await waitUntil(isSafe, { timeoutMs, signal: execution.signal });
  assertNoPlanErrors(violations);
  execution.signal.throwIfAborted();
}

/** Throws a Refusal if closing all of the vhost's connections would delete a message. */
export function assertVhostClosable(context: RebuildContext): Promise<void> {
  const { api, vhost } = context;
  const readContents: ContentsReader = async () => {
    const queues = (await readVhostQueues(context)).filter(
      ({ exclusive, autoDelete }) => exclusive || autoDelete,
    );
    if (queues.length === 0) return [];
    const consumerCounts = await mapConcurrently(queues, async ({ name, exclusive }) =>
      exclusive ? 1 : ((await checkQueueIfExists(context, name))?.consumerCount ?? 0),
    );
    // These queues are classic, so their totals are current.
    const totals = await readQueueTotals(api, vhost);
    return queues.map((queue, index) => [
      queue,
      {
        messages: totals.get(getQueueId(vhost, queue.name))?.messages ?? 0,
        consumers: consumerCounts[index] ?? 0,
      },
    ]);
  };
  return assertNothingDeleted(context, readContents, CONSUMPTION_TIMEOUT_MS);
}

/** The same for some connections. `countMessages` returns the depth of each queue that closing them deletes, by name. */
export function assertConnectionsClosable(
  context: RebuildContext,
  countMessages: () => Promise<Record<string, number>>,
  timeoutMs: number,
): Promise<void> {
  const readContents: ContentsReader = async () => {
    const counts = new Map(Object.entries(await countMessages()));
    if (counts.size === 0) return [];
    return (await readVhostQueues(context))
      .filter(({ name }) => counts.has(name))
      .map((queue) => [queue, { messages: counts.get(queue.name), consumers: 1 }]);
  };
  return assertNothingDeleted(context, readContents, timeoutMs);
}
