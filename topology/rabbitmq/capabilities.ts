import { isVersionAtLeast } from "./versions.ts";

/** Higher than any patch release, so that a bare series such as 4.3 means its newest release. */
const NEWEST_PATCH = 999;

function buildCapabilities(statedVersion: string) {
  const version = /^\d+\.\d+$/.test(statedVersion) ? `${statedVersion}.${NEWEST_PATCH}` : statedVersion;
  /** `releases` has the first release with the behaviour in each series, oldest first. Later series have it too. */
  const isSince = (...releases: string[]): boolean => {
    const release = releases.findLast((first) => isVersionAtLeast(version, first.split(".", 2).join(".")));
    return release !== undefined && isVersionAtLeast(version, release);
  };
  return {
    /** Warren can run this version in a container. */
    supported: isSince("3.13"),
    /** The broker loads its modules in parallel at boot. */
    preloadsModules: isSince("4.2.8", "4.3.2"),
    /** `cluster_partition_handling` has an effect. */
    partitionHandling: !isSince("4.3"),
    /** A definitions file without `hashing_algorithm` holds SHA-256 hashes, not MD5. */
    sha256PasswordDefault: isSince("3.6"),

    /** Quorum queues have a default `delivery-limit` of 20, and -1 means no limit. Without this, -1 allows one delivery. */
    defaultDeliveryLimit: isSince("4.0"),
    /** `basic.nack` with requeue counts towards `delivery-limit`, as `basic.reject` always does. */
    nackCountsAsDelivery: !isSince("4.3"),
    /** Quorum queues take `x-delayed-retry-*`. A delayed message is neither ready nor unacknowledged. */
    delayedRetry: isSince("4.3"),
    /** Policies take `delayed-retry-*`. */
    delayedRetryPolicy: isSince("4.3.1"),
    /** Any quorum queue delays a message until its `x-opt-delivery-time` header. */
    scheduledDelivery: isSince("4.4"),
    /** Only quorum queues time consumers out, and they do it on time instead of once a minute. */
    quorumConsumerTimeout: isSince("4.3"),
    /** `x-consumer-timeout` is refused on classic queues and streams, and both consumer timeout arguments are validated. */
    strictConsumerTimeoutArguments: isSince("4.3.2"),
    /** Quorum queues take `consumer-disconnected-timeout`. */
    consumerDisconnectedTimeout: isSince("4.3"),
    /** Classic queues take `queue-leader-locator`, which replaces `queue-master-locator`. */
    classicLeaderLocator: isSince("4.0"),
    /** `queue-master-locator` is permitted by default. */
    queueMasterLocator: !isSince("4.3"),
    /** Classic queues can store messages in format 1. */
    classicStorageV1: !isSince("4.0"),
    /** The values of `x-queue-mode` are validated, and `x-queue-version` may be 1. */
    legacyClassicArguments: !isSince("4.3"),
    /** Quorum queues take `member-placement-tag`, as an argument or by policy. */
    memberPlacementTag: isSince("4.4"),
    /** Streams take `x-stream-initial-offset`. */
    streamInitialOffset: isSince("4.4"),
    /** `x-stream-filter-size-bytes` is refused on classic and quorum queues. */
    streamOnlyFilterSize: isSince("4.2.7", "4.3.1"),
    /** The smallest `stream-max-segment-size-bytes`. */
    minSegmentBytes: isSince("4.3.8", "4.4.1") ? 4096 : 0,
    /** A queue may be neither durable nor exclusive, by default. */
    transientQueues: !isSince("4.3"),
    /** Classic queues can be mirrored by `ha-*` policy keys. */
    classicQueueMirroring: !isSince("4.0"),

    /** The exchange type `x-local-random` is built in. */
    localRandomExchange: isSince("4.0"),
    /** The exchange type `x-modulus-hash` is built in. */
    modulusHashExchange: isSince("4.3"),
    /** The most `#` words in a topic binding's key. */
    maxHashWildcards: isSince("4.3.5") ? 2 : Infinity,
    /** The delayed-message plugin has a build for this version. */
    delayedMessagePlugin: !isSince("4.3"),
    /** Enabling the Prometheus plugin enables federation too. */
    prometheusEnablesFederation: !isSince("4.0"),
    /** Shovels take `src-predeclared` and `dest-predeclared`. */
    predeclaredShovelQueues: isSince("4.0"),

    /** `GET /api/definitions` lists internal exchanges, with the field `internal`. */
    definitionsListInternalExchanges: !isSince("4.2.9", "4.3.3"),
    /** `GET /api/connections?disable_stats=true` lists a new connection at once, instead of up to 5 s late. */
    liveConnectionList: !isSince("4.3"),
    /** The statistics of a channel include `global_prefetch_count`. */
    globalPrefetchStatistics: !isSince("4.0"),
    /** Changing or clearing a user's permissions or topic permissions closes its connections to that vhost. */
    permissionChangeClosesConnections: isSince("4.3.9", "4.4.2"),
    /** A topic permission can be written only while its exchange exists. */
    topicPermissionNeedsExchange: isSince("4.3.2"),
    /** The longest policy or permission pattern that can be written, in bytes. */
    maxPatternBytes: isSince("4.3.8", "4.4.1") ? 4096 : isSince("4.2.8", "4.3.2") ? 1024 : Infinity,
    /** The largest policy definition that can be written, in bytes of Erlang's external term format. */
    maxPolicyDefinitionBytes: isSince("4.4.1") ? 65_536 : Infinity,
  };
}

export type Capabilities = ReturnType<typeof buildCapabilities>;

const capabilitiesByVersion = new Map<string, Capabilities>();

/** Every difference between RabbitMQ versions that Warren acts on. Other code tests these flags, never a version. */
export const getCapabilities = (version: string): Capabilities =>
  capabilitiesByVersion.getOrInsertComputed(version, buildCapabilities);
