import { expect, test } from "vitest";
import { type Capabilities, getCapabilities } from "../../../../topology/rabbitmq/capabilities.ts";
import { isVersionAtLeast } from "../../../../topology/rabbitmq/versions.ts";

/** Pairs of adjacent releases, with every capability that differs between them and its value in the later one. */
const BOUNDARIES: [before: string, after: string, changes: Partial<Capabilities>][] = [
  ["3.5.7", "3.6.0", { sha256PasswordDefault: true }],
  ["3.12.14", "3.13.0", { supported: true }],
  [
    "3.13.7",
    "4.0.0",
    {
      defaultDeliveryLimit: true,
      classicLeaderLocator: true,
      classicStorageV1: false,
      globalPrefetchStatistics: false,
      classicQueueMirroring: false,
      localRandomExchange: true,
      prometheusEnablesFederation: false,
      predeclaredShovelQueues: true,
    },
  ],
  ["4.2.6", "4.2.7", { streamOnlyFilterSize: true }],
  ["4.2.7", "4.2.8", { maxPatternBytes: 1024, preloadsModules: true }],
  ["4.2.8", "4.2.9", { definitionsListInternalExchanges: false }],
  [
    "4.2.6",
    "4.3.0",
    {
      partitionHandling: false,
      nackCountsAsDelivery: false,
      delayedRetry: true,
      quorumConsumerTimeout: true,
      consumerDisconnectedTimeout: true,
      queueMasterLocator: false,
      legacyClassicArguments: false,
      transientQueues: false,
      modulusHashExchange: true,
      delayedMessagePlugin: false,
      liveConnectionList: false,
    },
  ],
  ["4.3.0", "4.3.1", { delayedRetryPolicy: true, streamOnlyFilterSize: true }],
  [
    "4.3.1",
    "4.3.2",
    {
      maxPatternBytes: 1024,
      preloadsModules: true,
      strictConsumerTimeoutArguments: true,
      topicPermissionNeedsExchange: true,
    },
  ],
  ["4.3.2", "4.3.3", { definitionsListInternalExchanges: false }],
  ["4.3.4", "4.3.5", { maxHashWildcards: 2 }],
  ["4.3.7", "4.3.8", { maxPatternBytes: 4096, minSegmentBytes: 4096 }],
  ["4.3.8", "4.3.9", { permissionChangeClosesConnections: true }],
  ["4.3.7", "4.4.0", { scheduledDelivery: true, memberPlacementTag: true, streamInitialOffset: true }],
  ["4.4.0", "4.4.1", { maxPatternBytes: 4096, minSegmentBytes: 4096, maxPolicyDefinitionBytes: 65_536 }],
  ["4.4.1", "4.4.2", { permissionChangeClosesConnections: true }],
  ["4.4.2", "5.0.0", {}],
  ["4.3.9", "4.3", {}],
];

test.for(BOUNDARIES)("from %s to %s", ([before, after, expectedChanges]) => {
  const changes = Object.entries(getCapabilities(after)).filter(
    ([name, value]) => getCapabilities(before)[name] !== value,
  );
  expect(Object.fromEntries(changes)).toEqual(expectedChanges);
});

test("every capability has a tested boundary", () => {
  const testedNames = new Set(BOUNDARIES.flatMap(([, , changes]) => Object.keys(changes)));
  expect(testedNames).toEqual(new Set(Object.keys(getCapabilities("4.3"))));
});

test.each([
  ["4.0.0", "4.0", true],
  ["3.13.7", "4.0", false],
  ["4.10.1", "4.3", true],
  ["4.3", "4.3.1", false],
  ["3.8.10+1551.dirty", "3.8.10", true],
])("%s is at least %s: %s", (version, minimum, expected) => {
  expect(isVersionAtLeast(version, minimum)).toBe(expected);
});
