import * as docker from "@pulumi/docker";
import type * as pulumi from "@pulumi/pulumi";
import { brokerSchema } from "../config/broker.ts";
import type { MonitoringConfig } from "../config/monitoring.ts";
import {
  buildAlertmanagerConfig,
  buildGrafanaFiles,
  type buildMonitoringFiles,
} from "../deployment/monitoring/files.ts";
import { formatSeconds } from "../deployment/monitoring/series.ts";
import { LOOPBACK } from "../deployment/nodes.ts";
import type { Broker } from "./broker.ts";
import { type ServiceArgs, ServiceFactory } from "./service.ts";

export const MONITORING_PORTS = { prometheus: 9090, alertmanager: 9093, grafana: 3000 };
export type Tool = keyof typeof MONITORING_PORTS;

const DASHBOARD_PATH = "/etc/grafana/dashboards/warren.json";

/** Grafana has no account at all, so there is no default password: whoever reaches its loopback port may view it. */
const GRAFANA_ENV = [
  "GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION=true",
  "GF_AUTH_ANONYMOUS_ENABLED=true",
  "GF_AUTH_ANONYMOUS_ORG_ROLE=Viewer",
  "GF_AUTH_BASIC_ENABLED=false",
  "GF_AUTH_DISABLE_LOGIN_FORM=true",
  "GF_ANALYTICS_REPORTING_ENABLED=false",
  `GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH=${DASHBOARD_PATH}`,
];

interface MonitoringServiceArgs {
  config: MonitoringConfig;
  files: pulumi.Output<ReturnType<typeof buildMonitoringFiles>>;
  broker?: Broker;
}

/** Declares the containers of Alertmanager, Prometheus and Grafana, and returns them with their URLs. */
export function createMonitoringServices(
  name: string,
  { config, files, broker }: MonitoringServiceArgs,
  parent: pulumi.Resource,
) {
  const urls: Partial<Record<Tool, string>> = {};
  const containers: Partial<Record<Tool, docker.Container>> = {};
  const services = new ServiceFactory(name, parent, broker);
  // Containers find each other by name only on a user-defined network.
  const network =
    broker?.network ?? new docker.Network(name, { name: services.getDockerName("network") }, { parent }).name;
  const keepData = !broker?.sandbox;
  const createTool = (
    tool: Tool,
    { after = [], ...args }: Omit<ServiceArgs, "image" | "logs" | "stopMs">,
  ) => {
    const common = {
      image: config.images[tool],
      // The provider drops the aliases of the network that is also the mode, but Docker resolves host names too.
      hostname: tool,
      networkMode: network,
      networksAdvanced: [{ name: network }],
      ports: [{ internal: MONITORING_PORTS[tool], external: config.ports[tool], ip: LOOPBACK }],
      restart: "unless-stopped",
      logs: brokerSchema.shape.logs.parse(undefined),
      stopMs: 60_000,
      // Started any earlier, Prometheus would page about a broker that is still booting.
      after: broker ? [broker.ready, ...after] : after,
    };
    containers[tool] = services.createContainer(tool, { ...common, ...args });
    urls[tool] = `http://${LOOPBACK}:${config.ports[tool]}`;
  };

  // An error in a receiver must fail the update while the old Alertmanager still runs.
  const alertmanagerConfig = buildAlertmanagerConfig(config);
  const configCheck = services.createCheck(
    "receivers",
    config.images.alertmanager,
    ["amtool", "check-config"],
    alertmanagerConfig,
  );
  createTool("alertmanager", {
    command: [
      "--config.file=/etc/alertmanager/alertmanager.yml",
      "--storage.path=/alertmanager",
      "--cluster.listen-address=",
      `--web.external-url=http://${LOOPBACK}:${config.ports.alertmanager}`,
    ],
    files: { "/etc/alertmanager/alertmanager.yml": alertmanagerConfig },
    volumes: [
      { containerPath: "/alertmanager", volumeName: services.createVolume("alertmanager", keepData) },
    ],
    after: [configCheck],
  });
  createTool("prometheus", {
    hosts: config.targets ? undefined : broker?.peerMetrics?.hosts,
    command: [
      "--config.file=/etc/prometheus/prometheus.yml",
      "--storage.tsdb.path=/prometheus",
      `--storage.tsdb.retention.time=${formatSeconds(config.retention)}`,
      `--web.external-url=http://${LOOPBACK}:${config.ports.prometheus}`,
    ],
    files: files.apply(({ "dashboard.json": _, ...prometheusFiles }) =>
      Object.fromEntries(
        Object.entries(prometheusFiles).map(([file, text]) => [`/etc/prometheus/${file}`, text]),
      ),
    ),
    volumes: [{ containerPath: "/prometheus", volumeName: services.createVolume("prometheus", keepData) }],
  });
  if (config.grafana) {
    const prometheusUrl = `http://prometheus:${MONITORING_PORTS.prometheus}`;
    createTool("grafana", {
      envs: GRAFANA_ENV,
      files: files.apply((texts) =>
        buildGrafanaFiles(prometheusUrl, DASHBOARD_PATH, texts["dashboard.json"]),
      ),
    });
  }
  return { urls, containers };
}
