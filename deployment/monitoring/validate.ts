import type { Finding } from "../../config/findings.ts";
import type { MonitoringConfig } from "../../config/monitoring.ts";

/** `reachesEveryNode` says that a container beside the broker can scrape all of its nodes. */
export function validateMonitoring(config: MonitoringConfig, reachesEveryNode: boolean): Finding[] {
  if (config.targets || (reachesEveryNode && !config.writeTo)) return [];
  return [
    {
      severity: "error",
      rule: "monitoring-targets",
      path: ["monitoring", "targets"],
      message: "Warren cannot tell by which addresses Prometheus will reach the nodes",
      fix: "List HOST:PORT of each node's metrics; `broker.ports.prometheus` publishes them. For a `Broker` on several hosts, `ports.peerMetrics` is enough.",
    },
  ];
}
