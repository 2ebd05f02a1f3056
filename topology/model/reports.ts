// The results of the operational commands: live/ produces them, and views/ renders them.
import type { Table } from "./objects.ts";

/** In descending order. A broker with only `advice` findings is healthy. */
export const SEVERITIES = ["critical", "unknown", "warning", "advice"] as const;

/** One finding of `warren status`. */
export interface Diagnosis {
  severity: (typeof SEVERITIES)[number];
  rule: string;
  vhost?: string;
  queue?: string;
  node?: string;
  /** The fault, with the measured values. */
  message: string;
  /** The recommended action. */
  next: string;
}

export const isHealthy = (findings: Diagnosis[]) => findings.every(({ severity }) => severity === "advice");

export interface StatusReport {
  findings: Diagnosis[];
  /** Absent if the broker could not be read. */
  totals?: Record<"nodes" | "queues" | "messages" | "consumers" | "connections", number>;
}

/** The queue that dead-lettered a message, or the exchange that could not route it. */
export interface MessageSource {
  kind: "queue" | "exchange";
  name: string;
}

export interface DeadLetterMetadata {
  /** The broker's `rejected`, `expired`, `maxlen` or `delivery_limit`; or `unroutable`, or `unknown`. */
  reason: string;
  source?: MessageSource;
  /** The routing key before dead-lettering replaced it. */
  routingKey: string;
  /** How many times `source` dead-lettered the message for `reason`. */
  count?: number;
  /** The time of dead-lettering, or else the `timestamp` property. */
  time?: Date;
}

/** A message that was read from `queue`. */
export interface QueuedMessage {
  vhost: string;
  queue: string;
  metadata: DeadLetterMetadata;
  /** Decoded, which loses AMQP's field types. */
  properties: { headers?: Table };
  /** The AMQP property flags and list, as received. */
  rawProperties: Buffer;
  content: Buffer;
}

export interface MessageGroup extends Pick<DeadLetterMetadata, "source" | "reason"> {
  messages: number;
  oldest?: Date;
  newest?: Date;
}

export interface QueueSummary {
  vhost: string;
  queue: string;
  readyCount: number;
  /** Delayed messages and undelivered dead letters, which no consumer can read. */
  unavailableCount: number;
  groups: MessageGroup[];
  /** Why the messages were not read. */
  refusal?: string;
}

export interface ReplayResult {
  vhost: string;
  queue: string;
  replayed: number;
  destinations: (MessageSource & { messages: number })[];
  /** Selected messages that remain in `queue`. */
  skipped: { reason: string; messages: number }[];
}

export interface PurgeCandidate {
  vhost: string;
  name: string;
  /** All that a purge deletes: every message that is not unacknowledged. */
  messages: number;
  /** 0 if the broker collects no statistics. */
  bytes: number;
  sheddable: boolean;
}

/** One assertion of a drill. */
export interface DrillCheck {
  check: string;
  passed: boolean;
  /** The observed result. */
  detail: string;
}

export interface LoadTest {
  type: "classic" | "quorum";
  /** The body size in bytes. */
  size: number;
  /** Messages per second in the steady phase. */
  rate: number;
  /** The duration of the steady phase in milliseconds. */
  duration: number;
  /** Messages in the burst, published as fast as the broker confirms them. */
  burst: number;
  consumers: number;
  prefetch: number;
  /** A consumer's processing time per message in milliseconds. */
  work: number;
}

export interface LoadTestPhase {
  phase: "steady" | "burst";
  messages: number;
  publishedPerSecond: number;
  consumedPerSecond: number;
  latencyMs: Record<"p50" | "p95" | "p99" | "max", number>;
  /** The maximum number of messages that were confirmed and not yet acknowledged. */
  peakBacklog: number;
  /** The time from the last confirm to the last acknowledgement. */
  drainMs: number;
}
