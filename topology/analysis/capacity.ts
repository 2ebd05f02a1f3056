import type { Declared, Queue, QueueType, Table, Target } from "../model/objects.ts";
import { getLimit, getMaxAgeSeconds } from "../rabbitmq/queue-limits.ts";
import { DEFAULT_SEGMENT_BYTES } from "../rabbitmq/setting-keys.ts";
import type { VhostView } from "./vhost-view.ts";

const MiB = 2 ** 20;
const ASSUMED_MESSAGE_BYTES = 1024;
/** Bytes that a stored message uses beyond its body, with short names and few headers. */
const DISK_OVERHEAD: Record<QueueType, number> = { classic: 200, quorum: 270, stream: 120 };
/** Quorum queues write to a log that each node shares, and keep it until it is copied to their own files. */
const WRITE_AHEAD_LOG = 512 * MiB;
const MEMORY = { idle: 160 * MiB, perQueue: 80 * 1024, perQuorumMessage: 32 };
const IDLE_DESCRIPTORS = 100;

export interface QueueCapacity {
  vhost: string;
  name: string;
  type: QueueType;
  replicas: number;
  messageSize: number;
  sizeAssumed: boolean;
  /** The message count when full; null if the queue has no limit. */
  messages: number | null;
  /** The bytes of one replica, when full. */
  disk: number | null;
  bytesPerSecond: number;
}

/** The worst case for the busiest node: every bounded queue full at once. */
export interface Capacity {
  queues: QueueCapacity[];
  disk: { messages: number; writeAheadLog: number; freeLimit: number; needed: number; available?: number };
  memory: { needed: number; available?: number };
  descriptors: { needed: number; available?: number };
  /** Bits a second of message bodies, for the whole cluster. */
  network: { publish: number; deliver: number; replication: number };
}

const sumBy = <Item>(items: Item[], getValue: (item: Item) => number) =>
  items.reduce((total, item) => total + getValue(item), 0);

const getRetentionSeconds = (settings: Table) =>
  Math.min(getMaxAgeSeconds(settings), getLimit(settings, "message-ttl") / 1000);

function estimateQueueCapacity(
  queue: Declared<Queue>,
  settings: Table,
  nodes: number,
  assumedSize: number,
): QueueCapacity {
  const { vhost, name, type } = queue;
  const { rate, messageSize: statedSize } = queue.origin.queue?.traffic ?? {};
  const [maxLength, maxBytes] = [getLimit(settings, "max-length"), getLimit(settings, "max-length-bytes")];
  // With both caps and no stated size, the worst size is the one that reaches both at once.
  const sizeAtBothLimits = maxBytes / maxLength;
  const sizeAssumed =
    statedSize === undefined && !(sizeAtBothLimits > 0 && Number.isFinite(sizeAtBothLimits));
  const messageSize = Math.max(1, statedSize ?? (sizeAssumed ? assumedSize : Math.floor(sizeAtBothLimits)));
  const storedBytes = messageSize + DISK_OVERHEAD[type];
  const retainedMessageCount = rate ? rate * getRetentionSeconds(settings) : Number.POSITIVE_INFINITY;
  // A stream's limit counts stored bytes, and retention leaves the segment that is being written.
  const segment = Number(settings["stream-max-segment-size-bytes"] ?? DEFAULT_SEGMENT_BYTES);
  const messages = Math.floor(
    type === "stream"
      ? Math.min(maxBytes / storedBytes, retainedMessageCount) + segment / storedBytes
      : Math.min(maxLength, maxBytes / messageSize, retainedMessageCount),
  );
  const requestedReplicas =
    settings[type === "stream" ? "initial-cluster-size" : "quorum-initial-group-size"];
  const replicas = Math.min(
    nodes,
    Number(requestedReplicas ?? { classic: 1, quorum: 3, stream: nodes }[type]),
  );
  const size = Number.isFinite(messages)
    ? { messages, disk: messages * storedBytes }
    : { messages: null, disk: null };
  return {
    vhost,
    name,
    type,
    replicas,
    messageSize,
    sizeAssumed,
    ...size,
    bytesPerSecond: (rate ?? 0) * messageSize,
  };
}

export function estimateCapacity(
  views: VhostView[],
  target: Target,
  assumedSize = ASSUMED_MESSAGE_BYTES,
): Capacity {
  const { nodes = 1, diskFreeLimit: freeLimit = 0 } = target;
  const queues = views.flatMap((view) =>
    [...view.queues.values()].map((queue) =>
      estimateQueueCapacity(queue, view.getSettings(queue), nodes, assumedSize),
    ),
  );
  /** Replicas spread over the nodes, but every classic queue may be on the one that declared it. */
  const sumOnBusiestNode = (subset: QueueCapacity[], getValue: (queue: QueueCapacity) => number) =>
    Math.ceil(
      subset.reduce(
        (maximum, queue) => Math.max(maximum, getValue(queue)),
        sumBy(subset, (queue) => getValue(queue) * (queue.type === "classic" ? 1 : queue.replicas / nodes)),
      ),
    );
  const quorum = queues.filter(({ type }) => type === "quorum");
  const messages = sumOnBusiestNode(queues, ({ disk }) => disk ?? 0);
  const writeAheadLog = Math.min(
    WRITE_AHEAD_LOG,
    sumOnBusiestNode(quorum, ({ disk }) => disk ?? 0),
  );
  const indexBytes = sumOnBusiestNode(quorum, (queue) => (queue.messages ?? 0) * MEMORY.perQuorumMessage);
  const bits = 8 * sumBy(queues, ({ bytesPerSecond }) => bytesPerSecond);
  return {
    queues,
    disk: {
      messages,
      writeAheadLog,
      freeLimit,
      needed: messages + writeAheadLog + freeLimit,
      available: target.disk,
    },
    memory: {
      needed: MEMORY.idle + sumOnBusiestNode(queues, () => MEMORY.perQueue) + indexBytes,
      available: target.memoryWatermark,
    },
    descriptors: {
      needed:
        IDLE_DESCRIPTORS +
        sumOnBusiestNode(queues, ({ type }) => ({ classic: 1, quorum: 0, stream: 2 })[type]),
      available: target.nofile,
    },
    network: {
      publish: bits,
      deliver: bits,
      replication: 8 * sumBy(queues, ({ bytesPerSecond, replicas }) => bytesPerSecond * (replicas - 1)),
    },
  };
}
