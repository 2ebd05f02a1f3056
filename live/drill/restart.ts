import { formatObjectLabel, getObjectId, indexById } from "../../topology/model/identity.ts";
import { isTemporary } from "../../topology/model/objects.ts";
import type { DrillCheck } from "../../topology/model/reports.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import type { Consent } from "../../topology/safety/types.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { formatDuration, formatQueueName } from "../../util/format.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { formatCount } from "../../util/text.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import { runDocker } from "../client/docker.ts";
import type { Session } from "../client/session.ts";
import { waitForListener } from "../cluster/boot.ts";
import { areAllNodesRunning, listStoppedNodes, waitForQuorumPlusOne } from "../cluster/replicas.ts";
import { checkRestart, stopNode } from "../cluster/restart.ts";
import { readLiveCounts } from "../messages/counts.ts";
import { type LiveQueue, listLiveQueues } from "../messages/queues.ts";
import { readSnapshot } from "../state/snapshot.ts";
import {
  type BrokerMetrics,
  readAllQueueTotals,
  readBrokerMetrics,
  readConsumers,
  toQueueId,
} from "../status/metrics.ts";
import { createCheck, pollForResult } from "./checks.ts";
import { assertAllNodesRunning } from "./preconditions.ts";
import { SCRATCH_VHOST, withScratchVhost } from "./scratch-vhost.ts";

const STOP_SECONDS = 120;
/** For queues to recover and count their messages. */
const RECOVERY_TIMEOUT_MS = 20_000;
const PROBES = ["classic", "quorum"].flatMap((type) => [type, `${type}.dead`]);

/** The messages that no restart keeps: transient ones in classic queues, and all in non-durable queues. */
export function countTransientMessages({ queues }: BrokerMetrics) {
  return queues
    .filter(({ type }) => type === "classic")
    .map(({ vhost, name, durable, exclusive, messages = 0, messages_persistent: persistent = 0 }) => ({
      vhost,
      name,
      messages: durable && !exclusive ? messages - persistent : messages,
    }))
    .filter(({ messages }) => messages > 0);
}

const describeTransientMessages = (transientCounts: ReturnType<typeof countTransientMessages>) =>
  transientCounts.map(
    (queue) => `${formatCount(queue.messages, "transient message")} in ${formatQueueName(queue)}`,
  );

/** Leaves a persistent message in each of PROBES, in the `.dead` ones by real dead-lettering. */
async function publishProbes(session: Session, context: ExecutionContext): Promise<void> {
  const channel = await (await session.connect(SCRATCH_VHOST)).createConfirmChannel();
  for (const type of ["classic", "quorum"]) {
    const deadLetter = { deadLetterExchange: "", deadLetterRoutingKey: `${type}.dead` };
    await channel.assertQueue(`${type}.dead`, { arguments: { "x-queue-type": type } });
    await channel.assertQueue(type, { ...deadLetter, arguments: { "x-queue-type": type } });
    channel.sendToQueue(type, Buffer.from(`${type}.dead`), { persistent: true, expiration: 1 });
    await channel.waitForConfirms();
    await pollForResult(
      context,
      Date.now() + RECOVERY_TIMEOUT_MS,
      () => channel.checkQueue(`${type}.dead`),
      (dead) => dead.messageCount > 0,
    );
    channel.sendToQueue(type, Buffer.from(type), { persistent: true });
    await channel.waitForConfirms();
  }
}

async function hasProbeMessage(session: Session, name: string, context: ExecutionContext): Promise<boolean> {
  const fetchProbe = async () => {
    const channel = await openChannel(await session.connect(SCRATCH_VHOST));
    const message = await channel.get(name, { noAck: true });
    return message && message.content.toString() === name;
  };
  return pollForResult(
    context,
    Date.now() + RECOVERY_TIMEOUT_MS,
    () => fetchProbe().catch(() => false),
    Boolean,
  );
}

function findChangedObjects(before: Snapshot, after: Snapshot): string[] {
  const now = indexById(after.objects);
  return before.objects
    .filter(
      (object) =>
        !isTemporary(object) && toCanonicalJson(now.get(getObjectId(object))) !== toCanonicalJson(object),
    )
    .map(formatObjectLabel);
}

/** By queue id. Without statistics the broker lists no consumers, so they are counted by passive declares. */
async function readConsumerCounts(session: Session, queues: LiveQueue[]): Promise<Map<string, number>> {
  const consumers = await readConsumers(session.api);
  if (!consumers) {
    // A restart deletes a queue that is non-durable or auto-delete, and declaring it would then fail.
    const counts = await readLiveCounts(
      session,
      queues.filter(({ durable, autoDelete }) => durable && !autoDelete),
    );
    return new Map(counts.map(({ queue, consumerCount }) => [getObjectId(queue), consumerCount]));
  }
  const byQueue = Map.groupBy(consumers, ({ queue }) => toQueueId(queue));
  return new Map(byQueue.entries().map(([id, { length }]) => [id, length]));
}

/** Restarts each node in turn, and compares objects, message counts and consumers before and after. */
export async function runRestartChecks(
  session: Session,
  { consumerWaitMs, consent }: { consumerWaitMs: number; consent: Consent },
  context: ExecutionContext,
): Promise<DrillCheck[]> {
  const { api, connectionConfig } = session;
  return withScratchVhost(session, async (lock) => {
    assertAllNodesRunning(await areAllNodesRunning(api));
    await Promise.all(connectionConfig.nodes.map((node) => checkRestart(node, consent, context)));
    await publishProbes(session, context);
    const [snapshot, metrics] = await Promise.all([readSnapshot(api), readBrokerMetrics(api)]);
    const queues = listLiveQueues(snapshot);
    const [totals, consumers] = await Promise.all([
      readAllQueueTotals(api),
      readConsumerCounts(session, queues),
    ]);
    const transientCounts = new Map(
      countTransientMessages(metrics).map((queue) => [toQueueId(queue), queue]),
    );
    // A lower count proves a loss only in a queue with no consumer and no TTL.
    const idleQueues = queues.filter(
      (queue) =>
        queue.type !== "stream" && !consumers.get(getObjectId(queue)) && !("message-ttl" in queue.settings),
    );
    const getExpectedCount = (queue: LiveQueue) =>
      (totals.get(getObjectId(queue))?.messages ?? 0) -
      (transientCounts.get(getObjectId(queue))?.messages ?? 0);

    const started = Date.now();
    for (const node of connectionConfig.nodes) {
      context.signal.throwIfAborted();
      await waitForQuorumPlusOne(node);
      await stopNode(node, consent, context);
      context.log(`Restarting ${node.container}`);
      await runDocker(node, ["restart", "-t", String(STOP_SECONDS), node.container]);
      await waitForListener(node, context);
      await pollForResult(
        context,
        Date.now() + RECOVERY_TIMEOUT_MS,
        () => areAllNodesRunning(api).catch(() => false),
        Boolean,
      );
      await lock.reacquire();
    }
    const restartedAt = Date.now();

    const lostProbes: string[] = [];
    for (const name of PROBES) if (!(await hasProbeMessage(session, name, context))) lostProbes.push(name);
    const readLosses = async () => {
      const now = await readAllQueueTotals(api);
      const differences = idleQueues.map((queue) => ({
        queue,
        lost: getExpectedCount(queue) - (now.get(getObjectId(queue))?.messages ?? 0),
      }));
      return differences.filter(({ lost }) => lost > 0);
    };
    const losses = await pollForResult(
      context,
      restartedAt + RECOVERY_TIMEOUT_MS,
      readLosses,
      ({ length }) => length === 0,
    );
    // Without statistics, a classic queue's transient messages cannot be told from its persistent ones.
    const isUnclassified = ({ type }: LiveQueue) =>
      type === "classic" && Boolean(metrics.overview.disable_stats);
    const describeLoss = ({ queue, lost }: (typeof losses)[number]) =>
      `${formatCount(lost, "message")} in ${formatQueueName(queue)}`;
    const transientLosses = [
      ...describeTransientMessages([...transientCounts.values()]),
      ...losses
        .filter(({ queue }) => isUnclassified(queue))
        .map((loss) => `${describeLoss(loss)}, presumed transient`),
    ];
    const checkMessages = (check: string, dead: boolean) => {
      const isInScope = ({ purpose }: LiveQueue) => (purpose === "deadLetter") === dead;
      const faults = [
        ...lostProbes
          .filter((name) => name.endsWith(".dead") === dead)
          .map((name) => `the test message in ${name}`),
        ...losses.filter(({ queue }) => isInScope(queue) && !isUnclassified(queue)).map(describeLoss),
      ];
      const total = idleQueues
        .filter((queue) => isInScope(queue) && !isUnclassified(queue))
        .reduce((sum, queue) => sum + getExpectedCount(queue), 0);
      return createCheck(
        check,
        faults,
        `a test message in a classic and a quorum queue, and ${total.toLocaleString("en")} in idle queues`,
      );
    };

    context.log(`Waiting up to ${formatDuration(consumerWaitMs)} for consumers`);
    const readMissingConsumers = async () => {
      const now = await readConsumerCounts(session, queues);
      return queues.flatMap((queue) => {
        const missingCount = (consumers.get(getObjectId(queue)) ?? 0) - (now.get(getObjectId(queue)) ?? 0);
        return missingCount > 0
          ? [`${formatCount(missingCount, "consumer")} of ${formatQueueName(queue)}`]
          : [];
      });
    };
    const absent = await pollForResult(
      context,
      Date.now() + consumerWaitMs,
      readMissingConsumers,
      ({ length }) => length === 0,
    );
    const attached = queues.reduce((sum, queue) => sum + (consumers.get(getObjectId(queue)) ?? 0), 0);
    const objects = snapshot.objects.filter((object) => !isTemporary(object));
    return [
      createCheck(
        "broker",
        await listStoppedNodes(api),
        `${formatCount(connectionConfig.nodes.length, "node")} back in ${formatDuration(restartedAt - started)}`,
      ),
      createCheck(
        "topology",
        findChangedObjects(snapshot, await readSnapshot(api)),
        `${formatCount(objects.length, "object")} unchanged`,
      ),
      checkMessages("persistent messages", false),
      checkMessages("dead letters", true),
      createCheck(
        "transient messages",
        transientLosses,
        metrics.overview.disable_stats ? "none was lost from an idle queue" : "there were none to lose",
      ),
      createCheck("consumers", absent, `${formatCount(attached, "consumer")} reconnected`),
    ];
  });
}
