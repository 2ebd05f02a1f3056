import type { Alerts } from "../../config/alerts.ts";
import type { Path } from "../../config/findings.ts";
import type { QueueConfig } from "../../config/queue.ts";
import type { Retirement, VhostConfig } from "../../config/topology.ts";

export type Json = string | number | boolean | null | Json[] | { [key: string]: Json };
export type Table = Record<string, Json>;
export type QueueType = "classic" | "quorum" | "stream";

export interface Vhost {
  kind: "vhost";
  name: string;
  /** In a topology, a setting that is absent was not written: an adopted vhost keeps its own. */
  description?: string;
  tags?: string[];
  defaultQueueType?: QueueType;
  limits?: Record<string, number>;
  /** Only on vhosts that were read from a broker. A topology cannot set it. */
  protectedFromDeletion?: true;
}

export interface User {
  kind: "user";
  name: string;
  tags: string[];
  limits: Record<string, number>;
  /** `ALGORITHM:BASE64`. Only on users that were read from a broker or its definitions. */
  passwordHash?: string;
}

export interface Permission {
  kind: "permission";
  vhost: string;
  user: string;
  configure: string;
  write: string;
  read: string;
}

export interface TopicPermission {
  kind: "topicPermission";
  vhost: string;
  user: string;
  exchange: string;
  write: string;
  read: string;
}

export interface Exchange {
  kind: "exchange";
  vhost: string;
  name: string;
  type: string;
  durable: boolean;
  autoDelete: boolean;
  internal: boolean;
  arguments: Table;
}

export interface Queue {
  kind: "queue";
  vhost: string;
  name: string;
  type: QueueType;
  durable: boolean;
  autoDelete: boolean;
  /** Without `x-queue-type`, which brokers report inconsistently. */
  arguments: Table;
}

export interface Binding {
  kind: "binding";
  vhost: string;
  source: string;
  destinationType: "queue" | "exchange";
  destination: string;
  key: string;
  arguments: Table;
}

export interface Policy {
  kind: "policy" | "operatorPolicy";
  vhost: string;
  name: string;
  pattern: string;
  applyTo: "all" | "queues" | "exchanges" | "classic_queues" | "quorum_queues" | "streams";
  priority: number;
  definition: Table;
}

/** A federation upstream, a shovel or another runtime parameter. In a topology, `{ secret: NAME }` stands for a URI. */
export interface Parameter {
  kind: "parameter";
  vhost: string;
  component: string;
  name: string;
  value: Json;
}

export type BrokerObject =
  Vhost | User | Permission | TopicPermission | Exchange | Queue | Binding | Policy | Parameter;
export type Kind = BrokerObject["kind"];
export type OfKind<K extends Kind, Object = BrokerObject> = Object extends { kind: infer Own }
  ? K extends Own
    ? Object
    : never
  : never;

/** Why Warren generated an object that the user did not write. `wait` queues hold retries and delays. */
export type Role = "deadLetter" | "unroutable" | "wait" | "plumbing" | "settings";

export interface Origin {
  /** Where the object was written, or the shorthand that generated it. */
  path: Path;
  generated?: Role;
  /** Rules whose warnings the user silenced here, with the reasons. */
  silence?: Record<string, string>;
  /** For a written queue: its fields, with the vhost's defaults filled in. */
  queue?: QueueConfig;
}

export type Declared<Object = BrokerObject> = Object & { origin: Origin };

/** Everything that a topology declares, with all shorthand expanded. */
export interface Model {
  objects: Declared[];
  retiredQueues: { vhost: string; name: string; retirement: Retirement; path: Path }[];
  retiredVhosts: string[];
  expectations: (VhostConfig["expect"][number] & { vhost: string; path: Path })[];
  alerts: Alerts;
}

/** The broker that a topology is meant for. */
export interface Target {
  version: string;
  /** Absent where they are not known, as for an existing broker. */
  nodes?: number;
  plugins?: string[];
  memory?: number;
  memoryWatermark?: number;
  diskFreeLimit?: number;
  /** The size of the disk that holds the data, if the stack states it. */
  disk?: number;
  nofile?: number;
  maxMessageSize?: number;
}

export function filterByKind<K extends Kind, Object extends BrokerObject>(
  objects: readonly Object[],
  kind: K,
) {
  return objects.filter((object) => object.kind === kind) as (Object & OfKind<K>)[];
}

/** A durable exchange with default settings, overridden by `fields`. */
export function createExchange(
  vhost: string,
  name: string,
  type: string,
  fields: Partial<Exchange> = {},
): Exchange {
  const defaults = { durable: true, autoDelete: false, internal: false, arguments: {} };
  return { kind: "exchange", vhost, name, type, ...defaults, ...fields };
}

/** Every vhost has these, and they cannot be declared or deleted. */
export const BUILT_IN_EXCHANGES: ReadonlyMap<string, string> = new Map([
  ["amq.direct", "direct"],
  ["amq.fanout", "fanout"],
  ["amq.headers", "headers"],
  ["amq.match", "headers"],
  ["amq.topic", "topic"],
  ["amq.rabbitmq.trace", "topic"],
]);

export function getBuiltInExchange(vhost: string, name: string): Exchange | undefined {
  const type = BUILT_IN_EXCHANGES.get(name);
  return type === undefined ? undefined : createExchange(vhost, name, type);
}

/** The user that Warren logs in as on a broker that it runs. */
export const ADMINISTRATOR = "admin";

/** Names with this prefix belong to a run in progress: locks, rebuilds, drills and load tests. */
export const TEMPORARY_PREFIX = "warren.tmp.";

export function isTemporary(object: BrokerObject): boolean {
  const { name, vhost, user, source, destination } = object as unknown as Record<string, string | undefined>;
  return [name, vhost, user, source, destination].some((part) => part?.startsWith(TEMPORARY_PREFIX));
}

/** A queue with this prefix that the topology drops is retained until its messages have expired. */
export const WAIT_PREFIX = "warren.wait.";

/**
 * How the management API lists a void argument, which matches any value of a header.
 * Only AMQP can create such a binding: see live/client/presence-bindings.ts.
 */
export const ANY_VALUE = "undefined";
