import { getDockerName } from "../../deployment/broker.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { DockerError, runDocker } from "../client/docker.ts";
import { inspectContainers } from "../cluster/containers.ts";
import type { PlannedNode } from "../cluster/plan.ts";
import { findNonSandboxFile } from "./sandbox.ts";
import { parseBrokerPlan, type StoredBrokerPlan } from "./stored-inputs.ts";

/**
 * Removes a sandbox's first node, with its volume and network. The Docker provider would wait for a graceful stop
 * that saves nothing, and then sleep for two seconds.
 */
export async function discardSandbox(input: StoredBrokerPlan, { log }: ExecutionContext): Promise<void> {
  const { nodes, disposableNetwork } = parseBrokerPlan(input);
  if (disposableNetwork === undefined) return;
  const node = nodes[0] as PlannedNode;
  const [container] = await inspectContainers([node]);
  // Another stack has taken the names since this one's container was removed.
  if (container && container.labels.owner !== node.labels.owner) return;
  // State from release 0.1.0 has no guard step, and by now Pulumi has dropped the container, so it is too late to refuse.
  const nonSandboxFile = parseDiscardConsent(process.env.WARREN_DISCARD).all
    ? undefined
    : findNonSandboxFile(
        (project, stack) => getDockerName({}, project, stack, "broker") === disposableNetwork,
      );
  if (nonSandboxFile)
    log(`Keeping the volume ${node.data}, because ${nonSandboxFile} does not set \`sandbox: true\`.`);
  if (container && nonSandboxFile) await runDocker(node, ["stop", node.container]);
  if (container) await runDocker(node, ["rm", "--force", "--volumes", node.container]);
  await Promise.all([
    nonSandboxFile ?? runDocker(node, ["volume", "rm", "--force", node.data]),
    runDocker(node, ["network", "rm", disposableNetwork]).catch((error) => {
      if (!(error instanceof DockerError && /not found|no such network/i.test(error.stderr))) throw error;
    }),
  ]);
}
