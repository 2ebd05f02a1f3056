import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import { parseInput } from "../config/issues.ts";
import { type MonitoringConfig, type MonitoringInput, monitoringSchema } from "../config/monitoring.ts";
import { getOwnerName } from "../config/stack.ts";
import { buildMonitoringFiles, type MonitoringTarget } from "../deployment/monitoring/files.ts";
import { validateMonitoring } from "../deployment/monitoring/validate.ts";
import { expandTopology } from "../topology/expand/index.ts";
import { DEFAULT_VERSION } from "../topology/rabbitmq/versions.ts";
import { assertNoErrors } from "../topology/validate/index.ts";
import type { Broker } from "./broker.ts";
import { withRunErrors } from "./errors.ts";
import { createMonitoringServices, MONITORING_PORTS, type Tool } from "./monitoring-services.ts";
import type { Topology } from "./topology/index.ts";

type MonitoringFiles = ReturnType<typeof buildMonitoringFiles>;

export interface MonitoringArgs extends MonitoringInput {
  /** The rules come from its thresholds. A change to them restarts Prometheus, which keeps its samples. */
  topology: Topology;
  /** Without it, give `targets`; the containers then run on the default Docker engine. */
  broker?: Broker;
}

function parseSettings(settings: MonitoringInput, broker: Broker | undefined): MonitoringConfig {
  const config = parseInput(monitoringSchema, settings, ["monitoring"]);
  assertNoErrors(validateMonitoring(config, broker?.networks.length === 1 || Boolean(broker?.peerMetrics)));
  return config;
}

function buildMonitoringTarget(
  name: string,
  config: MonitoringConfig,
  { topology, broker }: MonitoringArgs,
): MonitoringTarget {
  const target = broker?.target ?? { version: DEFAULT_VERSION };
  return {
    name: getOwnerName(pulumi.getProject(), pulumi.getStack()) + (name === "monitoring" ? "" : `.${name}`),
    model: expandTopology(topology.config, target).model,
    version: target.version,
    targets: config.targets ?? broker?.internal.map(({ prometheus }) => prometheus) ?? [],
    alertmanager: config.writeTo ? undefined : `alertmanager:${MONITORING_PORTS.alertmanager}`,
  };
}

/** Writes the files once the topology is applied, so that a preview or a refused update leaves the old ones. */
function writeFilesAfterUpdate(
  directory: string,
  topology: Topology,
  buildFiles: () => MonitoringFiles,
): void {
  topology.ready.id.apply(() => {
    if (pulumi.runtime.isDryRun()) return;
    mkdirSync(directory, { recursive: true });
    for (const [file, text] of Object.entries(buildFiles())) writeFileSync(join(directory, file), text);
  });
}

/** Prometheus, Alertmanager and Grafana on the Docker host's loopback, or only their files. */
export class Monitoring extends pulumi.ComponentResource {
  /** As seen on the Docker host. */
  readonly urls: Partial<Record<Tool, string>> = {};
  readonly containers: Partial<Record<Tool, docker.Container>> = {};
  private readonly buildFiles: () => MonitoringFiles;

  constructor(name: string, args: MonitoringArgs, options?: pulumi.ComponentResourceOptions) {
    const { topology, broker, ...settings } = args;
    const config = withRunErrors(() => parseSettings(settings, broker));
    super("warren:index:Monitoring", name, {}, options);

    const getTarget = () => buildMonitoringTarget(name, config, args);
    this.buildFiles = () => buildMonitoringFiles(config, getTarget());
    if (config.writeTo) writeFilesAfterUpdate(config.writeTo, topology, this.buildFiles);
    else {
      // The rules depend on the broker's version, so they wait for it.
      const files = pulumi
        .all([broker?.version, config.targets ? undefined : broker?.peerMetrics])
        .apply(([, peerMetrics]) => buildMonitoringFiles(config, { ...getTarget(), ...peerMetrics }));
      const { urls, containers } = createMonitoringServices(name, { config, files, broker }, this);
      this.urls = urls;
      this.containers = containers;
    }
    this.registerOutputs({ urls: this.urls });
  }

  /** The rules, scrape jobs and dashboard, by file name, for the broker's `target`. */
  get files(): MonitoringFiles {
    return this.buildFiles();
  }
}
