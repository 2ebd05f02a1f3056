// The decisions that refuse an update of a broker's nodes. Each takes observed state and does no I/O.
import { getNodeName, isHostDirectory } from "../../deployment/nodes.ts";
import { checkUpgradePath, getReleaseSeries } from "../../deployment/upgrade.ts";
import { Refusal, UserError } from "../../util/errors.ts";
import type { NodeAssessment } from "./assess.ts";
import type { Container } from "./containers.ts";
import type { DataLocation, NodeData } from "./data.ts";
import type { BrokerPlan } from "./plan.ts";

const START_EMPTY = "To start with an empty node instead, run once with WARREN_DISCARD=all.";
const STOP_ALL = "stop every node with `docker stop`, then run the update again";

const formatLocation = ({ data, dockerHost }: DataLocation) =>
  `${isHostDirectory(data) ? "directory" : "volume"} ${data}${dockerHost ? ` on ${dockerHost}` : ""}`;

export const isSameLocation = (node: DataLocation, other: Partial<DataLocation>) =>
  other.data === node.data && other.hostname === node.hostname;

function assertOwnContainer({ node, container }: NodeAssessment): void {
  if (!container || container.labels.owner === node.labels.owner) return;
  throw new Refusal(
    `The container ${node.container} exists, and this stack did not create it. Choose another broker.name; ` +
      "or, to take its data over, stop and remove that container, and any network of the same name.",
  );
}

function assertDataNotShared({ node, dataUsers = [] }: NodeAssessment): void {
  if (dataUsers.length === 0) return;
  throw new Refusal(
    `The ${formatLocation(node)} is in use by ${dataUsers.join(", ")}, and two brokers would corrupt it. Stop and remove that container first.`,
  );
}

/** RabbitMQ stores data by host name, so beside another host name's data the node would boot empty. */
function assertNoForeignData({ node, data }: NodeAssessment): void {
  const [otherHostname] = data?.hostnames ?? [];
  if (!otherHostname || data?.hostnames.includes(node.hostname)) return;
  throw new Refusal(
    `The ${formatLocation(node)} holds the data of rabbit@${otherHostname}, which ${getNodeName(node)} would orphan. ` +
      `Set broker.hostname to ${otherHostname}. ${START_EMPTY}`,
  );
}

/** The program checks this too, but only after the step that stops the node. */
function assertDataNotOrphaned({ node, container, serving, data }: NodeAssessment): void {
  if (serving && container && !isSameLocation(node, container))
    assertDataNotLost(node, node, container, data);
}

function assertUpgradePath({ node, version }: NodeAssessment): void {
  const reason = version && checkUpgradePath(version, node.labels.version);
  if (reason) throw new Refusal(reason);
}

function assertSafeRollingRestart(nodes: NodeAssessment[]): void {
  const firstIndex = nodes.findIndex(({ serving }) => serving);
  const memberCount = nodes.filter(({ container, data }) => container || data?.hostnames.length).length;
  if (firstIndex < 0 || memberCount < 2) return;
  if (
    nodes.some(({ node, container, serving }) => serving && container?.labels.peers !== node.labels.peers)
  ) {
    throw new Refusal(
      `Nodes with and without TLS cannot connect to each other, so this change cannot go one node at a time. Accept an outage: ${STOP_ALL}.`,
    );
  }
  const down = nodes
    .slice(firstIndex)
    .find(({ container, data }) => (container ? container.state === "restarting" : data?.hostnames.length));
  if (down) {
    throw new Refusal(
      `${down.node.container} is down, so restarting another node would cost queues their majority. ` +
        `Bring it back with the settings that the others have; or accept an outage: ${STOP_ALL}.`,
    );
  }
}

/** Refuses an update that would endanger a container, a node's data or the cluster's majority. */
export function assertSafeUpdate(nodes: NodeAssessment[], discard: boolean): void {
  for (const assessment of nodes) {
    assertOwnContainer(assessment);
    assertDataNotShared(assessment);
    if (!discard) assertNoForeignData(assessment);
    if (!discard) assertDataNotOrphaned(assessment);
    assertUpgradePath(assessment);
  }
  assertSafeRollingRestart(nodes);
}

/** Refuses to boot `node` without its earlier data. `origin` is its location when the stack created it. */
export function assertDataNotLost(
  node: DataLocation,
  origin: DataLocation,
  container: Container | undefined,
  data: NodeData | undefined,
): void {
  const hasMoved =
    container !== undefined || !isSameLocation(node, origin) || origin.dockerHost !== node.dockerHost;
  if (hasMoved && !data?.hostnames.includes(node.hostname)) {
    const previous = container
      ? { ...node, hostname: container.hostname, data: container.data ?? "" }
      : origin;
    throw new Refusal(
      `This would orphan the data of ${getNodeName(previous)} in the ${formatLocation(previous)}: the ${formatLocation(node)} has none for ${getNodeName(node)}. ` +
        `Undo the change, or stop the node and copy its data there. ${START_EMPTY}`,
    );
  }
  if (!data) {
    throw new Refusal(
      `The ${formatLocation(node)} has vanished, with the broker's messages. Restore it from a backup. ${START_EMPTY}`,
    );
  }
}

/** Refuses to guess the version of data that Warren has never booted: a newer one would upgrade it irreversibly. */
export function assertDataVersionKnown(node: DataLocation, data: NodeData | undefined): void {
  if (!data?.hostnames.includes(node.hostname) || data.version) return;
  throw new Refusal(
    `The ${formatLocation(node)} holds the data of ${getNodeName(node)}, with no record of its RabbitMQ version. Set broker.version to the version that last ran on it.`,
  );
}

/** Fails if `plan` was built from other containers than `nodes` has, or assumed another version. */
export function assertPlanCurrent({ isVersionAssumed, version }: BrokerPlan, nodes: NodeAssessment[]): void {
  const isStale = nodes.some(
    ({ node, container, data }) =>
      (container && container.labels.instance !== node.labels.instance) ||
      (isVersionAssumed && data?.hostnames.length && data.version !== version),
  );
  if (isStale)
    throw new UserError("The broker's containers changed after this update was planned. Run it again.");
}

/** Pulumi refuses to replace a protected container too, but only after its node has been stopped. */
export function assertNoReplacement({ nodes }: BrokerPlan, containers: (Container | undefined)[]): void {
  const node = nodes.find(
    ({ labels }, index) => containers[index] && containers[index].labels.spec !== labels.spec,
  );
  if (node)
    throw new Refusal(
      `This change replaces the container ${node.container}, which the \`protect\` option forbids. Remove the option for this update.`,
    );
}

export const isSeriesChange = ({ version, node }: NodeAssessment) =>
  version !== undefined && getReleaseSeries(version) !== getReleaseSeries(node.labels.version);

/** Returns the node on which to enable the feature flags before an upgrade, if any. Refuses if it has no container. */
export function selectFeatureFlagNode(nodes: NodeAssessment[]): NodeAssessment | undefined {
  const upgrading = nodes.find(isSeriesChange);
  if (!upgrading) return undefined;
  const { node, container, version } = upgrading;
  if (!container) {
    throw new Refusal(
      `${node.container} must run ${version} once more, to prepare its data for ${node.labels.version}. Update with broker.version ${version} first.`,
    );
  }
  // After a failed upgrade the container is already the new one, and the flags were enabled before it.
  return container.labels.version === version ? upgrading : undefined;
}
