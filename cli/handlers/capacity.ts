import prettyBytes from "pretty-bytes";
import * as z from "zod";
import { size } from "../../config/units.ts";
import { type Capacity, estimateCapacity, type QueueCapacity } from "../../topology/analysis/capacity.ts";
import { toCapacityJson } from "../../views/json/capacity.ts";
import { formatTable } from "../../views/table.ts";
import type { TopologyOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { readOptions } from "../read-options.ts";
import { openVhostViews } from "./vhost-views.ts";

const MAX_ROWS = 20;

const optionsSchema = z.object({
  messageSize: size,
  disk: size.optional(),
  nodes: z.coerce.number({ error: "expected a whole number, 1 or more" }).int().min(1).optional(),
});

const toQueueRow = ({
  vhost,
  name,
  type,
  replicas,
  messageSize,
  sizeAssumed,
  messages,
  disk,
}: QueueCapacity) => [
  vhost,
  name,
  type,
  String(replicas),
  prettyBytes(messageSize) + (sizeAssumed ? " (assumed)" : ""),
  messages?.toLocaleString("en") ?? "unbounded",
  disk === null ? "unbounded" : prettyBytes(disk),
];

function formatUsage(
  { needed, available }: { needed: number; available?: number },
  formatAmount: (amount: number) => string,
) {
  if (available === undefined) return formatAmount(needed);
  return `${formatAmount(needed)} of ${formatAmount(available)}: ${needed > available ? "DOES NOT FIT" : "fits"}`;
}

function formatCapacity({ queues, disk, memory, descriptors, network }: Capacity): string {
  const largest = queues.toSorted((a, b) => (b.disk ?? -1) - (a.disk ?? -1)).slice(0, MAX_ROWS);
  const unbounded = queues.filter((queue) => queue.disk === null);
  const formatBitRate = (bits: number) => `${prettyBytes(bits, { bits: true })}/s`.replace(" b/s", " bit/s");
  const diskBreakdown = `messages ${prettyBytes(disk.messages)}, write-ahead log ${prettyBytes(disk.writeAheadLog)}, kept free ${prettyBytes(disk.freeLimit)}`;
  const traffic = `${formatBitRate(network.publish)} in, ${formatBitRate(network.deliver)} out, ${formatBitRate(network.replication)} between nodes`;
  return [
    formatTable([
      ["Vhost", "Queue", "Type", "Replicas", "Message", "Messages when full", "Disk per replica"],
      ...largest.map(toQueueRow),
    ]),
    ...(queues.length > MAX_ROWS ? [`And ${queues.length - MAX_ROWS} more; --json lists them.\n`] : []),
    "The busiest node, with every bounded queue full:",
    formatTable([
      ["  Disk", `${formatUsage(disk, prettyBytes)} (${diskBreakdown})`],
      ["  Memory", `${formatUsage(memory, prettyBytes)} (before connections and unacknowledged messages)`],
      ["  Descriptors", `${formatUsage(descriptors, String)} (and one for each connection)`],
    ]),
    `Network: ${network.publish > 0 ? traffic : "unknown; state `traffic: { rate, messageSize }` on the busy queues"}.`,
    ...(unbounded.length > 0
      ? [`Not counted: ${unbounded.length} of the ${queues.length} queues, which have no bound.`]
      : []),
  ].join("\n");
}

export async function runCapacity(files: string[], options: TopologyOptions): Promise<void> {
  const parsedOptions = readOptions(optionsSchema, options);
  const { views, target } = await openVhostViews(files, options);
  const { messageSize, disk = target.disk, nodes = target.nodes } = parsedOptions;
  const capacity = estimateCapacity(views, { ...target, disk, nodes }, messageSize);
  printResult(options, toCapacityJson(capacity), () => formatCapacity(capacity));
}
