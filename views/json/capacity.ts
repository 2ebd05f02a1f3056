import type { Capacity } from "../../topology/analysis/capacity.ts";

/** The output of `warren capacity --json`. */
export const toCapacityJson = ({ queues, disk, memory, descriptors, network }: Capacity) => ({
  queues: queues.map((queue) => ({
    vhost: queue.vhost,
    name: queue.name,
    type: queue.type,
    replicas: queue.replicas,
    messageSize: queue.messageSize,
    sizeAssumed: queue.sizeAssumed,
    messages: queue.messages,
    disk: queue.disk,
    bytesPerSecond: queue.bytesPerSecond,
  })),
  disk: {
    messages: disk.messages,
    writeAheadLog: disk.writeAheadLog,
    freeLimit: disk.freeLimit,
    needed: disk.needed,
    available: disk.available,
  },
  memory: { needed: memory.needed, available: memory.available },
  descriptors: { needed: descriptors.needed, available: descriptors.available },
  network: { publish: network.publish, deliver: network.deliver, replication: network.replication },
});
