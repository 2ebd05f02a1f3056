// Finds the consumers that a queue would fail as a quorum queue. Only the lagging statistics describe consumers.
import { getObjectId } from "../../topology/model/identity.ts";
import type { Queue } from "../../topology/model/objects.ts";
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import type { ClassicConsumer, QueueContents } from "../../topology/safety/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { waitUntil } from "../../util/polling.ts";
import { quoteName } from "../../util/text.ts";
import { runRabbitmqctl } from "../client/docker.ts";
import { buildErlangScript } from "../client/erlang.ts";
import type { ManagementClient } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { type ListedConsumer, listConsumers } from "./queue-counts.ts";
import { STATISTICS_POLLING } from "./queue-totals.ts";

/** Waits until the statistics list as many consumers as `expectedCounts` has for each queue name. Undefined if they are off. */
async function readConsumers(api: ManagementClient, vhost: string, expectedCounts: Map<string, number>) {
  let consumersByQueue: Map<string, ListedConsumer[]> | undefined;
  const countListed = (name: string) =>
    consumersByQueue?.get(name)?.filter(({ channel_details: channel }) => channel.name).length ?? 0;
  await waitUntil(async () => {
    consumersByQueue = await listConsumers(api, vhost);
    return !consumersByQueue || expectedCounts.entries().every(([name, count]) => countListed(name) >= count);
  }, STATISTICS_POLLING);
  return consumersByQueue;
}

/** Where global prefetch is denied, the broker applies the limit to each consumer instead. */
async function isGlobalPrefetchDenied(api: ManagementClient): Promise<boolean> {
  const features = await api.find<{ name: string; state?: string }[]>("deprecated-features");
  return features?.find(({ name }) => name === "global_qos")?.state === "denied";
}

/** The names of the channels that are known to have a global prefetch limit, if one of `consumers` could be affected. */
async function readGlobalPrefetchChannels(
  { api, connectionConfig }: Session,
  version: string,
  consumers: ListedConsumer[],
): Promise<Set<string | undefined>> {
  if (consumers.length === 0 || (await isGlobalPrefetchDenied(api))) return new Set();
  const [node] = connectionConfig.nodes;
  if (node) {
    const output = await runRabbitmqctl(node, ["eval", buildErlangScript("list_global_prefetch_channels")]);
    return new Set(output.split("\n"));
  }
  if (!getCapabilities(version).globalPrefetchStatistics) return new Set();
  const expectedNames = new Set(consumers.map(({ channel_details: channel }) => channel.name));
  let channels: { name: string; global_prefetch_count?: number; consumer_count?: number }[] = [];
  // A sample that counts a consumer was taken after the channel set the prefetch for it.
  await waitUntil(async () => {
    channels = await api.get("channels?columns=name,global_prefetch_count,consumer_count");
    return channels.every(({ name, consumer_count: count }) => count || !expectedNames.has(name));
  }, STATISTICS_POLLING);
  return new Set(channels.filter(({ global_prefetch_count: count }) => count).map(({ name }) => name));
}

function classifyConsumer(
  consumer: ListedConsumer,
  globalPrefetchChannels: Set<string | undefined>,
): ClassicConsumer[] {
  const { consumer_tag: tag, exclusive, channel_details: channel } = consumer;
  const label = `consumer ${quoteName(tag)} of user ${quoteName(channel.user ?? "")} on ${channel.connection_name}`;
  if (exclusive) return [{ label, feature: "exclusive" }];
  return globalPrefetchChannels.has(channel.name) ? [{ label, feature: "global-prefetch" }] : [];
}

/** Sets `classicConsumers` in the `contents` of those `queues` that have consumers. */
export async function addClassicConsumers(
  session: Session,
  version: string,
  queues: Queue[],
  contents: Map<string, QueueContents>,
): Promise<void> {
  const entries = queues.flatMap((queue) => {
    const counts = contents.get(getObjectId(queue));
    return counts?.consumers ? [{ queue, counts }] : [];
  });
  const entriesByVhost = Map.groupBy(entries, ({ queue }) => queue.vhost);
  const listings = await mapConcurrently(entriesByVhost, async ([vhost, vhostEntries]) => {
    const expectedCounts = new Map(vhostEntries.map(({ queue, counts }) => [queue.name, counts.consumers]));
    const consumersByQueue = await readConsumers(session.api, vhost, expectedCounts);
    return vhostEntries.map((entry) => ({
      ...entry,
      consumers: consumersByQueue?.get(entry.queue.name) ?? [],
    }));
  });
  const listed = listings.flat();
  const channels = await readGlobalPrefetchChannels(
    session,
    version,
    listed.flatMap(({ consumers }) => consumers),
  );
  for (const { queue, counts, consumers } of listed) {
    const classicConsumers = consumers.flatMap((consumer) => classifyConsumer(consumer, channels));
    contents.set(getObjectId(queue), { ...counts, classicConsumers });
  }
}
