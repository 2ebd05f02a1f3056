import type { ConsumeMessage } from "amqplib";
import type { Queue } from "../../topology/model/objects.ts";
import { getTemporaryNames } from "../../topology/plan/rebuild/temporary-objects.ts";
import type { QueueRebuild } from "../../topology/plan/rebuild/types.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { probeMessageSizeLimit } from "../amqp/message-size.ts";
import { Mover, type OutgoingMessage, type TransferOptions } from "../amqp/mover.ts";
import { toRawMessage } from "../amqp/raw.ts";
import { MAX_BATCH_BYTES, packBatch, unpackBatch } from "./batches.ts";
import { CapacityLimiter } from "./capacity-limiter.ts";
import type { RebuildContext } from "./context.ts";

const PROGRESS_INTERVAL_MS = 1000;

type CopySource = "stash" | "hold" | "from";
type Transfer = Omit<TransferOptions, "signal">;

export type CopyTarget = QueueRebuild & { limiter?: CapacityLimiter };

/**
 * Returns a function that addresses a delivery to `to`. A message from the default exchange goes through it again.
 * Any other goes through the outlet, a fanout exchange, which keeps its routing key and ignores its CC header.
 */
function createRouter(from: Queue, to: Queue) {
  const { hold, outlet } = getTemporaryNames(from);
  return (message: ConsumeMessage): OutgoingMessage => {
    const { exchange, routingKey } = message.fields;
    const { properties, content } = toRawMessage(message);
    const isDefaultExchange = exchange === "";
    if (isDefaultExchange && message.properties.headers?.CC === undefined)
      return { properties, content, exchange, key: to.name };
    const key = isDefaultExchange && routingKey === hold ? from.name : routingKey;
    return { properties, content, exchange: outlet, key };
  };
}

function buildStashTransfer({ from, to }: QueueRebuild, maxBatchBytes: number): Transfer {
  const { batches } = getTemporaryNames(from);
  const routeMessage = createRouter(from, to);
  function* buildBatches(deliveries: ConsumeMessage[]) {
    const remaining = deliveries.map(routeMessage);
    while (remaining.length > 0) {
      const batch = packBatch(remaining, batches, maxBatchBytes);
      remaining.splice(0, batch.deliveryCount);
      yield batch;
    }
  }
  return { sourceQueue: from.name, buildBatches, lingerMs: 4 };
}

function buildTargetTransfer({ from, to, limiter }: CopyTarget, source: CopySource): Transfer {
  const names = { ...getTemporaryNames(from), from: from.name };
  const routeMessage = createRouter(from, to);
  function* buildBatches(deliveries: ConsumeMessage[]) {
    for (const message of deliveries) {
      const isBatch = message.fields.exchange === names.batches;
      const messages = isBatch
        ? unpackBatch(message.content, message.properties.headers)
        : [routeMessage(message)];
      yield { deliveryCount: 1, messages };
    }
  }
  return {
    sourceQueue: names[source],
    buildBatches,
    reserveCapacity: limiter?.reserveCapacity.bind(limiter),
  };
}

/** Runs one mover for each of several queues. */
export class Copy {
  private readonly context: RebuildContext;
  readonly movers: Mover[];

  /** Starts to copy each old queue to its stash. */
  static async toStash(context: RebuildContext, rebuilds: QueueRebuild[]): Promise<Copy> {
    const maxBatchBytes = await probeMessageSizeLimit(context.connections.writing, MAX_BATCH_BYTES);
    return Copy.startMovers(
      context,
      rebuilds.map((rebuild) => buildStashTransfer(rebuild, maxBatchBytes)),
    );
  }

  /** Starts to copy into each `to` from its stash, its hold, or its `from`. */
  static toTargets(context: RebuildContext, targets: CopyTarget[], source: CopySource): Promise<Copy> {
    return Copy.startMovers(
      context,
      targets.map((target) => buildTargetTransfer(target, source)),
    );
  }

  private static async startMovers(context: RebuildContext, transfers: Transfer[]): Promise<Copy> {
    const { signal } = context.execution;
    const movers = await mapConcurrently(transfers, (transfer) =>
      Mover.start(context.connections, { ...transfer, signal }),
    );
    return new Copy(context, movers);
  }

  private constructor(context: RebuildContext, movers: Mover[]) {
    this.context = context;
    this.movers = movers;
  }

  /** Counts individual messages, whether the source or the destination holds batches. */
  get copiedCount(): number {
    return this.movers.reduce(
      (sum, { moved, publishedCount }) => sum + Math.max(moved.messages, publishedCount),
      0,
    );
  }

  waitUntilNearlyDone(): Promise<void> {
    return this.waitForMovers((mover) => mover.waitUntilNearlyDone());
  }

  waitUntilCaughtUp(): Promise<void> {
    return this.waitForMovers((mover) => mover.waitUntilCaughtUp());
  }

  /** Copies what the sources hold, and stops. */
  finish(): Promise<void> {
    return this.waitForMovers((mover) => mover.waitUntilCaughtUp().then(() => mover.stop()));
  }

  /** Stops after a failure. The broker requeues what was not copied. */
  abort(): Promise<void> {
    return this.waitForMovers((mover) => mover.abort());
  }

  private async waitForMovers(waitForMover: (mover: Mover) => Promise<void>): Promise<void> {
    const logProgress = () =>
      this.context.execution.log(`  ${this.copiedCount.toLocaleString("en")} messages copied`);
    const timer = setInterval(logProgress, PROGRESS_INTERVAL_MS);
    await Promise.all(this.movers.map(waitForMover)).finally(() => clearInterval(timer));
  }
}

export const openCapacityLimiters = (
  context: RebuildContext,
  rebuilds: QueueRebuild[],
): Promise<CopyTarget[]> =>
  mapConcurrently(rebuilds, async (rebuild) => ({
    ...rebuild,
    limiter: await CapacityLimiter.open(context, rebuild.to, rebuild.settings),
  }));

export function disableCapacityWait(targets: CopyTarget[]): void {
  for (const { limiter } of targets) limiter?.disableWait();
}

export const requeueHeldMessages = (targets: CopyTarget[]) =>
  mapConcurrently(targets, async ({ limiter }) => limiter?.close());
