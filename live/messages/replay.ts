import { getVhostName } from "../../topology/model/identity.ts";
import type { Table } from "../../topology/model/objects.ts";
import type { MessageSource, ReplayResult } from "../../topology/model/reports.ts";
import type { Consent } from "../../topology/safety/types.ts";
import { VhostState } from "../../topology/safety/vhost-state.ts";
import { UserError } from "../../util/errors.ts";
import { createRateLimiter } from "../../util/rate-limiter.ts";
import { formatCount, quoteName } from "../../util/text.ts";
import { toRawMessage } from "../amqp/raw.ts";
import type { MessageBrowser, MessageSelection, SelectedMessage } from "./browser.ts";
import { type Destinations, withDestinations } from "./destinations.ts";
import { findQueue, type LiveQueue } from "./queues.ts";

export interface ReplayOptions extends MessageSelection {
  /** Messages per second; 0 for no limit. */
  rate: number;
  /** A queue to use instead of each message's source. */
  to?: string;
  dryRun?: boolean;
  consent: Consent;
}

const PROGRESS_INTERVAL_MS = 5000;

function incrementCount<Entry extends object>(
  counts: Map<string, Entry & { messages: number }>,
  entry: Entry,
): void {
  const key = JSON.stringify(entry);
  counts.set(key, { ...entry, messages: (counts.get(key)?.messages ?? 0) + 1 });
}

interface ReplayScope {
  queue: LiveQueue;
  /** The queues of the same vhost. */
  queuesByName: Map<string, LiveQueue>;
  currentUser: { name: string; tags: string[] };
}

/** Why a message with the `user_id` property `userId` cannot be replayed to `destination`, if it cannot. */
export function findSkipReason(
  { queue, queuesByName, currentUser }: ReplayScope,
  destination: MessageSource,
  userId = currentUser.name,
): string | undefined {
  if (userId !== currentUser.name && !currentUser.tags.includes("impersonator"))
    return `keeping another user's user_id needs the impersonator tag on ${quoteName(currentUser.name)}`;
  if (destination.kind === "exchange") return undefined;
  const target = queuesByName.get(destination.name);
  if (!target) return `${quoteName(destination.name)} no longer exists; name another queue with --to`;
  return target === queue ? "they are already in that queue" : undefined;
}

/** Publishes each selected message to its source, and acknowledges it only after the broker confirms the copy. */
export async function replayMessages(
  browser: MessageBrowser,
  queue: LiveQueue,
  options: ReplayOptions,
): Promise<ReplayResult> {
  const { vhost } = queue;
  const { session, context } = browser;
  const queuesByName = new Map(
    browser.queues.filter((other) => other.vhost === vhost).map((other) => [other.name, other]),
  );
  const targetOverride = options.to === undefined ? undefined : findQueue(browser.queues, options.to, vhost);
  const currentUser = await session.api.get<{ name: string; tags: string[] }>("whoami");
  const destinations = new Map<string, ReplayResult["destinations"][number]>();
  const skipped = new Map<string, ReplayResult["skipped"][number]>();
  const waitForRateLimit = createRateLimiter(options.rate);
  let replayed = 0;
  let reportedAt = Date.now();

  const scope = { queue, queuesByName, currentUser };
  const { version, objects } = browser.snapshot;
  const guard = browser.createPublishGuard(options.consent, queue);
  const { router } = new VhostState(
    { vhost, version },
    { written: objects.filter((object) => getVhostName(object) === vhost) },
  );

  function findRisk({ kind, name }: MessageSource, { message, metadata }: SelectedMessage) {
    const headers = (message.properties.headers ?? {}) as Table;
    const receivers =
      kind === "queue"
        ? [{ name }]
        : router.routeMessage({ exchange: name, key: metadata.routingKey, headers }).arrivals;
    // A message that is still unroutable returns to `queue`.
    const queues = receivers.flatMap(({ name }) => (name !== queue.name && queuesByName.get(name)) || []);
    return guard.admitMessage(queues, message.content.length, kind === "queue");
  }

  async function replayMessage(selected: SelectedMessage, to?: Destinations): Promise<void> {
    const { message, metadata, remove } = selected;
    const destination = targetOverride
      ? ({ kind: "queue", name: targetOverride.name } as const)
      : metadata.source;
    if (!destination)
      return incrementCount(skipped, { reason: "nothing says where they came from; name a queue with --to" });
    const reason =
      findSkipReason(scope, destination, message.properties.userId) ??
      (await findRisk(destination, selected));
    if (reason) return incrementCount(skipped, { reason });
    const onConfirm = () => {
      if (to) remove();
      incrementCount(destinations, destination);
      replayed++;
    };
    if (!to) return onConfirm();
    context.signal.throwIfAborted();
    selected.assertWithinTimeout();
    const target = destination.kind === "queue" && queuesByName.get(destination.name);
    if (!target)
      await to.publisher.send(destination.name, metadata.routingKey, toRawMessage(message), onConfirm);
    else if (!(await to.send(target, metadata.routingKey, toRawMessage(message), onConfirm))) {
      return incrementCount(skipped, { reason: `${quoteName(target.name)} is full` });
    }
    await waitForRateLimit();
    if (Date.now() - reportedAt < PROGRESS_INTERVAL_MS) return;
    reportedAt = Date.now();
    context.log(`Replayed ${formatCount(replayed, "message")} so far`);
  }

  const replayAll = (to?: Destinations) =>
    browser.selectMessages(queue, options, async (batch) => {
      try {
        for (const selected of batch) await replayMessage(selected, to);
      } finally {
        // Waits for outstanding confirms, so that an interruption duplicates no message.
        await to?.publisher.flush();
      }
    });

  await (options.dryRun ? replayAll() : withDestinations(browser, vhost, replayAll)).catch((error) => {
    if (error instanceof UserError && replayed > 0)
      error.message += ` Replayed ${formatCount(replayed, "message")} first.`;
    throw error;
  });
  return {
    vhost,
    queue: queue.name,
    replayed,
    destinations: [...destinations.values()],
    skipped: [...skipped.values()],
  };
}
