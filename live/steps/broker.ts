// The Commands around the broker's containers: `before` them, `between` two of a cluster, and `ready` after them.

import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { getNodeConnectionConfig } from "../client/connection-config.ts";
import { runRabbitmqctl } from "../client/docker.ts";
import { withSession } from "../client/session.ts";
import { assessNodes, type NodeAssessment } from "../cluster/assess.ts";
import { waitForCondition, waitForListener, waitForReadiness } from "../cluster/boot.ts";
import { ACTIVE_PLUGINS, assertPluginsActive, runBootPreflight } from "../cluster/boot-preflight.ts";
import { pullImage, runContainerPreflight } from "../cluster/container-preflight.ts";
import {
  type Container,
  inspectContainers,
  isOutdated,
  isServing,
  startContainer,
} from "../cluster/containers.ts";
import { readNodeData, recordVersion } from "../cluster/data.ts";
import { assertPlanCurrent, isSeriesChange, selectFeatureFlagNode } from "../cluster/guards.ts";
import { joinUnclusteredNodes, reconcileMembers } from "../cluster/members.ts";
import { type BrokerPlan, type PlannedNode, TOKEN_PATH } from "../cluster/plan.ts";
import {
  areAllNodesRunning,
  placeReplicas,
  placeStreamCoordinator,
  shrinkCluster,
  waitForQuorumPlusOne,
} from "../cluster/replicas.ts";
import { checkRestart, resumeStoppedNode, stopNode } from "../cluster/restart.ts";
import { RESTART_AFTER_MS } from "../cluster/stop-script.ts";
import { parseBrokerPlan, type StoredBrokerPlan } from "./stored-inputs.ts";

/** Starts the stopped nodes that stay, and those that must run once more: to keep a majority, or to prepare an upgrade. */
async function startStoppedNodes(nodes: NodeAssessment[], { log }: ExecutionContext): Promise<void> {
  const mustRun = nodes.some(({ container }) => container?.state === "running") || nodes.some(isSeriesChange);
  for (const { node, container, needsContainer } of nodes) {
    if (
      !container ||
      !(container.state === "paused" || (container.state === "stopped" && (mustRun || !needsContainer)))
    )
      continue;
    log(`Starting ${node.container}`);
    await startContainer(node, container);
  }
}

/** A node that an unfinished update stopped starts by itself, which must not happen between its check and its stop. */
async function resumeStoppedNodes(
  { nodes }: BrokerPlan,
  containers: (Container | undefined)[],
  context: ExecutionContext,
): Promise<void> {
  const resumeNode = async (node: PlannedNode, index: number) => {
    const container = containers[index];
    if (container?.state !== "running" || container.labels.owner !== node.labels.owner) return;
    if (!(await isServing(node))) await resumeStoppedNode(node, context);
  };
  await Promise.all(nodes.map(resumeNode));
}

const enableAllFeatureFlags = (node: PlannedNode) => runRabbitmqctl(node, ["enable_feature_flag", "all"]);

/** A newer series refuses data whose feature flags were not enabled by the older one. */
async function enableFeatureFlags(nodes: NodeAssessment[], context: ExecutionContext): Promise<void> {
  const upgrading = selectFeatureFlagNode(nodes);
  if (!upgrading) return;
  context.log(`Enabling the feature flags of ${upgrading.version}`);
  await Promise.all(nodes.map(({ node, container }) => container && waitForListener(node, context)));
  await enableAllFeatureFlags(upgrading.node);
}

export async function runBeforeStep(input: StoredBrokerPlan, context: ExecutionContext): Promise<void> {
  const plan = parseBrokerPlan(input);
  const consent = parseDiscardConsent(process.env.WARREN_DISCARD);
  const containers = await inspectContainers(plan.nodes);
  for (const host of new Set(plan.nodes.map(({ dockerHost }) => dockerHost)))
    await pullImage(host, plan.image, context);
  await resumeStoppedNodes(plan, containers, context);
  const nodes = await assessNodes(plan, containers, consent.all);
  assertPlanCurrent(plan, nodes);
  await Promise.all(nodes.map(({ node, serving }) => serving && checkRestart(node, consent, context)));
  const listOwnPorts = (host?: string) =>
    nodes.flatMap(({ node, container }) => (node.dockerHost === host && container?.hostPorts) || []);
  await Promise.all(
    nodes.map(
      (assessment) =>
        assessment.needsContainer &&
        runContainerPreflight(plan, assessment, listOwnPorts(assessment.node.dockerHost)),
    ),
  );
  const unvalidated = nodes.find(
    ({ node, container, serving }) => serving && container?.labels.rehearsed !== node.labels.rehearsed,
  );
  if (unvalidated && plan.bootPreflight) {
    context.log("Trying the new settings on a temporary node");
    await runBootPreflight(unvalidated.node, plan.bootPreflight, plan);
  }
  await startStoppedNodes(nodes, context);
  await enableFeatureFlags(nodes, context);
  await reconcileMembers(plan, nodes, consent.all, context);
  if (nodes.length > 1 || (nodes[0]?.container && nodes[0].needsContainer))
    await runBetweenStep({ ...input, next: 0 }, context);
}

/** Stops node `next` if it is to be replaced, once the cluster keeps its majority. A new node waits until it can join. */
export async function runBetweenStep(
  { next: nodeIndex, ...input }: StoredBrokerPlan & { next: number },
  context: ExecutionContext,
): Promise<void> {
  const plan = parseBrokerPlan(input);
  const node = plan.nodes[nodeIndex] as PlannedNode;
  const containers = await inspectContainers(plan.nodes);
  const container = containers[nodeIndex];
  const members = plan.nodes.filter((_, index) => containers[index]);
  if (container) {
    if (!isOutdated(node, container) || !(await isServing(node))) return;
    if (members.length > 1) {
      await Promise.all(members.map((member) => waitForListener(member, context)));
      await waitForQuorumPlusOne(node);
    }
    await stopNode(node, parseDiscardConsent(process.env.WARREN_DISCARD), context);
    context.log(
      `Restarting ${node.container}. If this update ends before its container is stopped, it starts again by itself in ${RESTART_AFTER_MS / 1000} s.`,
    );
  } else if (!(await readNodeData(node, plan.image))?.hostnames.length) {
    // Only a blank node waits: nodes that have data need each other to boot.
    await Promise.all(plan.nodes.slice(0, nodeIndex).map((earlier) => waitForListener(earlier, context)));
    // A blank node boots with every flag on, and on 4.2 it crashes joining an upgraded cluster that still uses Mnesia.
    if (nodeIndex > 0) await enableAllFeatureFlags(plan.nodes[0] as PlannedNode);
  }
}

async function checkPlugins({ plugins }: BrokerPlan, node: PlannedNode): Promise<void> {
  if (plugins.length > 0) assertPluginsActive(plugins, await runRabbitmqctl(node, ["eval", ACTIVE_PLUGINS]));
}

export async function runReadyStep(input: StoredBrokerPlan, context: ExecutionContext): Promise<void> {
  const plan = parseBrokerPlan(input);
  const { nodes, connectionConfig } = plan;
  if (nodes.length > 1) {
    // A node can be waiting for one that has failed, so all are watched at once.
    await Promise.all(nodes.map((node) => waitForListener(node, context)));
    await joinUnclusteredNodes(nodes, context);
  }
  for (const [index, node] of nodes.entries())
    await waitForReadiness(node, getNodeConnectionConfig(connectionConfig, index), context);
  await Promise.all([
    checkPlugins(plan, nodes[0] as PlannedNode),
    ...nodes.map((node) => recordVersion(node, plan.version)),
  ]);
  await withSession(connectionConfig, async (session) => {
    const { api } = session;
    await shrinkCluster(session, plan, context);
    if (nodes.length > 1) {
      await waitForCondition("the nodes to see each other", context, () => areAllNodesRunning(api));
      await placeStreamCoordinator(api, nodes[0] as PlannedNode, context);
      await placeReplicas(api, plan, [], context);
    }
    await api.put(TOKEN_PATH, { value: { token: plan.token } });
  });
}
