import type { Message } from "amqplib";
import type { DeadLetterMetadata, QueuedMessage } from "../../topology/model/reports.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import type { Consent } from "../../topology/safety/types.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { toRawMessage } from "../amqp/raw.ts";
import type { Session } from "../client/session.ts";
import { withLock } from "../state/lock.ts";
import { readBacklogs } from "../state/queue-contents.ts";
import { readSnapshot } from "../state/snapshot.ts";
import {
  findExchangesWithAlternate,
  type MessageFilter,
  matchesFilter,
  parseDeadLetterMetadata,
} from "./dead-letter-metadata.ts";
import { PublishGuard } from "./publish-guard.ts";
import { type LiveQueue, listLiveQueues } from "./queues.ts";
import { readQueue } from "./reader.ts";
import { assertConsumable, assertSafeToRequeue, selectReadStrategy } from "./safety.ts";

export interface MessageSelection extends MessageFilter {
  /** The maximum number of messages to select. */
  limit?: number;
  spendDelivery?: boolean;
}

export interface SelectedMessage {
  message: Message;
  metadata: DeadLetterMetadata;
  remove(): void;
  /** Throws if it is too late for `remove` to take effect. */
  assertWithinTimeout(): void;
}

export const toQueuedMessage = (
  { vhost, name }: LiveQueue,
  { message, metadata }: SelectedMessage,
): QueuedMessage => ({
  vhost,
  queue: name,
  metadata,
  properties: message.properties,
  rawProperties: toRawMessage(message).properties,
  content: message.content,
});

/** Reads the messages in a broker's queues. Create it with `withMessageBrowser`, which holds the broker's lock. */
export class MessageBrowser {
  readonly queues: LiveQueue[];
  private readonly exchangesWithAlternate: Set<string>;
  readonly session: Session;
  readonly context: ExecutionContext;
  readonly snapshot: Snapshot;

  constructor(session: Session, context: ExecutionContext, snapshot: Snapshot) {
    this.session = session;
    this.context = context;
    this.snapshot = snapshot;
    this.queues = listLiveQueues(snapshot);
    this.exchangesWithAlternate = findExchangesWithAlternate(snapshot, this.queues);
  }

  /** `source` is the queue that the published messages are removed from. */
  createPublishGuard(consent: Consent, source?: LiveQueue): PublishGuard {
    const { snapshot: broker, queues, session } = this;
    return new PublishGuard({
      broker,
      queues,
      consent,
      source,
      readContents: (required) => readBacklogs(session, required),
    });
  }

  /** Passes the selected messages to `onBatch` in delivery order. Returns the number of ready messages in `queue`. */
  selectMessages(
    queue: LiveQueue,
    selection: MessageSelection,
    onBatch: (selected: SelectedMessage[]) => unknown,
  ): Promise<number> {
    assertConsumable(queue);
    if (!selection.spendDelivery) assertSafeToRequeue(queue, this.snapshot.version);
    let remainingCount = selection.limit ?? Infinity;
    const strategy = selectReadStrategy(queue, this.snapshot.version);
    return readQueue(this.session, queue, strategy, async ({ messages, remove, assertWithinTimeout }) => {
      this.context.signal.throwIfAborted();
      const selected = messages
        .map((message) => ({
          message,
          metadata: parseDeadLetterMetadata(message, queue, this.exchangesWithAlternate),
          remove: () => remove(message),
          assertWithinTimeout,
        }))
        .filter(({ message, metadata }) => matchesFilter(message, metadata, selection))
        .slice(0, remainingCount);
      assertWithinTimeout();
      await onBatch(selected);
      remainingCount -= selected.length;
      return remainingCount > 0;
    });
  }
}

export const withMessageBrowser = <Result>(
  session: Session,
  context: ExecutionContext,
  callback: (browser: MessageBrowser) => Promise<Result>,
): Promise<Result> =>
  withLock(
    session,
    async () => callback(new MessageBrowser(session, context, await readSnapshot(session.api))),
    { context },
  );
