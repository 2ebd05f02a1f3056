// The stored form of a journal. Every stored field is named here, so that renaming a field of the model changes nothing.
//
// Format 3 adds `holdType` and `topicPermissions`, and its stash may hold batches of one large message, which a
// reader of format 1 would misread. Format 2 is the manifest of a chunked global parameter.

import type { Exchange, Json, Queue, Table } from "../../topology/model/objects.ts";
import { Refusal } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { fromStoredBinding, type StoredBinding, toStoredBinding } from "../state/stored-binding.ts";
import type { Journal, QueueEntry } from "./journal.ts";

const CURRENT_FORMAT = 3;
const READABLE_FORMATS: unknown[] = [1, CURRENT_FORMAT];

type StoredQueueType = "classic" | "quorum" | "stream";

interface StoredDeclaration<Type> {
  vhost: string;
  name: string;
  type: Type;
  durable: boolean;
  autoDelete: boolean;
  arguments: Table;
}

type StoredQueue = StoredDeclaration<StoredQueueType> & { kind: "queue" };
type StoredExchange = StoredDeclaration<string> & { kind: "exchange"; internal: boolean };

interface StoredTopicPermission {
  user: string;
  exchange: string;
  write: string;
  read: string;
}

interface StoredEntry {
  from: StoredQueue;
  to: StoredQueue;
  settings: Table;
  pin?: string;
  bindings: StoredBinding[];
}

type StoredJournal = {
  vhost: string;
  mode: "pause" | "disconnect" | "unused";
  phase: "preparing" | "parking" | "restoring";
  connectionLimit: number | null;
} & (
  | { kind: "rebuild"; queues: (StoredEntry & { holdType?: StoredQueueType })[] }
  | { kind: "move"; queues: (StoredEntry & { next: StoredBinding[] })[] }
  | {
      kind: "replace";
      exchanges: { from: StoredExchange; to: StoredExchange }[];
      topicPermissions?: StoredTopicPermission[];
      bindings: StoredBinding[];
    }
);

export function toStoredQueue({
  vhost,
  name,
  type,
  durable,
  autoDelete,
  arguments: args,
}: Queue): StoredQueue {
  return { kind: "queue", vhost, name, type, durable, autoDelete, arguments: args };
}

// While the stored fields match the model's, one function converts both ways. The types fail to compile otherwise.
const fromStoredQueue: (stored: StoredQueue) => Queue = toStoredQueue;

export function toStoredExchange({
  vhost,
  name,
  type,
  durable,
  autoDelete,
  internal,
  arguments: args,
}: Exchange): StoredExchange {
  return { kind: "exchange", vhost, name, type, durable, autoDelete, internal, arguments: args };
}

const fromStoredExchange: (stored: StoredExchange) => Exchange = toStoredExchange;

function toStoredEntry({ from, to, settings, settingsPolicy, bindings }: QueueEntry): StoredEntry {
  return {
    from: toStoredQueue(from),
    to: toStoredQueue(to),
    settings,
    pin: settingsPolicy,
    bindings: bindings.map(toStoredBinding),
  };
}

function fromStoredEntry({ from, to, settings, pin, bindings }: StoredEntry): QueueEntry {
  return {
    from: fromStoredQueue(from),
    to: fromStoredQueue(to),
    settings,
    settingsPolicy: pin,
    bindings: bindings.map(fromStoredBinding),
  };
}

function toStoredJournal(journal: Journal): StoredJournal {
  const { vhost, mode, phase, connectionLimit } = journal;
  const header = { vhost, mode, phase, connectionLimit };
  switch (journal.kind) {
    case "rebuild": {
      const queues = journal.queues.map((entry) => ({ ...toStoredEntry(entry), holdType: entry.holdType }));
      return { kind: "rebuild", ...header, queues };
    }
    case "move": {
      const queues = journal.queues.map((entry) => ({
        ...toStoredEntry(entry),
        next: entry.targetBindings.map(toStoredBinding),
      }));
      return { kind: "move", ...header, queues };
    }
    case "replace": {
      const exchanges = journal.exchanges.map(({ from, to }) => ({
        from: toStoredExchange(from),
        to: toStoredExchange(to),
      }));
      const topicPermissions = journal.topicPermissions.map(({ user, exchange, write, read }) => ({
        user,
        exchange,
        write,
        read,
      }));
      return {
        kind: "replace",
        ...header,
        exchanges,
        bindings: journal.bindings.map(toStoredBinding),
        topicPermissions,
      };
    }
  }
}

function fromStoredJournal(stored: StoredJournal): Journal {
  const { vhost, mode, phase, connectionLimit } = stored;
  const header = { vhost, mode, phase, connectionLimit };
  switch (stored.kind) {
    case "rebuild": {
      // In format 1, the hold has the type of the new queue.
      const queues = stored.queues.map((entry) => ({
        ...fromStoredEntry(entry),
        holdType: entry.holdType ?? entry.to.type,
      }));
      return { kind: "rebuild", ...header, queues };
    }
    case "move": {
      const queues = stored.queues.map((entry) => ({
        ...fromStoredEntry(entry),
        targetBindings: entry.next.map(fromStoredBinding),
      }));
      return { kind: "move", ...header, queues };
    }
    case "replace": {
      const exchanges = stored.exchanges.map(({ from, to }) => ({
        from: fromStoredExchange(from),
        to: fromStoredExchange(to),
      }));
      const topicPermissions = (stored.topicPermissions ?? []).map(({ user, exchange, write, read }) => ({
        kind: "topicPermission" as const,
        vhost,
        user,
        exchange,
        write,
        read,
      }));
      return {
        kind: "replace",
        ...header,
        exchanges,
        bindings: stored.bindings.map(fromStoredBinding),
        topicPermissions,
      };
    }
  }
}

/** Returns the value of the global parameter. The journal is text, because the broker does not preserve every JSON value. */
export const serializeJournal = (journal: Journal) => ({
  format: CURRENT_FORMAT,
  journal: JSON.stringify(toStoredJournal(journal)),
});

export function parseJournal(parameterName: string, value: Json): Journal {
  const { format, journal } = (value ?? {}) as Table;
  if (READABLE_FORMATS.includes(format) && typeof journal === "string")
    return fromStoredJournal(JSON.parse(journal));
  throw new Refusal(
    `The global parameter ${quoteName(parameterName)} is a journal in format ${format}, and this Warren reads formats ${READABLE_FORMATS.join(" and ")}. ` +
      "Finish that change with the version of Warren that began it.",
  );
}
