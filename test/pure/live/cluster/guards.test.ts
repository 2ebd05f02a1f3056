import { describe, expect, test } from "vitest";
import { assertPluginsActive } from "../../../../live/cluster/boot-preflight.ts";
import { assertImageVersion, formatContainerError } from "../../../../live/cluster/container-preflight.ts";
import {
  assertDataNotLost,
  assertDataVersionKnown,
  assertNoReplacement,
  assertPlanCurrent,
  assertSafeUpdate,
  selectFeatureFlagNode,
} from "../../../../live/cluster/guards.ts";
import {
  assertNoStrandedQueues,
  assertPortsUnchanged,
  planJoins,
} from "../../../../live/cluster/membership-guards.ts";

const LABELS = { owner: "owner", instance: "instance", version: "4.3.6", peers: "tcp" };
const buildNode = (suffix = "") => ({
  container: `mq${suffix}`,
  hostname: `rabbit${suffix}`,
  data: `mq${suffix}-data`,
  ports: [{ external: 5672 }, { external: 15672 }],
  labels: LABELS,
});
const buildContainer = (labels = {}, fields = {}) => ({
  state: "running",
  labels: { ...LABELS, ...labels },
  ...fields,
});
/** A serving node whose container the update replaces. */
const buildAssessment = (fields = {}, suffix = "") => ({
  node: buildNode(suffix),
  container: buildContainer(),
  needsContainer: true,
  serving: true,
  data: { hostnames: [`rabbit${suffix}`] },
  version: "4.3.6",
  ...fields,
});

describe("assertSafeUpdate", () => {
  const FOREIGN_DATA = { data: { hostnames: ["legacy"] } };
  const TLS_CONTAINER = { container: buildContainer({ peers: "tls" }) };
  const MISSING = { container: undefined, serving: false };
  const buildNodes = (fields) =>
    fields.map((each, index) => buildAssessment(each, index ? `-${index + 1}` : ""));

  test.each([
    [
      "The container mq exists, and this stack did not create it",
      [{ container: buildContainer({ owner: "other" }) }],
    ],
    ["The volume mq-data is in use by compose", [{ dataUsers: ["compose"] }]],
    ["Set broker.hostname to legacy", [FOREIGN_DATA]],
    ["cannot be downgraded from 4.4.2 to 4.3.6", [{ version: "4.4.2" }]],
    ["Upgrade to the latest 4.2 first", [{ version: "4.1.3" }]],
    ["cannot go one node at a time", [TLS_CONTAINER, {}, {}]],
    ["mq-3 is down", [{}, {}, MISSING]],
    ["mq-2 is down", [{}, { serving: false, container: buildContainer({}, { state: "restarting" }) }, {}]],
  ])("refuses: %s", (message, fields) => {
    expect(() => assertSafeUpdate(buildNodes(fields), false)).toThrow(message);
  });

  test.each([
    ["an upgrade from 4.2", [{ version: "4.2.5" }]],
    ["a transport change on a single node that grows", [TLS_CONTAINER, { ...MISSING, data: undefined }]],
    ["a transport change with every node stopped", Array(3).fill({ ...TLS_CONTAINER, serving: false })],
    ["a missing node that is recreated before the others restart", [MISSING, {}, {}]],
  ])("accepts %s", (_, fields) => {
    expect(() => assertSafeUpdate(buildNodes(fields), false)).not.toThrow();
  });

  test("discard accepts foreign data, but not shared data", () => {
    expect(() => assertSafeUpdate(buildNodes([FOREIGN_DATA]), true)).not.toThrow();
    expect(() => assertSafeUpdate(buildNodes([{ dataUsers: ["compose"] }]), true)).toThrow("in use");
  });
});

test("a serving node is not stopped for a data location that lacks its data", () => {
  const container = buildContainer({}, { hostname: "rabbit", data: "/srv/old" });
  const nodes = [buildAssessment({ container, data: undefined })];
  expect(() => assertSafeUpdate(nodes, false)).toThrow("would orphan the data of rabbit@rabbit");
  expect(() => assertSafeUpdate(nodes, true)).not.toThrow();
});

test("a protected broker's container is created or kept, but not replaced", () => {
  const checkContainer = (container) => () => assertNoReplacement({ nodes: [buildNode()] }, [container]);
  expect(checkContainer(buildContainer({ spec: "earlier" }))).toThrow("container mq, which the `protect`");
  expect(checkContainer(buildContainer())).not.toThrow();
  expect(checkContainer(undefined)).not.toThrow();
});

describe("assertDataNotLost", () => {
  const origin = { hostname: "rabbit", data: "mq-data" };
  const ownData = { hostnames: ["rabbit"] };
  const noData = { hostnames: [] };

  test.each([
    ["The volume mq-data has vanished", origin, undefined, undefined],
    ["the directory /srv/mq has none", { ...origin, data: "/srv/mq" }, undefined, noData],
    ["the volume mq-data on ssh://new has none", { ...origin, dockerHost: "ssh://new" }, undefined, noData],
    ["has none for rabbit@other", { ...origin, hostname: "other" }, undefined, ownData],
    ["rabbit@rabbit in the directory /srv/old", origin, { hostname: "rabbit", data: "/srv/old" }, noData],
  ])("refuses: %s", (message, node, container, data) => {
    expect(() => assertDataNotLost(node, origin, container, data)).toThrow(message);
  });

  test("accepts copied data, and a volume on which the node never booted", () => {
    expect(() => assertDataNotLost({ ...origin, data: "/srv/mq" }, origin, undefined, ownData)).not.toThrow();
    expect(() => assertDataNotLost(origin, origin, undefined, noData)).not.toThrow();
  });
});

test("data with no recorded version requires broker.version", () => {
  expect(() => assertDataVersionKnown(buildNode(), { hostnames: ["rabbit"] })).toThrow("Set broker.version");
  for (const data of [undefined, { hostnames: [] }, { hostnames: ["rabbit"], version: "4.2.5" }])
    expect(() => assertDataVersionKnown(buildNode(), data)).not.toThrow();
});

test("a plan is stale after a container was replaced, or if it assumed another version than the data's", () => {
  const replaced = buildAssessment({ container: buildContainer({ instance: "other" }) });
  const older = buildAssessment({ container: undefined, data: { hostnames: ["rabbit"], version: "4.3.1" } });
  expect(() => assertPlanCurrent({ version: "4.3.6" }, [replaced])).toThrow("Run it again");
  expect(() => assertPlanCurrent({ version: "4.3.6", isVersionAssumed: true }, [older])).toThrow(
    "Run it again",
  );
  expect(() => assertPlanCurrent({ version: "4.3.6" }, [older, buildAssessment()])).not.toThrow();
});

test("feature flags are enabled on the old container before a new series, which is refused without one", () => {
  const upgrading = buildAssessment({ version: "4.2.5", container: buildContainer({ version: "4.2.5" }) });
  expect(selectFeatureFlagNode([buildAssessment(), upgrading])).toBe(upgrading);
  expect(selectFeatureFlagNode([buildAssessment({ version: "4.3.1" })])).toBeUndefined();
  expect(selectFeatureFlagNode([buildAssessment({ version: "4.2.5" })])).toBeUndefined();
  expect(() => selectFeatureFlagNode([{ ...upgrading, container: undefined }])).toThrow(
    "mq must run 4.2.5 once more",
  );
});

describe("membership", () => {
  test("a node that holds a non-exclusive classic queue cannot leave", () => {
    const queue = { vhost: "shop", name: "jobs", type: "classic", node: "rabbit@rabbit-3" };
    const checkRemoval = (fields) => () =>
      assertNoStrandedQueues(["rabbit@rabbit-3"], [{ ...queue, ...fields }]);
    expect(checkRemoval({})).toThrow('would strand classic queues: "jobs" in vhost "shop"');
    for (const fields of [{ type: "quorum" }, { exclusive: true }, { node: "rabbit@rabbit" }])
      expect(checkRemoval(fields)).not.toThrow();
  });

  test("nodes cannot leave in the update that changes ports", () => {
    const checkPorts = (hostPorts) => () =>
      assertPortsUnchanged(buildAssessment({ container: { hostPorts } }));
    expect(checkPorts([5672, 25672])).toThrow("cannot remove nodes and change ports");
    expect(checkPorts([5672, 15672])).not.toThrow();
  });

  test("only a blank node joins, and it joins the nodes that have data", () => {
    const members = ["rabbit@rabbit-2", "rabbit@rabbit-3"];
    const buildViews = (isBlank) => [
      { node: buildNode(), members: ["rabbit@rabbit"], isBlank },
      { node: buildNode("-2"), members, isBlank: false },
      { node: buildNode("-3"), members, isBlank: false },
    ];
    expect(planJoins(buildViews(true))).toEqual([{ node: buildNode(), seed: buildNode("-2") }]);
    expect(() => planJoins(buildViews(false))).toThrow("mq-2 and mq hold data of different clusters");
  });
});

describe("preflight", () => {
  test("an image must hold the broker's version", () => {
    expect(() => assertImageVersion("mq:1", "4.3.6", "4.2.5")).toThrow("Set broker.version to 4.3.6");
    expect(() => assertImageVersion("mq:1", "4.2.5", "4.2.5")).not.toThrow();
  });

  test("every configured plugin must be active", () => {
    expect(() => assertPluginsActive(["rabbitmq_shovel"], "[rabbitmq_shovel_management]")).toThrow(
      "no plugin rabbitmq_shovel.",
    );
    expect(() => assertPluginsActive(["rabbitmq_shovel"], "[rabbitmq_shovel]")).not.toThrow();
  });

  test.each([
    ["Bind for 127.0.0.1:5672 failed: port is already allocated", "Port 5672 is taken"],
    ["error setting rlimit type 7", "does not allow 65536 open files"],
    ["bind: cannot assign requested address", "broker.listen"],
  ])("%s names the setting", (stderr, expected) => {
    expect(formatContainerError({ stderr, message: stderr }, 65536)).toContain(expected);
  });
});
