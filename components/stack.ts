import { existsSync } from "node:fs";
import * as pulumi from "@pulumi/pulumi";
import type { BrokerInput } from "../config/broker.ts";
import { type Finding, InvalidConfig } from "../config/findings.ts";
import { loadTopology, locateInStackFile } from "../config/load.ts";
import type { MonitoringInput } from "../config/monitoring.ts";
import { extractWarrenKeys, parseStackConfig, type StackConfig, stackSchema } from "../config/stack.ts";
import type { TopologyConfig } from "../config/topology.ts";
import type { WorkersInput } from "../config/workers.ts";
import { PORTS } from "../deployment/nodes.ts";
import { getStackTarget } from "../deployment/target.ts";
import { validateStack } from "../deployment/validate-stack.ts";
import { getRequiredPlugins } from "../topology/expand/links.ts";
import { withRunErrors } from "./errors.ts";
import { checkTopology, checkTopologyForAnyVersion, reportFindings } from "./topology/check.ts";

const ADMIN_BY_HASH: Finding = {
  severity: "error",
  rule: "admin-password",
  path: ["passwordHashes"],
  message: "Warren logs in as admin, so it would replace that user's password and lock its clients out",
  fix: "Run `pulumi config set --secret --path warren:passwords.admin` with the password that they use, or a new one.",
};

/** Collects a step's findings instead of stopping at them, so that all errors are reported together. */
function collectFindings<Result>(findings: Finding[], action: () => Result): Result | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof InvalidConfig)) throw error;
    findings.push(...error.findings);
    return undefined;
  }
}

/** The broker as configured, with what the stack's links and monitoring need of it. */
function withRequirements(
  broker: BrokerInput = {},
  { monitoring }: StackConfig,
  topology: TopologyConfig,
): BrokerInput {
  const isScrapedAcrossHosts = monitoring && !monitoring.targets && (broker.hosts?.length ?? 0) > 1;
  return {
    ...broker,
    plugins: [...(broker.plugins ?? []), ...getRequiredPlugins(topology)],
    ports: { ...(isScrapedAcrossHosts && { peerMetrics: PORTS.prometheusTls }), ...broker.ports },
  };
}

/** The stack's config and topology, checked before any resource exists, so that an error changes nothing. */
export function readStack() {
  return withRunErrors(() => {
    const rawConfig = extractWarrenKeys(pulumi.runtime.allConfig(), pulumi.getProject());
    const findings: Finding[] = [];
    const config = collectFindings(findings, () => parseStackConfig(rawConfig));
    const topologyFiles = stackSchema.shape.topology.safeParse(rawConfig.topology).data ?? [];
    const files = collectFindings(findings, () => loadTopology(topologyFiles));
    if (config) findings.push(...validateStack(config, files));
    if (config && !config.existingBroker && config.passwordHashes.admin && !config.passwords.admin)
      findings.push(ADMIN_BY_HASH);
    const stackFile = `Pulumi.${pulumi.getStack()}.yaml`;
    const stackFindings = findings.filter(({ file }) => !file);
    const located = [
      ...(existsSync(stackFile) ? locateInStackFile(stackFile, stackFindings) : stackFindings),
      ...findings.filter(({ file }) => file),
    ];
    if (!config || !files) throw new InvalidConfig([...located, ...(files?.findings ?? [])]);
    // An existing broker has no resource to protect, and Topology checks against the version that it runs.
    if (config.existingBroker) reportFindings(located);
    else if (config.broker?.version) checkTopology(files, getStackTarget(config), located);
    else checkTopologyForAnyVersion(files, getStackTarget(config), located);

    // Components take what was configured, and read its units themselves.
    const broker = withRequirements(rawConfig.broker as BrokerInput | undefined, config, files.config);
    const workers = rawConfig.workers as WorkersInput | undefined;
    const monitoring =
      config.monitoring && ((rawConfig.monitoring === true ? {} : rawConfig.monitoring) as MonitoringInput);
    return { ...config, files, broker, workers, monitoring };
  });
}
