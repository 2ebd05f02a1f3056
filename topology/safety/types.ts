import type { Binding, BrokerObject, Exchange, Queue } from "../model/objects.ts";

/** The broker's definitions, whoever declared them. */
export interface ObservedBroker {
  version: string;
  /** Includes the bindings of `exclusiveQueues`. */
  objects: readonly BrokerObject[];
  /** A snapshot omits these, so they are read only for steps that can affect them. */
  exclusiveQueues?: readonly Queue[];
}

/** A consumer that depends on a feature of classic queues. */
export interface ClassicConsumer {
  /** Identifies the consumer in messages. */
  label: string;
  feature: "exclusive" | "global-prefetch";
}

export interface QueueContents {
  /** Ready, unacknowledged and delayed messages and held dead letters. Undefined if the broker reports no count. */
  messages?: number;
  consumers: number;
  /** The total size of the bodies. Undefined if the statistics have no value. */
  bytes?: number;
  /** At-least-once dead letters that no queue has confirmed. Undefined if the statistics have no value. */
  heldDeadLetters?: number;
  /** Two samples showed that the held dead letters are in flight, not accumulating. */
  areDeadLettersInFlight?: boolean;
  /** Messages of a classic queue that are not persistent. Only a `restart` step uses it. */
  transientMessages?: number;
  classicConsumers?: ClassicConsumer[];
}

/** The effect of one step of an operation. A step starts when the previous one has finished. */
export type Step =
  | { action: "write" | "delete"; objects: readonly BrokerObject[] }
  /** Replaces each queue, deletes the policy `settingsPolicy`, and republishes the backlog to the new queue. */
  | { action: "rebuildQueues"; objects: readonly { from: Queue; to: Queue; settingsPolicy?: string }[] }
  /** Republishes each backlog to `to`, then atomically creates `bindings`, transfers `carry` and forwards the name of `from`. */
  | {
      action: "moveQueues";
      objects: readonly {
        from: Queue;
        to: Queue;
        bindings: Binding[];
        carry: Binding[];
        settingsPolicy?: string;
      }[];
    }
  | {
      action: "replaceExchanges";
      objects: readonly { from: Exchange; to: Exchange; add: Binding[]; remove: Binding[] }[];
    }
  /** Closes the connections that use these queues. Only exclusive and auto-delete ones are affected. */
  | { action: "disconnectClients"; objects: readonly Queue[] }
  /** Restarts the node that hosts these queues. */
  | { action: "restartNode"; objects: readonly Queue[] }
  /** Deletes the storage of these queues. */
  | { action: "deleteData"; objects: readonly Queue[] }
  /** Publishes with confirms, so a nack is no loss. `bytes` is the total size. */
  | { action: "publish"; objects: readonly { to: Queue; messages: number; bytes: number }[] };

/** The message loss that the user accepts. */
export interface Consent {
  /** Covers `disconnectClients`, `restartNode` and `deleteData`. */
  all: boolean;
  /** Covers every loss of the messages in, or on their way to, a queue with one of these names. */
  queueNames: ReadonlySet<string>;
  /** The same by id, for queues and vhosts. */
  objectIds?: ReadonlySet<string>;
}

export type ViolationKind =
  | "in-use"
  | "overflow"
  | "expiry"
  | "held-dead-letters"
  | "broken-path"
  | "step-order"
  | "stranded"
  | "link"
  | "consumer"
  | "disconnect"
  | "restart";

/** A reason to refuse the steps. `fix` tells the user how to proceed. */
export interface Violation {
  kind: ViolationKind;
  object: BrokerObject;
  reason: string;
  fix: string;
}

export interface SafetyAnalysis {
  /** The existing queues whose contents decide the result. */
  requiredQueues: Queue[];
  /** `contents` is by queue id. A queue without an entry is empty, or no longer exists. */
  findViolations(contents: ReadonlyMap<string, QueueContents>, consent?: Consent): Violation[];
}
