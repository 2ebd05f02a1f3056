// Decides whether a node may restart. No I/O.
import { formatObjectLabel, getObjectId } from "../../topology/model/identity.ts";
import type { Queue, Table } from "../../topology/model/objects.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { analyzeSafety } from "../../topology/safety/index.ts";
import type { Consent, Violation } from "../../topology/safety/types.ts";
import { Refusal } from "../../util/errors.ts";
import { formatQueueName } from "../../util/format.ts";
import { formatTruncatedList } from "../../util/text.ts";
import type { BrokerContainer } from "../client/connection-config.ts";

export interface ClassicQueueContents {
  vhost: string;
  name: string;
  durable: boolean;
  autoDelete: boolean;
  exclusive: boolean;
  /** The effective length limits, by argument name. */
  limits: Table;
  messages: number;
  transientMessages: number;
  bytes: number;
  consumers: number;
}

export interface NodeContents {
  alarms: ("memory" | "disk")[];
  /** The classic queues that depend on the node, if they hold messages or are not durable. */
  queues: ClassicQueueContents[];
}

export function assertNoResourceAlarm(node: BrokerContainer, { alarms }: NodeContents): void {
  if (alarms.length === 0) return;
  const command = alarms.includes("memory")
    ? "set_vm_memory_high_watermark absolute SIZE"
    : "set_disk_free_limit SIZE";
  throw new Refusal(
    `This change restarts the broker, which has a ${alarms.join(" and ")} alarm: blocked publishers' messages would be lost, and it might not boot again. ` +
      `Drain the backlog, or move the limit with \`docker exec ${node.container} rabbitmqctl ${command}\`, then try again.`,
  );
}

const toQueue = ({ vhost, name, durable, autoDelete, limits }: ClassicQueueContents): Queue => ({
  kind: "queue",
  vhost,
  name,
  type: "classic",
  durable,
  autoDelete,
  arguments: limits,
});

export function findRestartViolations({ queues }: NodeContents, consent: Consent): Violation[] {
  const broker = {
    // The version decides which policies apply, and the node has already resolved them.
    version: DEFAULT_VERSION,
    objects: queues.filter(({ exclusive }) => !exclusive).map(toQueue),
    exclusiveQueues: queues.filter(({ exclusive }) => exclusive).map(toQueue),
  };
  const objects = [...broker.objects, ...broker.exclusiveQueues];
  const contents = new Map(queues.map((queue) => [getObjectId(toQueue(queue)), queue]));
  return analyzeSafety(broker, [{ action: "restartNode", objects }]).findViolations(contents, consent);
}

/** Whether the queue of `violation` has consumers. */
export const canDrain = ({ queues }: NodeContents, { object }: Violation): boolean =>
  queues.some((queue) => queue.consumers > 0 && getObjectId(toQueue(queue)) === getObjectId(object));

/** Returns a preview's warnings. Throws a Refusal for an alarm, or for a queue at risk that nothing drains. */
export function describeRestart(node: BrokerContainer, contents: NodeContents, consent: Consent): string[] {
  assertNoResourceAlarm(node, contents);
  const violations = findRestartViolations(contents, consent);
  if (!violations.every((violation) => canDrain(contents, violation))) assertNoPlanErrors(violations);
  const warnings = violations.map(
    ({ object, reason }) =>
      `The restart will be refused unless consumers drain ${formatObjectLabel(object)}: ${reason}.`,
  );
  // The client of an exclusive or auto-delete queue expects to declare it again.
  const names = contents.queues
    .filter(({ durable, exclusive, autoDelete }) => !durable && !exclusive && !autoDelete)
    .map(formatQueueName);
  if (names.length === 0) return warnings;
  return [
    ...warnings,
    `Restarting ${node.container} deletes these non-durable queues and their bindings: ${formatTruncatedList(names)}. Warren declares the topology's again; applications must declare their own.`,
  ];
}
