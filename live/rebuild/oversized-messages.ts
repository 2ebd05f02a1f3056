// A broker keeps the messages that it accepted before `max_message_size` was lowered, but refuses their copies.
import { getObjectId } from "../../topology/model/identity.ts";
import type { Queue, Table } from "../../topology/model/objects.ts";
import type { PlanError } from "../../topology/plan/changes.ts";
import { canDelayMessages } from "../../topology/plan/rebuild/delayed-messages.ts";
import { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import type { RebuildBacklog } from "../../topology/plan/rebuild/types.ts";
import { hasDeadLetterExchange } from "../../topology/rabbitmq/queue-limits.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { waitUntil } from "../../util/polling.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { buildOversizedMessageRefusal, probeMessageSizeLimit } from "../amqp/message-size.ts";
import type { Session } from "../client/session.ts";
import { LOCK_VHOST } from "../state/lock.ts";
import { readSnapshot } from "../state/snapshot.ts";
import { connectToVhost } from "../state/vhost-limits.ts";

/** Backlogs are scanned only on a broker whose limit is below this, which is a quarter of the default. */
const MAX_PROBE_BYTES = 4 * 1024 * 1024;
/** The largest prefetch. */
const MAX_SCANNED_MESSAGES = 65_535;
const SCAN_TIMEOUT_MS = 30_000;
const MIN_DELIVERY_LIMIT = 5;

/** Whether receiving and requeueing each message of `queue` once can neither discard nor delay it. */
export function canScanQueue(queue: Queue, settings: Table, version: string): boolean {
  if (queue.type === "classic") return true;
  if (canDelayMessages(queue, settings, version)) return false;
  const deliveryLimit = Number(settings["delivery-limit"] ?? -1);
  return deliveryLimit < 0 || (deliveryLimit >= MIN_DELIVERY_LIMIT && hasDeadLetterExchange(settings));
}

/** Receives the ready messages of `queue` and requeues them, which marks them as redelivered. */
async function readLargestMessageBytes(session: Session, queue: Queue): Promise<number> {
  const connection = await connectToVhost(session, queue.vhost, { opensClosedVhost: true });
  try {
    const channel = await openChannel(connection);
    const { messageCount } = await channel.checkQueue(queue.name);
    const expectedCount = Math.min(messageCount, MAX_SCANNED_MESSAGES);
    if (expectedCount === 0) return 0;
    let [receivedCount, largestBytes] = [0, 0];
    await channel.prefetch(expectedCount);
    await channel.consume(queue.name, (message) => {
      receivedCount++;
      largestBytes = Math.max(largestBytes, message?.content.length ?? 0);
    });
    await waitUntil(() => receivedCount >= expectedCount, { timeoutMs: SCAN_TIMEOUT_MS });
    await channel.close();
    return largestBytes;
  } finally {
    await connection.close();
  }
}

/** Reports those of `queues` that have no consumer and hold a message above the broker's limit. Needs the broker lock. */
export async function checkMessageSizes(
  session: Session,
  queues: Queue[],
  backlogs: Map<string, RebuildBacklog>,
): Promise<PlanError[]> {
  const idleQueues = queues.filter((queue) => {
    const backlog = backlogs.get(getObjectId(queue));
    return backlog?.consumers === 0 && backlog.messages !== 0;
  });
  if (idleQueues.length === 0) return [];
  const connection = await session.connect(LOCK_VHOST);
  const limitBytes = await probeMessageSizeLimit(connection, MAX_PROBE_BYTES).finally(() =>
    connection.close(),
  );
  if (limitBytes === MAX_PROBE_BYTES) return [];
  const routing = new RoutingIndex(await readSnapshot(session.api));
  const errors = await mapConcurrently(
    idleQueues.filter((queue) => canScanQueue(queue, routing.getSettings(queue), routing.version)),
    async (queue) =>
      (await readLargestMessageBytes(session, queue)) > limitBytes
        ? [{ object: queue, ...buildOversizedMessageRefusal(limitBytes) }]
        : [],
  );
  return errors.flat();
}
