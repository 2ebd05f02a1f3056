import { classifyQueues, type Purpose } from "../../topology/analysis/queue-purposes.ts";
import { getObjectId } from "../../topology/model/identity.ts";
import { filterByKind, isTemporary, type Queue, type Table } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { PolicyIndex } from "../../topology/rabbitmq/effective-settings.ts";
import { UserError } from "../../util/errors.ts";
import { formatQueueName } from "../../util/format.ts";
import { quoteName } from "../../util/text.ts";

export interface LiveQueue extends Queue {
  purpose: Purpose;
  /** The effective settings, by policy key. */
  settings: Table;
}

export function listLiveQueues({ objects, version }: Snapshot): LiveQueue[] {
  const permanent = objects.filter((object) => !isTemporary(object));
  const policies = new PolicyIndex(permanent, version);
  const purposes = classifyQueues(permanent, version);
  return filterByKind(permanent, "queue").map((queue) => ({
    ...queue,
    purpose: purposes.get(getObjectId(queue)) ?? "work",
    settings: policies.getSettings(queue),
  }));
}

/** `vhost` is required only if several vhosts have a queue called `name`. */
export function findQueue(queues: LiveQueue[], name: string, vhost?: string): LiveQueue {
  const [found, ...others] = queues.filter(
    (queue) => queue.name === name && queue.vhost === (vhost ?? queue.vhost),
  );
  if (!found)
    throw new UserError(`There is no queue ${vhost ? formatQueueName({ vhost, name }) : quoteName(name)}.`);
  if (others.length === 0) return found;
  const vhosts = [found, ...others].map((queue) => quoteName(queue.vhost)).join(", ");
  throw new UserError(`There is a queue ${quoteName(name)} in each of ${vhosts}. Choose one with --vhost.`);
}
