import { expect, test } from "vitest";
import { parse as parseYaml } from "yaml";
import { parseInput } from "../../../config/issues.ts";
import { loadTopology } from "../../../config/load.ts";
import { monitoringSchema, monitoringSwitch } from "../../../config/monitoring.ts";
import { workersSchema } from "../../../config/workers.ts";
import { buildAlertmanagerConfig } from "../../../deployment/monitoring/files.ts";
import { buildAlertRules } from "../../../deployment/monitoring/rules.ts";
import { validateMonitoring } from "../../../deployment/monitoring/validate.ts";
import { validateWorkers } from "../../../deployment/workers.ts";
import { expandTopology } from "../../../topology/expand/index.ts";

const { config: topology } = loadTopology([], {
  vhosts: { a: {}, b: {} },
  users: { one: { access: { a: {} } }, both: { access: { a: {}, b: {} } }, none: {} },
});

test.each([
  [{ user: "one" }, []],
  [{ user: "both", vhost: "b" }, []],
  [{ user: "both" }, ["worker-vhost"]],
  [{ user: "one", vhost: "b" }, ["worker-vhost"]],
  [{ user: "none" }, ["worker-user"]],
  [{ user: "admin" }, ["worker-user"]],
  [{ user: "constructor" }, ["worker-user"]],
])("a worker with %j has the findings %j", (fields, rules) => {
  const workers = workersSchema.parse({ w: { image: "php:8", ...fields } });
  expect(validateWorkers(workers, topology).map(({ rule }) => rule)).toEqual(rules);
});

test.each([
  [{ command: "php worker.php" }, "expected a list of words"],
  [{ secrets: { "../../../etc/passwd": "x" } }, "expected letters"],
  [{ secrets: { "amqp-url": "x" } }, "Warren writes this file"],
  [{ volumes: ["./app:/app"] }, "expected VOLUME:/PATH"],
  [{ memory: 512 }, "at least 6MiB"],
])("a worker with %j is refused", (fields, message) => {
  expect(() => parseInput(workersSchema, { w: { image: "php:8", user: "one", ...fields } })).toThrow(message);
});

test("monitoring is one switch", () => {
  expect(monitoringSwitch.parse(true)).toMatchObject({ interval: 15_000, grafana: true });
  expect(monitoringSwitch.parse(false)).toBeUndefined();
});

test.each([
  [{ receivers: [{ name: "a" }], route: { routes: [{ receiver: "b" }] } }, 'there is no receiver "b"'],
  [{ receivers: [{ name: "a" }, { name: "a" }] }, "the same name"],
  [{ receivers: [{ name: "a" }], writeTo: "out" }, "your own Alertmanager"],
  [{ interval: "500ms" }, "whole seconds"],
  [{ targets: ["http://mq:15692"] }, "HOST:PORT"],
])("monitoring with %j is refused", (config, message) => {
  expect(() => parseInput(monitoringSchema, config)).toThrow(message);
});

test("targets are needed unless Prometheus runs beside every node", () => {
  const count = (config, reachesEveryNode) =>
    validateMonitoring(monitoringSchema.parse(config), reachesEveryNode).length;
  expect([count({}, true), count({ targets: ["mq:15692"] }, false)]).toEqual([0, 0]);
  expect([count({}, false), count({ writeTo: "out" }, true)]).toEqual([1, 1]);
});

test("a receiver's text stays text in Alertmanager's YAML 1.1", () => {
  const receivers = [
    { name: "no", wechat_configs: [{ api_secret: "0123", to_user: "@all", message: "a: b\n#c" }] },
  ];
  const file = buildAlertmanagerConfig(monitoringSchema.parse({ receivers }));
  expect(parseYaml(file, { version: "1.1" })).toMatchObject({ route: { receiver: "no" }, receivers });
});

test("the rules do not grow with the queues that share the common thresholds", () => {
  const buildRules = (count) => {
    const queues = Object.fromEntries(Array.from({ length: count }, (_, index) => [`q${index}`, {}]));
    const { config } = loadTopology([], { alerts: { queues: { depth: 10 } }, vhosts: { v: { queues } } });
    return buildAlertRules(expandTopology(config, { version: "4.2.5" }).model, "4.2.5", {
      name: "mq",
      intervalMs: 15_000,
    });
  };
  expect(buildRules(500)).toEqual(buildRules(1));
});
