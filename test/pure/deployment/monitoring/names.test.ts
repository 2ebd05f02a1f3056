import { expect, test } from "vitest";
import { parse } from "yaml";
import { loadTopology } from "../../../../config/load.ts";
import { monitoringSchema } from "../../../../config/monitoring.ts";
import { buildMonitoringFiles } from "../../../../deployment/monitoring/files.ts";
import { expandTopology } from "../../../../topology/expand/index.ts";

// Users' routes, silences and scrape configurations select by these names.
test("alert names, severities and job names are those of version 0.1.0", () => {
  const { config } = loadTopology([], {
    alerts: { memory: "1GB", queues: { depth: 10, depthCritical: 20, unacknowledgedShare: 0.5 } },
    vhosts: { v: { exchanges: { events: { type: "topic" } }, queues: { jobs: { deadLetter: true } } } },
  });
  const version = "4.3.6";
  const { model } = expandTopology(config, { version });
  const files = buildMonitoringFiles(monitoringSchema.parse({}), {
    name: "mq",
    model,
    version,
    targets: ["a:15692"],
  });
  expect(parse(files["prometheus.yml"]).scrape_configs.map(({ job_name }) => job_name)).toEqual([
    "mq",
    "mq/queues",
  ]);
  expect(
    parse(files["rules.yml"]).groups[0].rules.map(({ alert, labels }) => `${alert} ${labels.severity}`),
  ).toEqual([
    "RabbitMQQueueDepth warning",
    "RabbitMQQueueDepth critical",
    "RabbitMQNoConsumer critical",
    "RabbitMQUnacknowledged warning",
    "RabbitMQBacklogGrowing warning",
    "RabbitMQDeadLetters warning",
    "RabbitMQUnroutable warning",
    "RabbitMQMemoryAlarm critical",
    "RabbitMQDiskAlarm critical",
    "RabbitMQMemoryNearAlarm warning",
    "RabbitMQDiskNearAlarm warning",
    "RabbitMQMemoryHigh warning",
    "RabbitMQFileDescriptors warning",
    "RabbitMQDiscards warning",
    "RabbitMQUnroutableDropped warning",
    "RabbitMQNodeDown critical",
    "RabbitMQScrapeDown critical",
  ]);
});
