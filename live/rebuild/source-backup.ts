// If Warren or the broker dies while a queue or an exchange is missing, the messages that Warren held are requeued,
// and expire with no destination. A durable queue keeps a copy of them for that time, and recovery returns it.
//
// Stored format: each message of the backup queue is a batch of one (batches.ts), addressed to a fanout exchange that
// is bound to its source. That binding exists only while the destination may be missing. Recovery discards a message
// whose exchange has no binding, because its original was never at risk, or its queue has been deleted.

import type { Message } from "amqplib";
import type { Policy, Queue } from "../../topology/model/objects.ts";
import {
  buildOverridePolicy,
  buildQueueBinding,
  buildTemporaryExchange,
  REBUILD_PREFIX,
} from "../../topology/plan/rebuild/temporary-objects.ts";
import { buildExactPattern } from "../../topology/rabbitmq/patterns.ts";
import { Refusal, UserError } from "../../util/errors.ts";
import { computeDigest } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import { openChannel } from "../amqp/connection-pair.ts";
import type { OutgoingMessage } from "../amqp/mover.ts";
import { Publisher, PublishRejectedError, WINDOW } from "../amqp/publisher.ts";
import { toRawMessage } from "../amqp/raw.ts";
import { encodePath } from "../client/management.ts";
import { readBindings } from "../state/bindings.ts";
import { packBatch, unpackBatch } from "./batches.ts";
import { deleteObjects, putObjects, type RebuildContext } from "./context.ts";

/** The name of the backup queue and of its policy, and the prefix of its exchanges. */
export const BACKUP_NAME = `${REBUILD_PREFIX}backup`;

const getExchangeName = ({ name }: Queue) => `${BACKUP_NAME}.${computeDigest(name)}`;

const buildBackupQueue = (vhost: string): Queue => ({
  kind: "queue",
  vhost,
  name: BACKUP_NAME,
  type: "classic",
  durable: true,
  autoDelete: false,
  arguments: {},
});

/** Keeps other policies from limiting or expiring the backup. */
function buildBackupPolicy(vhost: string): Policy {
  const policy = buildOverridePolicy(vhost, "policy");
  return {
    ...policy,
    name: BACKUP_NAME,
    pattern: buildExactPattern([BACKUP_NAME]),
    priority: policy.priority + 1,
  };
}

/** The policy is declared first and deleted last, so it shows whether there is anything to recover. */
async function deleteBackup({ api, vhost }: RebuildContext, exchangeNames: string[]): Promise<void> {
  await deleteObjects(
    api,
    exchangeNames.map((name) => buildTemporaryExchange(vhost, name)),
  );
  await deleteObjects(api, [buildBackupQueue(vhost)]);
  await deleteObjects(api, [buildBackupPolicy(vhost)]);
}

/** Declares nothing unless a message is added. */
export class SourceBackup {
  private readonly context: RebuildContext;
  private readonly sources = new Set<Queue>();
  /** Resolves when every added message has been sent. */
  private sending?: Promise<Publisher>;
  private isSealed = false;

  constructor(context: RebuildContext) {
    this.context = context;
  }

  addMessage(source: Queue, message: Message): void {
    if (this.isSealed) return;
    const { connections } = this.context;
    const original = {
      ...toRawMessage(message),
      exchange: getExchangeName(source),
      key: message.fields.routingKey,
    };
    const batch = packBatch([original], "").messages[0] as OutgoingMessage;
    const byteCount = batch.content.length;
    this.sources.add(source);
    connections.addBufferedBytes(byteCount);
    this.sending = (this.sending ?? this.openPublisher())
      .then((publisher) => publisher.send("", BACKUP_NAME, batch).then(() => publisher))
      .finally(() => connections.addBufferedBytes(-byteCount));
    this.sending.catch(() => {});
  }

  /** Runs `replace` once the backup is confirmed, and then deletes the backup. If `replace` throws, recovery restores it. */
  async runProtected(replace: () => Promise<void>): Promise<void> {
    const { api, vhost } = this.context;
    this.isSealed = true;
    if (!this.sending) return replace();
    const publisher = await this.sending;
    await publisher.flush();
    await publisher.channel.close();
    const bindings = [...this.sources].map((source) => buildQueueBinding(getExchangeName(source), source));
    const exchangeNames = bindings.map(({ source }) => source);
    await putObjects(
      api,
      exchangeNames.map((name) => buildTemporaryExchange(vhost, name)),
    );
    await putObjects(api, bindings);
    await replace().catch(async (error) => {
      // A refusal leaves nothing missing, so restoring the backup would only duplicate messages.
      if (error instanceof Refusal) await deleteBackup(this.context, exchangeNames);
      throw error;
    });
    await deleteBackup(this.context, exchangeNames);
  }

  private async openPublisher(): Promise<Publisher> {
    const { api, vhost, connections } = this.context;
    await putObjects(api, [buildBackupPolicy(vhost)]);
    await putObjects(api, [buildBackupQueue(vhost)]);
    return Publisher.open(connections.writing);
  }
}

async function republishMessages(context: RebuildContext): Promise<void> {
  const { api, vhost, connections, execution } = context;
  const boundExchanges = new Set((await readBindings(api, vhost)).map(({ source }) => source));
  const [channel, publisher] = await Promise.all([
    openChannel(connections.reading),
    Publisher.open(connections.writing),
  ]);
  for (let count = 1; ; count++) {
    execution.signal.throwIfAborted();
    const batch = await channel.get(BACKUP_NAME);
    if (!batch) break;
    for (const message of unpackBatch(batch.content, batch.properties.headers))
      if (boundExchanges.has(message.exchange)) await publisher.send(message.exchange, message.key, message);
    if (count % WINDOW.messages === 0) await publisher.flush().then(() => channel.ackAll());
  }
  await publisher.flush();
  await Promise.all([channel.close(), publisher.channel.close()]);
}

/**
 * Returns the backup of an interrupted operation to its sources, where each message waits again. One whose original
 * had not expired is delivered twice. Call this when nothing is missing any more. Idempotent.
 */
export async function recoverDeadLetterSources(context: RebuildContext): Promise<void> {
  const { api, vhost, execution } = context;
  if (!(await api.find(encodePath`policies/${vhost}/${BACKUP_NAME}`))) return;
  if (await api.find(encodePath`queues/${vhost}/${BACKUP_NAME}?disable_stats=true`)) {
    execution.log("Restoring messages that may have expired");
    await republishMessages(context).catch((error) => {
      if (!(error instanceof PublishRejectedError)) throw error;
      throw new UserError(
        `A full queue in ${quoteName(vhost)} refused a message from ${quoteName(BACKUP_NAME)}. Retry when its messages have expired.`,
      );
    });
  }
  const exchanges = await api.get<{ name: string }[]>(
    encodePath`exchanges/${vhost}?disable_stats=true&columns=name`,
  );
  await deleteBackup(
    context,
    exchanges.map(({ name }) => name).filter((name) => name.startsWith(`${BACKUP_NAME}.`)),
  );
}
