import { getExchangeId, getObjectId, getQueueId, getSourceId } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  filterByKind,
  type Origin,
  type Queue,
  type Table,
  WAIT_PREFIX,
} from "../model/objects.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";

/** A queue's role. Only a `work` queue is expected to have consumers. */
export type Purpose = "work" | "deadLetter" | "unroutable" | "wait" | "stream";

type Subject = BrokerObject & { origin?: Origin };

/** A work queue may have a TTL and a dead-letter exchange too, so without a topology the name decides. */
const WAIT_QUEUE_NAME = /delay|wait|retry/i;

/** Retries and delays use alternate exchanges as a fallback route, so those messages are not unroutable. */
const INTERNAL_ROUTER_NAME = /^warren\.(retry|delay)\./;
/** The exchanges that receive a message after its last retry, or one with an undeclared delay. */
const PARKING_EXCHANGE_NAME = /^warren\.(retry\..*\.park|delay\..*\.other)$/;

function isWaitQueue({ name, origin }: Queue & Subject, settings: Table): boolean {
  if (name.startsWith(WAIT_PREFIX) || origin?.generated === "wait") return true;
  if (origin?.queue?.delay !== undefined) return true;
  const deadLettersOnExpiry = settings["message-ttl"] !== undefined && "dead-letter-exchange" in settings;
  return deadLettersOnExpiry && WAIT_QUEUE_NAME.test(name);
}

/** Each queue's purpose, by id. The objects are a topology's, or a broker's. */
export function classifyQueues(objects: readonly Subject[], version: string): Map<string, Purpose> {
  const policies = new PolicyIndex(objects, version);
  const queues = filterByKind(objects, "queue").map((queue) => ({
    queue,
    settings: policies.getSettings(queue),
  }));
  const bindings = filterByKind(objects, "binding").filter(
    ({ destinationType }) => destinationType === "queue",
  );
  const bindingsTo = Map.groupBy(bindings, ({ vhost, destination }) => getQueueId(vhost, destination));
  const waits = new Set(
    queues.filter(({ queue, settings }) => isWaitQueue(queue, settings)).map(({ queue }) => queue),
  );

  const deadLetterExchanges = new Set<string>();
  const deadLetterKeys = new Set<string>();
  const namedByKey = new Set<string>();
  for (const { queue, settings } of queues) {
    const { "dead-letter-exchange": exchange, "dead-letter-routing-key": key } = settings;
    if (typeof exchange !== "string" || waits.has(queue)) continue;
    const id = getExchangeId(queue.vhost, exchange);
    // An exchange that is also bound to this queue routes live messages, and only the key identifies dead letters.
    const shared = bindingsTo.get(getObjectId(queue))?.some((binding) => getSourceId(binding) === id);
    if (exchange === "") namedByKey.add(getQueueId(queue.vhost, String(key)));
    else if (shared) deadLetterKeys.add(`${id} ${key}`);
    else deadLetterExchanges.add(id);
  }

  const alternates = new Set<string>();
  for (const exchange of filterByKind(objects, "exchange")) {
    const alternate = policies.getAlternateExchange(exchange);
    if (alternate === undefined || INTERNAL_ROUTER_NAME.test(exchange.name)) continue;
    alternates.add(getExchangeId(exchange.vhost, alternate));
  }

  const carriesDeadLetters = (binding: Binding) =>
    deadLetterExchanges.has(getSourceId(binding)) ||
    deadLetterKeys.has(`${getSourceId(binding)} ${binding.key}`);

  function classifyQueue(queue: Queue & Subject): Purpose {
    if (queue.type === "stream") return "stream";
    if (waits.has(queue)) return "wait";
    const inboundBindings = bindingsTo.get(getObjectId(queue)) ?? [];
    if (inboundBindings.length === 0) return namedByKey.has(getObjectId(queue)) ? "deadLetter" : "work";
    if (inboundBindings.some(({ source }) => PARKING_EXCHANGE_NAME.test(source))) return "deadLetter";
    if (inboundBindings.every((binding) => alternates.has(getSourceId(binding)))) return "unroutable";
    return inboundBindings.every(carriesDeadLetters) ? "deadLetter" : "work";
  }
  return new Map(queues.map(({ queue }) => [getObjectId(queue), classifyQueue(queue)]));
}
