import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { parse } from "yaml";
import { loadTopology } from "../../config/load.ts";
import { monitoringSchema } from "../../config/monitoring.ts";
import { buildAlertmanagerConfig, buildMonitoringFiles } from "../../deployment/monitoring/files.ts";
import { expandTopology } from "../../topology/expand/index.ts";
import { createOwnerClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { createTimedClient } from "../support/messages.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";
import { DEFAULT_BROKER_VERSION, getBrokerVersion } from "../support/versions.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const SPECIAL_NAME = 'deep "{{ $x }}" a.b\\ 队列';
const topology = {
  alerts: { memory: "10MB", queues: { unacknowledgedShare: 0.3 } },
  vhosts: {
    shop: {
      defaultQueueType: "classic",
      exchanges: { orders: { type: "direct" } },
      queues: {
        healthy: { type: "quorum", alerts: { depth: 5000 } },
        [SPECIAL_NAME]: { alerts: { depth: 2, depthCritical: 5, noConsumer: false } },
        abandoned: { type: "quorum" },
        stuck: {},
        failing: { maxLength: 1, deadLetter: true, alerts: { noConsumer: false } },
        lossy: { maxLength: 1, overflow: "drop-head", alerts: { noConsumer: false } },
        waiting: { type: "quorum", delay: "1h", deadLetter: { queue: "healthy" } },
      },
    },
  },
};

describe.concurrent.each([DEFAULT_BROKER_VERSION, getBrokerVersion("3.13")])("RabbitMQ %s", (version) => {
  const directory = mkdtempSync(join(tmpdir(), "warren-monitoring-"));
  const children = [];
  const notified = new Set<string>();
  const webhook = createServer(async (request, response) => {
    const { alerts } = await json(request);
    for (const { labels, annotations } of alerts) {
      notified.add([labels.alertname, labels.severity, labels.queue ?? labels.reason].join(" ").trim());
      notified.add(annotations.summary);
    }
    response.end();
  });
  let broker, client, files, prometheus;

  async function query(expression) {
    const response = await fetch(`http://${prometheus}/api/v1/query`, {
      method: "POST",
      body: new URLSearchParams({ query: expression }),
    });
    const { data, error } = await response.json();
    expect(error, expression).toBeUndefined();
    return data.result;
  }
  const waitForAlerts = (...alerts) =>
    waitUntil(() => expect([...notified]).toEqual(expect.arrayContaining(alerts)), { timeout: 150_000 });
  async function publishMessages(queue, count) {
    for (let index = 0; index < count; index++) client.channel.sendToQueue(queue, Buffer.from("x"));
    await client.channel.waitForConfirms();
  }

  beforeAll(async () => {
    skipUnlessAvailable("prometheus", "prometheus-alertmanager");
    broker = await startBroker({ version, config: "collect_statistics_interval = 1000" });
    await createOwnerClient(broker).apply(topology);
    client = await createTimedClient(broker, "shop");
    await once(webhook.listen(0, "127.0.0.1"), "listening");

    const config = monitoringSchema.parse({
      interval: "1s",
      route: { group_interval: "1s" },
      receivers: [{ name: "hook", webhook_configs: [{ url: `http://127.0.0.1:${webhook.address().port}` }] }],
    });
    const alertmanager = `127.0.0.1:${await findFreePort()}`;
    prometheus = `127.0.0.1:${await findFreePort()}`;
    const { model } = expandTopology(loadTopology([], topology).config, { version });
    const targets = [new URL(broker.prometheusUrl).host];
    files = buildMonitoringFiles(config, { name: "warren.test", model, version, targets, alertmanager });
    for (const [file, text] of Object.entries({
      ...files,
      "alertmanager.yml": buildAlertmanagerConfig(config),
    })) {
      writeFileSync(join(directory, file), text);
    }
    const start = execa({ cwd: directory, reject: false, stdio: "ignore" });
    children.push(
      start`prometheus-alertmanager --config.file=alertmanager.yml --storage.path=silences --cluster.listen-address= --web.listen-address=${alertmanager}`,
      start`prometheus --config.file=prometheus.yml --storage.tsdb.path=samples --rules.alert.resend-delay=1s --web.listen-address=${prometheus}`,
    );
  });

  afterAll(async () => {
    for (const child of children) child.kill("SIGKILL");
    await Promise.all([...children, broker?.stop()]);
    webhook.close();
    rmSync(directory, { recursive: true, force: true });
  });

  test("promtool and amtool accept the files", { concurrent: false }, async () => {
    const check = execa({ cwd: directory });
    expect((await check`promtool check config --lint-fatal prometheus.yml`).stdout).toContain(
      "17 rules found",
    );
    expect((await check`amtool check-config alertmanager.yml`).stdout).toContain("1 receivers");
  });

  test("each incident in a queue reaches the webhook, and healthy queues raise nothing", {
    concurrent: false,
  }, async () => {
    await client.recordDeliveries("healthy");
    await client.channel.assertQueue("undeclared");
    await client.channel.consume("stuck", () => {});
    // A trend needs an earlier sample, and an increase an earlier count.
    await waitUntil(
      async () => (await query('rabbitmq_detailed_queue_messages{queue="abandoned"}')).length > 0,
    );
    await waitUntil(
      async () => (await query("rabbitmq_global_messages_unroutable_dropped_total")).length > 0,
    );

    const counts = {
      healthy: 100,
      [SPECIAL_NAME]: 3,
      abandoned: 1500,
      stuck: 1200,
      failing: 2,
      lossy: 2,
      waiting: 5,
    };
    for (const [queue, count] of Object.entries({ ...counts, undeclared: 1, missing: 1 }))
      await publishMessages(queue, count);
    await client.send("stray", "orders", "nowhere");
    const expected = [
      `RabbitMQQueueDepth warning ${SPECIAL_NAME}`,
      "RabbitMQNoConsumer critical abandoned",
      "RabbitMQNoConsumer critical undeclared",
      "RabbitMQUnacknowledged warning stuck",
      "RabbitMQBacklogGrowing warning abandoned",

      "RabbitMQDeadLetters warning failing.dead",
      "RabbitMQUnroutable warning unroutable",
      "RabbitMQUnroutableDropped warning",
      "RabbitMQDiscards warning maxlen",
      "RabbitMQMemoryHigh warning",
    ];
    const publishTimer = setInterval(() => client.channel.sendToQueue("abandoned", Buffer.from("x")), 100);
    await waitForAlerts(...expected, `Queue ${SPECIAL_NAME} in shop holds 3 messages.`).finally(() =>
      clearInterval(publishTimer),
    );
    // On an overloaded machine a scrape may take over its one second, and one jump may pass for growth.
    const others = [...notified].filter((alert) =>
      /^RabbitMQ(?!ScrapeDown|NodeDown|BacklogGrowing warning stuck)/.test(alert),
    );
    expect(others.sort()).toEqual(expected.sort());

    await publishMessages(SPECIAL_NAME, 3);
    await waitForAlerts(`RabbitMQQueueDepth critical ${SPECIAL_NAME}`);
  });

  test("every series in the rules exists, and every query of the dashboard has an answer", {
    concurrent: false,
  }, async () => {
    const rules = parse(files["rules.yml"]).groups[0].rules.map(({ expr }) => expr);
    const panels = JSON.parse(files["dashboard.json"]).panels.flatMap(({ targets }) =>
      targets.map(({ expr }) => expr),
    );
    const selectors = new Set(
      [...rules, ...panels].join().match(/\w+\{job="[^"]+"(,dead_letter_strategy="\w+")?/g),
    );
    expect(selectors.size).toBeGreaterThan(20);
    for (const expression of [...[...selectors].map((selector) => `${selector}}`), ...panels]) {
      await waitUntil(async () => expect(await query(expression), expression).not.toEqual([]));
    }
  });

  // The rest does not depend on the version.
  if (version !== DEFAULT_BROKER_VERSION) return;

  test("alarms, their approach and a stopped node reach the webhook", { concurrent: false }, async () => {
    await broker.ctl(
      "eval",
      'vm_memory_monitor:set_vm_memory_high_watermark({absolute, 1000000}), rabbit_disk_monitor:set_disk_free_limit("900000GB").',
    );
    await waitForAlerts(
      "RabbitMQMemoryAlarm critical",
      "RabbitMQDiskAlarm critical",
      "RabbitMQMemoryNearAlarm warning",
      "RabbitMQDiskNearAlarm warning",
    );
    notified.clear();
    await broker.kill();
    await waitForAlerts("RabbitMQNodeDown critical");
  });
});

test("trends, descriptors and a lost scrape, on recorded series", async () => {
  skipUnlessAvailable("prometheus");
  const directory = mkdtempSync(join(tmpdir(), "warren-rules-"));
  const { model } = expandTopology(loadTopology([], {}).config, { version: DEFAULT_BROKER_VERSION });
  const monitored = { name: "mq", model, version: DEFAULT_BROKER_VERSION, targets: ["a:15692"] };
  writeFileSync(
    join(directory, "rules.yml"),
    buildMonitoringFiles(monitoringSchema.parse({}), monitored)["rules.yml"],
  );

  const queue = (name, depth, acked) =>
    Object.entries({
      queue_messages: depth,
      channel_messages_acked_total: acked,
      channel_messages_delivered_total: "0x40",
    }).map(([metric, values]) => ({
      series: `rabbitmq_detailed_${metric}{job="mq/queues",vhost="v",queue="${name}"}`,
      values,
    }));
  const series = [
    ...queue("flat", "1000+100x40", "0+50x40"),
    ...queue("catching-up", "1000+100x40", "0+50x32 2100+500x7"),
    ...queue("draining", "0x24 9000-100x15", "0+50x40"),
    ...queue("small", "0+10x40", "0+50x40"),
    { series: 'rabbitmq_process_open_fds{job="mq",instance="a"}', values: "900x40" },
    { series: 'rabbitmq_process_max_fds{job="mq",instance="a"}', values: "1024x40" },
    { series: 'up{job="mq",instance="a"}', values: "1x40" },
    { series: 'up{job="mq/queues",instance="a"}', values: "0x40" },
  ];
  const firing = [
    '{alertname="RabbitMQBacklogGrowing",queue="flat"}',
    '{alertname="RabbitMQFileDescriptors"}',
    '{alertname="RabbitMQScrapeDown"}',
  ];
  const outcome = {
    expr: 'count by (alertname, queue) (ALERTS{alertstate="firing"})',
    eval_time: "10m",
    exp_samples: firing.map((labels) => ({ labels, value: 1 })),
  };
  const tests = [{ interval: "15s", input_series: series, promql_expr_test: [outcome] }];
  writeFileSync(
    join(directory, "test.json"),
    JSON.stringify({ rule_files: ["rules.yml"], evaluation_interval: "15s", tests }),
  );
  expect((await execa({ cwd: directory })`promtool test rules test.json`).stdout).toContain("SUCCESS");
});
