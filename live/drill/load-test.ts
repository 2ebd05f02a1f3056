import { createHistogram } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import type { LoadTest, LoadTestPhase } from "../../topology/model/reports.ts";
import { UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { formatDuration, formatRate } from "../../util/format.ts";
import { formatCount } from "../../util/text.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { Publisher } from "../amqp/publisher.ts";
import { PERSISTENT } from "../amqp/raw.ts";
import type { Session } from "../client/session.ts";
import { pollForResult } from "./checks.ts";
import { SCRATCH_VHOST, withScratchVhost } from "./scratch-vhost.ts";

const QUEUE = "load";
/** Each body starts with the time at which it was due to be sent. */
export const TIMESTAMP_BYTES = 8;
const STALL_TIMEOUT_MS = 30_000;

/** The queue rejects a backlog over 512 MiB, and expires if this process is killed. */
const QUEUE_ARGUMENTS = {
  "x-max-length-bytes": 2 ** 29,
  "x-overflow": "reject-publish",
  "x-expires": 60_000,
};

async function startConsumers(session: Session, test: LoadTest, onHandled: (dueAt: number) => void) {
  const connection = await session.connect(SCRATCH_VHOST);
  for (let index = 0; index < test.consumers; index++) {
    const channel = await openChannel(connection);
    let pendingWork: Promise<unknown> = Promise.resolve();
    await channel.prefetch(test.prefetch);
    await channel.consume(QUEUE, (message) => {
      if (!message) return;
      const handleMessage = async () => {
        if (test.work > 0) await sleep(test.work, undefined, { ref: false });
        channel.ack(message);
        onHandled(message.content.readDoubleBE());
      };
      // An ack fails only on a closed channel, which the run reports as a stall.
      pendingWork = pendingWork.then(handleMessage).catch(() => {});
    });
  }
}

/** Sends persistent, confirmed messages through a scratch queue, first steadily and then in a burst. */
export function runLoadTest(
  session: Session,
  test: LoadTest,
  context: ExecutionContext,
): Promise<LoadTestPhase[]> {
  return withScratchVhost(session, async () => {
    const publisher = await Publisher.open(await session.connect(SCRATCH_VHOST));
    await publisher.channel.assertQueue(QUEUE, {
      arguments: { ...QUEUE_ARGUMENTS, "x-queue-type": test.type },
    });
    const latencyMicroseconds = createHistogram();
    let lastHandledAt = 0;
    await startConsumers(session, test, (dueAt) => {
      lastHandledAt = performance.now();
      latencyMicroseconds.record(Math.max(1, Math.round(1000 * (lastHandledAt - dueAt))));
    });

    async function measurePhase(
      phase: LoadTestPhase["phase"],
      messages: number,
      intervalMs: number,
    ): Promise<LoadTestPhase> {
      latencyMicroseconds.reset();
      let [confirmed, peakBacklog] = [0, 0];
      const onConfirm = () => {
        peakBacklog = Math.max(peakBacklog, ++confirmed - latencyMicroseconds.count);
      };
      const start = performance.now();
      for (let sent = 0; sent < messages; sent++) {
        context.signal.throwIfAborted();
        const dueAt = start + sent * intervalMs;
        if (dueAt > performance.now()) await sleep(dueAt - performance.now());
        const content = Buffer.alloc(test.size);
        // Steady latency counts from `dueAt`, to avoid coordinated omission when the broker stalls.
        content.writeDoubleBE(intervalMs > 0 ? Math.min(dueAt, performance.now()) : performance.now());
        await publisher.send("", QUEUE, { properties: PERSISTENT, content }, onConfirm);
      }
      await publisher.flush();
      const publishedAt = performance.now();
      for (
        let handledCount = latencyMicroseconds.count;
        handledCount < messages;
        handledCount = latencyMicroseconds.count
      ) {
        const deadline = Date.now() + STALL_TIMEOUT_MS + test.work;
        if (await pollForResult(context, deadline, () => latencyMicroseconds.count > handledCount, Boolean))
          continue;
        throw new UserError(
          `Deliveries stopped with ${formatCount(messages - handledCount, "message")} outstanding.`,
        );
      }
      const getRateUntil = (end: number) =>
        Math.round((1000 * messages) / Math.max(end - start, messages * intervalMs));
      const getPercentileMs = (percent: number) =>
        Math.round(latencyMicroseconds.percentile(percent) / 10) / 100;
      return {
        phase,
        messages,
        publishedPerSecond: getRateUntil(publishedAt),
        consumedPerSecond: getRateUntil(lastHandledAt),
        latencyMs: {
          p50: getPercentileMs(50),
          p95: getPercentileMs(95),
          p99: getPercentileMs(99),
          max: getPercentileMs(100),
        },
        peakBacklog,
        drainMs: Math.round(Math.max(0, lastHandledAt - publishedAt)),
      };
    }

    const phases: LoadTestPhase[] = [];
    const steady = Math.round((test.rate * test.duration) / 1000);
    if (steady > 0) {
      context.log(`Sending ${formatRate(test.rate)} for ${formatDuration(test.duration)}`);
      phases.push(await measurePhase("steady", steady, 1000 / test.rate));
    }
    if (test.burst > 0) {
      context.log(`Sending a burst of ${formatCount(test.burst, "message")}`);
      phases.push(await measurePhase("burst", test.burst, 0));
    }
    return phases;
  });
}
