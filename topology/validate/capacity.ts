import prettyBytes from "pretty-bytes";
import { estimateCapacity } from "../analysis/capacity.ts";
import type { VhostView } from "../analysis/vhost-view.ts";
import type { Target } from "../model/objects.ts";
import { createFinding, type Findings } from "./context.ts";

export function* checkCapacity(views: VhostView[], target: Target): Findings {
  if ((target.disk ?? target.memoryWatermark ?? target.nofile) === undefined) return;
  const { queues, disk, memory, descriptors } = estimateCapacity(views, target);
  const [largest] = queues.sort((a, b) => (b.disk ?? 0) - (a.disk ?? 0));
  if (!largest) return;
  const path = ["vhosts", largest.vhost, "queues", largest.name];
  const details = "`warren capacity` shows the calculation.";
  if (disk.needed > Number(disk.available)) {
    const message = `full queues, of which this is the largest, need ${prettyBytes(disk.needed)} of a node's ${prettyBytes(Number(disk.available))} disk, so the disk alarm would block every publisher before the caps act`;
    yield createFinding("capacity", path, message, `Lower the caps, or add disk. ${details}`);
  }
  if (memory.needed > Number(memory.available)) {
    const message = `full queues, of which this is the largest, need ${prettyBytes(memory.needed)} of memory, above the watermark of ${prettyBytes(Number(memory.available))} that blocks every publisher`;
    yield createFinding(
      "capacity",
      path,
      message,
      `Lower the caps, or raise the broker's \`memory\`. ${details}`,
    );
  }
  if (descriptors.needed > Number(descriptors.available)) {
    const message = `the queues need ${descriptors.needed} file descriptors before any client connects, and a node has ${descriptors.available}`;
    yield createFinding("capacity", path.slice(0, 2), message, "Raise the broker's `nofile`.");
  }
}
