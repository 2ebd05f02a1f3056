import type { Json, QueueType } from "../model/objects.ts";
import { type Capabilities, getCapabilities } from "./capabilities.ts";

/** The values that the broker accepts for a key. */
export interface ValueRule {
  text: string;
  test(value: Json): boolean;
  words?: string[];
}

/** What the broker does with one queue setting. As an argument, its name has the prefix `x-`. */
export interface SettingSpec {
  value: ValueRule;
  /** The queue types that accept it as an argument; the others refuse it. Absent if it is not an argument. */
  argument?: QueueType[];
  /** The queue types that accept it in a policy; the others skip the whole policy. Absent if policies refuse it. */
  policy?: QueueType[];
  /** Whether an operator policy may set it. */
  operator?: boolean;
  /** Overrides `value` for the argument. */
  argumentValue?: ValueRule;
  /** The queue types that accept a wrong value for the argument, and ignore it. */
  unchecked?: QueueType[];
  /** The reason why it has no effect on this version. */
  obsolete?: string;
  /** The plugin without which a policy refuses it. */
  plugin?: string;
}

const createIntegerRule = (minimum = Number.NEGATIVE_INFINITY, maximum?: number): ValueRule => ({
  text: `a whole number${minimum < -1 ? "" : maximum ? ` from ${minimum} to ${maximum}` : ` of ${minimum} or more`}`,
  test: (value) =>
    Number.isInteger(value) && Number(value) >= minimum && Number(value) <= (maximum ?? Infinity),
});
const createEnumRule = (...words: string[]): ValueRule => ({
  text: `one of ${words.join(", ")}`,
  test: (value) => words.includes(value as string),
  words,
});
const TEXT: ValueRule = { text: "text", test: (value) => typeof value === "string" };
const NON_EMPTY_TEXT: ValueRule = {
  text: "non-empty text",
  test: (value) => TEXT.test(value) && value !== "",
};
const BOOLEAN: ValueRule = { text: "true or false", test: (value) => typeof value === "boolean" };
const ANY: ValueRule = { text: "anything", test: () => true };
const AGE: ValueRule = {
  text: "a whole number and one of Y, M, D, h, m, s, such as 7D",
  test: (value) => typeof value === "string" && /^0*[1-9]\d*[YMDhms]$/.test(value),
};

export const DEFAULT_SEGMENT_BYTES = 500_000_000;
const TEN_YEARS_MS = 315_360_000_000;
const CLASSIC: QueueType[] = ["classic"];
const QUORUM: QueueType[] = ["quorum"];
const STREAM: QueueType[] = ["stream"];
const QUEUES: QueueType[] = ["classic", "quorum"];
const ALL: QueueType[] = ["classic", "quorum", "stream"];

const createSettingSpec = (
  types: QueueType[],
  value: ValueRule,
  overrides?: Partial<SettingSpec>,
): SettingSpec => ({
  argument: types,
  policy: types,
  value,
  ...overrides,
});

function buildSettingSpecs(capabilities: Capabilities): Record<string, SettingSpec> {
  const operator = true;
  const alwaysOnDiskReason = "queues have kept messages on disk without being told since 3.12";
  const inMemoryLimitSpec = createSettingSpec(QUORUM, createIntegerRule(0), {
    operator,
    obsolete: alwaysOnDiskReason,
  });
  const locators = createEnumRule("client-local", "balanced", "random", "least-leaders");
  const createMirroringSpec = (value: ValueRule, operator = false): SettingSpec => ({
    ...(capabilities.classicQueueMirroring && { policy: CLASSIC }),
    value,
    operator,
    obsolete: !capabilities.classicQueueMirroring
      ? "mirroring was removed in 4.0; quorum queues replicate"
      : "no argument mirrors a queue; quorum queues replicate",
  });
  const createDelayedRetrySpec = (value: ValueRule): SettingSpec =>
    capabilities.delayedRetry
      ? {
          value,
          argument: QUORUM,
          unchecked: QUORUM,
          operator,
          ...(capabilities.delayedRetryPolicy && { policy: ALL }),
        }
      : { value, obsolete: "delayed retry needs 4.3; `retry` works on every version" };
  const createPluginSpec = (plugin: string, value = TEXT): SettingSpec => ({ value, policy: ALL, plugin });
  return {
    "message-ttl": createSettingSpec(QUEUES, createIntegerRule(0), {
      operator,
      argumentValue: createIntegerRule(0, TEN_YEARS_MS),
    }),
    expires: createSettingSpec(QUEUES, createIntegerRule(1), {
      operator,
      argumentValue: createIntegerRule(1, TEN_YEARS_MS),
    }),
    "max-length": createSettingSpec(QUEUES, createIntegerRule(0), { operator }),
    "max-length-bytes": createSettingSpec(ALL, createIntegerRule(0), { operator }),
    overflow: createSettingSpec(QUEUES, createEnumRule("drop-head", "reject-publish", "reject-publish-dlx"), {
      operator,
    }),
    "dead-letter-exchange": createSettingSpec(QUEUES, TEXT),
    "dead-letter-routing-key": createSettingSpec(QUEUES, TEXT),
    "dead-letter-strategy": createSettingSpec(QUORUM, createEnumRule("at-most-once", "at-least-once")),
    "delivery-limit": createSettingSpec(
      QUORUM,
      capabilities.defaultDeliveryLimit ? createIntegerRule() : createIntegerRule(0),
      {
        operator,
        argumentValue: createIntegerRule(),
        unchecked: QUORUM,
      },
    ),
    "max-priority": { argument: CLASSIC, value: createIntegerRule(0, 255) },
    "single-active-consumer": { argument: QUEUES, value: BOOLEAN },
    "consumer-timeout": createSettingSpec(
      ALL,
      createIntegerRule(0),
      capabilities.strictConsumerTimeoutArguments ? { argument: QUORUM } : { unchecked: ALL },
    ),
    "queue-mode": createSettingSpec(CLASSIC, createEnumRule("default", "lazy"), {
      obsolete: alwaysOnDiskReason,
      ...(!capabilities.legacyClassicArguments && { argumentValue: ANY }),
    }),
    "queue-version": {
      argument: CLASSIC,
      policy: ALL,
      operator,
      value: createIntegerRule(1, 2),
      ...(!capabilities.classicStorageV1 && {
        obsolete: "4.0 and later have one storage format for classic queues",
      }),
      ...(!capabilities.legacyClassicArguments && { argumentValue: createIntegerRule(2, 2) }),
    },
    "max-in-memory-length": inMemoryLimitSpec,
    "max-in-memory-bytes": inMemoryLimitSpec,
    "quorum-initial-group-size": { argument: QUORUM, value: createIntegerRule(1) },
    "quorum-target-group-size": { argument: ALL, value: createIntegerRule(1), unchecked: ALL },
    "target-group-size": { policy: QUORUM, value: createIntegerRule(1), operator },
    "initial-cluster-size": createSettingSpec(STREAM, createIntegerRule(0), {
      argumentValue: createIntegerRule(1),
    }),
    "queue-leader-locator": createSettingSpec(
      capabilities.classicLeaderLocator ? ALL : ["quorum", "stream"],
      locators,
    ),
    "queue-master-locator": createSettingSpec(
      CLASSIC,
      createEnumRule("min-masters", "client-local", "random"),
      {
        ...(capabilities.classicLeaderLocator && { operator, unchecked: CLASSIC }),
        ...(!capabilities.queueMasterLocator && {
          argument: [],
          policy: undefined,
          obsolete: "4.3 replaces it with queue-leader-locator",
        }),
      },
    ),
    "max-age": createSettingSpec(STREAM, AGE),
    "stream-max-segment-size-bytes": createSettingSpec(
      STREAM,
      createIntegerRule(capabilities.minSegmentBytes, 3_000_000_000),
    ),
    "stream-filter-size-bytes": createSettingSpec(
      ALL,
      createIntegerRule(16, 255),
      capabilities.streamOnlyFilterSize ? { argument: STREAM } : { unchecked: QUEUES },
    ),
    "stream-initial-offset": capabilities.streamInitialOffset
      ? { value: createIntegerRule(0), argument: STREAM }
      : { value: createIntegerRule(0), obsolete: "it needs 4.4" },
    "member-placement-tag": capabilities.memberPlacementTag
      ? { value: NON_EMPTY_TEXT, argument: QUORUM, policy: ALL, operator }
      : { value: NON_EMPTY_TEXT, obsolete: "it needs 4.4" },
    "alternate-exchange": { policy: ALL, value: TEXT },
    "ha-policy": { ...createMirroringSpec(ANY), policy: undefined },
    "ha-mode": createMirroringSpec(createEnumRule("all", "exactly", "nodes"), operator),
    "ha-params": createMirroringSpec(ANY, operator),
    "ha-sync-mode": createMirroringSpec(createEnumRule("manual", "automatic"), operator),
    "ha-sync-batch-size": createMirroringSpec(createIntegerRule(1)),
    "ha-promote-on-shutdown": createMirroringSpec(createEnumRule("always", "when-synced")),
    "ha-promote-on-failure": createMirroringSpec(createEnumRule("always", "when-synced")),
    "delayed-retry-type": createDelayedRetrySpec(createEnumRule("disabled", "all", "returned", "failed")),
    "delayed-retry-min": createDelayedRetrySpec(createIntegerRule(1)),
    "delayed-retry-max": createDelayedRetrySpec(createIntegerRule(1)),
    "consumer-disconnected-timeout": capabilities.consumerDisconnectedTimeout
      ? createSettingSpec(QUORUM, createIntegerRule(0), {
          policy: ALL,
          unchecked: capabilities.strictConsumerTimeoutArguments ? [] : QUORUM,
        })
      : { value: createIntegerRule(0), obsolete: "it needs 4.3" },
    "federation-upstream": createPluginSpec("rabbitmq_federation"),
    "federation-upstream-set": createPluginSpec("rabbitmq_federation"),
    "shards-per-node": createPluginSpec("rabbitmq_sharding", createIntegerRule(0)),
    "routing-key": createPluginSpec("rabbitmq_sharding"),
  };
}

const specsByVersion = new Map<string, ReadonlyMap<string, SettingSpec>>();

/** Returns how `version` treats each queue setting, by policy key (`max-length`). */
export function getSettingSpecs(version: string): ReadonlyMap<string, SettingSpec> {
  return specsByVersion.getOrInsertComputed(
    version,
    () => new Map(Object.entries(buildSettingSpecs(getCapabilities(version)))),
  );
}

/** False for a key that makes a queue of this type skip the whole policy. */
export function isPolicyKeySupported(key: string, type: QueueType, version: string): boolean {
  return getSettingSpecs(version).get(key)?.policy?.includes(type) ?? true;
}

/** Exchange types that a plugin adds, with that plugin. */
export const PLUGIN_OF_EXCHANGE_TYPE: ReadonlyMap<string, string> = new Map([
  ["x-consistent-hash", "rabbitmq_consistent_hash_exchange"],
  ["x-delayed-message", "rabbitmq_delayed_message_exchange"],
  ["x-jms-topic", "rabbitmq_jms_topic_exchange"],
  ["x-modulus-hash", "rabbitmq_sharding"],
  ["x-random", "rabbitmq_random_exchange"],
  ["x-recent-history", "rabbitmq_recent_history_exchange"],
]);

/** Returns `plugins` plus federation, if the broker enables it as a dependency of one of them. */
export function withPluginDependencies(plugins: string[], version: string): string[] {
  const enablesFederation = (name: string) =>
    name.includes("federation") ||
    (name === "rabbitmq_prometheus" && getCapabilities(version).prometheusEnablesFederation);
  return plugins.some(enablesFederation) ? [...plugins, "rabbitmq_federation"] : plugins;
}
