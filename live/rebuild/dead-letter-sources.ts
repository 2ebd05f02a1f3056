// Messages expire while clients are stopped. This finds the queues whose dead letters would be lost while a queue or
// an exchange is missing, and in Disconnect mode keeps their messages from expiring.
import { setTimeout as sleep } from "node:timers/promises";
import type { Channel, Message } from "amqplib";
import type { Exchange, Queue } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";
import { usesAtLeastOnce } from "../../topology/rabbitmq/queue-limits.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal } from "../../util/errors.ts";
import { waitUntil } from "../../util/polling.ts";
import { quoteName } from "../../util/text.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import type { RebuildContext } from "./context.ts";
import { BINDING_PROPAGATION_MS } from "./diversion.ts";
import { SourceBackup } from "./source-backup.ts";
import { checkQueueIfExists, type LiveQueue, readVhostQueues } from "./vhost-queues.ts";

export { recoverDeadLetterSources } from "./source-backup.ts";

/** AMQP's largest prefetch. A quorum queue reads 0 as 2,000. */
const MAX_PREFETCH = 65_535;
const HOLD_TIMEOUT_MS = 60_000;

/**
 * Reads the other queues that can dead-letter to one of `queues` through the default exchange, whose routing cannot be
 * diverted. One with no dead-letter routing key can reach any queue. Applications declare them at any time, so call
 * this while clients are stopped.
 */
export async function readDefaultExchangeSources(
  context: RebuildContext,
  queues: Queue[],
  routing: RoutingIndex,
): Promise<LiveQueue[]> {
  const names = new Set(queues.map(({ name }) => name));
  return (await readVhostQueues(context)).filter((source) => {
    const { "dead-letter-exchange": exchange, "dead-letter-routing-key": key } = routing.getSettings(source);
    return exchange === "" && (key === undefined || names.has(String(key))) && !names.has(source.name);
  });
}

/** Reads the queues whose dead letters can pass through one of `exchanges`, by the bindings and policies of `snapshot`. */
export async function readExchangeSources(
  context: RebuildContext,
  exchanges: Exchange[],
  snapshot: Snapshot,
): Promise<LiveQueue[]> {
  const objects = [
    ...snapshot.objects.filter(({ kind }) => kind !== "queue"),
    ...(await readVhostQueues(context)),
  ];
  return new RoutingIndex({ ...snapshot, objects }).findDeadLetterSources(
    context.vhost,
    exchanges.map(({ name }) => name),
  ) as LiveQueue[];
}

/** Omits the queues that were deleted with the clients' connections, or have expired. */
async function filterExistingQueues(context: RebuildContext, queues: LiveQueue[]): Promise<Queue[]> {
  const results = await mapConcurrently(queues, async (queue) =>
    !queue.exclusive && (await checkQueueIfExists(context, queue.name)) ? [queue] : [],
  );
  return results.flat();
}

/** Receives every message of `sources` without acknowledging it, and returns when none is ready. */
async function holdMessages(
  { execution }: RebuildContext,
  channel: Channel,
  sources: Queue[],
  handleMessage: (source: Queue, message: Message) => void,
): Promise<void> {
  await channel.prefetch(MAX_PREFETCH);
  // A consumer also receives what arrives later, and works with a single active consumer. But cancelling it
  // would delete an auto-delete queue.
  for (const source of sources.filter(({ autoDelete }) => !autoDelete))
    await channel.consume(source.name, (message) => message && handleMessage(source, message));
  const isHeld = async (source: Queue) => {
    if (!source.autoDelete) {
      // A quorum queue that is slow to answer reports no messages and no consumers.
      const { messageCount, consumerCount } = await channel.checkQueue(source.name);
      return messageCount === 0 && consumerCount > 0;
    }
    for (let message = await channel.get(source.name); message; message = await channel.get(source.name))
      handleMessage(source, message);
    return true;
  };
  // Two passes, because one source may dead-letter into another, and a reply can overtake deliveries.
  for (const source of [...sources, ...sources]) {
    if (await waitUntil(() => isHeld(source), { timeoutMs: HOLD_TIMEOUT_MS, signal: execution.signal }))
      continue;
    throw new Refusal(
      `Could not hold every message of ${quoteName(source.name)} within ${HOLD_TIMEOUT_MS / 1000} s, and they could expire ` +
        "while their destination is missing. Let it drain, then retry.",
    );
  }
}

/**
 * Runs `drain` and then `replace` while the messages of `queues` are unacknowledged, and so do not expire. Only
 * `replace` may delete their destination. Clients must be disconnected.
 */
export async function withSourcesHeld(
  context: RebuildContext,
  queues: LiveQueue[],
  routing: RoutingIndex,
  replace: () => Promise<void>,
  drain = async () => {},
): Promise<void> {
  const sources = await filterExistingQueues(context, queues);
  if (sources.length === 0) return drain().then(replace);
  const settingsBySource = new Map(sources.map((source) => [source, routing.getSettings(source)]));
  const channel = await openChannel(context.connections.reading);
  const backup = new SourceBackup(context);
  await holdMessages(context, channel, sources, (source, message) => {
    const settings = settingsBySource.get(source) ?? {};
    const canExpire = "message-ttl" in settings || message.properties.expiration !== undefined;
    // An at-least-once queue keeps a dead letter that has no destination.
    if (canExpire && !usesAtLeastOnce(settings)) backup.addMessage(source, message);
  });
  // The last dead letters are still on their way.
  await sleep(BINDING_PROPAGATION_MS);
  await drain();
  await backup.runProtected(replace);
  // The broker requeues the messages in order.
  await channel.close();
}
