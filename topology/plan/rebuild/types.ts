import type { Binding, Exchange, Queue, Table } from "../../model/objects.ts";
import type { Consent, QueueContents } from "../../safety/types.ts";

export type Mode = "pause" | "disconnect" | "unused";

/** The mode that stops a vhost's clients and, for Disconnect mode, why Pause mode is unavailable. */
export interface AvailableMode {
  mode: Exclude<Mode, "unused">;
  reason?: string;
}

export interface RebuildRefusal {
  reason: string;
  fix: string;
}

/** A quorum queue's delayed messages, which are neither ready nor unacknowledged. Undefined without statistics. */
export interface DelayedMessageStatistics {
  delayedCount?: number;
  /** When the last delayed message is due, in milliseconds since the epoch. */
  lastDueTime?: number;
}

export type RebuildBacklog = QueueContents & DelayedMessageStatistics;

export interface QueueRebuild {
  from: Queue;
  to: Queue;
  /** The effective settings that `to` will have, by policy key. */
  settings: Table;
  /** The name of a policy that preserves the settings of `from`, and is deleted with it. */
  settingsPolicy?: string;
  /** The message loss that the user accepts. */
  consent?: Consent;
}

export interface RebuildEstimate {
  queue: Queue;
  messages?: number;
  consumers: number;
  mode: Mode;
  expectedPauseMs: number;
  notes: string[];
  refusal?: RebuildRefusal;
}

export interface ExchangeChange {
  from: Exchange;
  to: Exchange;
  add: Binding[];
  remove: Binding[];
}

export type ExchangeEstimate = Pick<RebuildEstimate, "mode" | "notes" | "refusal">;

export interface QueueMove extends QueueRebuild {
  /** The new bindings of `to`. */
  bindings: Binding[];
  /** The bindings of `from` that are transferred to `to`. */
  carry: Binding[];
}
