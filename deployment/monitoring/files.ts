import { posix } from "node:path";
import { DEFAULT_SCALAR_STYLE_RULES, dump, SCALAR_STYLE, type ScalarStyleRule } from "js-yaml";
import type { MonitoringConfig } from "../../config/monitoring.ts";
import type { Model } from "../../topology/model/objects.ts";
import { buildDashboard } from "./dashboard.ts";
import { buildAlertRules } from "./rules.ts";
import { formatSeconds, getJobNames, QUEUE_FAMILIES, type Scope } from "./series.ts";

/** Uses single quotes around text with double quotes, to avoid escapes. Any change to the text of these files replaces their containers. */
const preferSingleQuotes: ScalarStyleRule = (layout) => {
  const fits = layout.allowedStylesMask & (1 << SCALAR_STYLE.SINGLE_QUOTED);
  const { value } = layout.node;
  if (fits && layout.style === SCALAR_STYLE.DOUBLE_QUOTED && value.includes('"') && !value.includes("'"))
    layout.style = SCALAR_STYLE.SINGLE_QUOTED;
};

/** Go's parser reads YAML 1.1, where a bare `no` or `0123` is not text. `dump` quotes those. */
const toYaml = (value: unknown) =>
  dump(value, {
    noRefs: true,
    lineWidth: -1,
    quoteStyle: "double",
    skipInvalid: true,
    scalarStyleRules: [...Object.values(DEFAULT_SCALAR_STYLE_RULES), preferSingleQuotes],
  });

export interface MonitoringTarget {
  name: string;
  model: Model;
  version: string;
  /** HOST:PORT of each node's metrics. */
  targets: string[];
  /** Present if the targets use TLS. */
  tls?: { ca: string; serverName: string };
  /** HOST:PORT, if Warren runs it. */
  alertmanager?: string;
}

function buildPrometheusConfig(scope: Scope, { targets, tls, alertmanager }: MonitoringTarget) {
  const jobs = getJobNames(scope);
  // Listing thousands of queues is slow, so a scrape may take the whole interval.
  const interval = formatSeconds(scope.intervalMs);
  const job = {
    scrape_interval: interval,
    scrape_timeout: interval,
    static_configs: [{ targets }],
    ...(tls && { scheme: "https", tls_config: { ca_file: "ca.pem", server_name: tls.serverName } }),
  };
  return {
    rule_files: ["rules.yml"],
    scrape_configs: [
      { job_name: jobs.node, ...job },
      {
        job_name: jobs.queues,
        metrics_path: "/metrics/detailed",
        params: { family: QUEUE_FAMILIES },
        ...job,
      },
    ],
    alerting: alertmanager && { alertmanagers: [{ static_configs: [{ targets: [alertmanager] }] }] },
  };
}

/** What an existing Prometheus and Grafana need, by file name. None holds a secret. */
export function buildMonitoringFiles({ interval }: MonitoringConfig, monitored: MonitoringTarget) {
  const scope = { name: monitored.name, intervalMs: interval };
  return {
    "prometheus.yml": toYaml(buildPrometheusConfig(scope, monitored)),
    "rules.yml": toYaml(buildAlertRules(monitored.model, monitored.version, scope)),
    "dashboard.json": `${JSON.stringify(buildDashboard(scope), undefined, 2)}\n`,
    ...(monitored.tls && { "ca.pem": monitored.tls.ca }),
  };
}

/** Holds the receivers' secrets. */
export function buildAlertmanagerConfig({ receivers, route, global, interval }: MonitoringConfig): string {
  const [first = { name: "nobody" }, ...others] = receivers;
  return toYaml({
    global,
    route: {
      receiver: first.name,
      group_by: ["alertname", "broker"],
      group_wait: formatSeconds(2 * interval),
      group_interval: formatSeconds(20 * interval),
      ...route,
    },
    receivers: [first, ...others],
    inhibit_rules: [
      {
        source_matchers: ["severity = critical"],
        target_matchers: ["severity = warning"],
        equal: ["alertname", "broker", "vhost", "queue"],
      },
    ],
  });
}

/** Grafana's provisioning files, by path. */
export const buildGrafanaFiles = (prometheusUrl: string, dashboardPath: string, dashboardJson: string) => ({
  [dashboardPath]: dashboardJson,
  "/etc/grafana/provisioning/datasources/warren.yml": toYaml({
    apiVersion: 1,
    datasources: [
      { name: "Prometheus", type: "prometheus", access: "proxy", url: prometheusUrl, isDefault: true },
    ],
  }),
  "/etc/grafana/provisioning/dashboards/warren.yml": toYaml({
    apiVersion: 1,
    providers: [{ name: "warren", type: "file", options: { path: posix.dirname(dashboardPath) } }],
  }),
});
