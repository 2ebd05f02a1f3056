import { beforeAll, describe, expect, test } from "vitest";
import { brokerSchema } from "../../../config/broker.ts";
import { formatPath } from "../../../config/findings.ts";
import { parseInput } from "../../../config/issues.ts";
import { getBrokerTarget } from "../../../deployment/broker.ts";
import { renderRabbitmqConf } from "../../../deployment/container.ts";
import { buildNodeLayouts, getNodeUrl } from "../../../deployment/nodes.ts";
import { checkUpgradePath } from "../../../deployment/upgrade.ts";
import { validateBroker } from "../../../deployment/validate-broker.ts";
import { extractBootErrors } from "../../../live/cluster/boot.ts";
import { loadTls } from "../../../live/cluster/local-files.ts";
import { DEFAULT_VERSION } from "../../../topology/rabbitmq/versions.ts";
import { createCertificates } from "../../support/certificates.ts";

const parseBroker = (input = {}) => parseInput(brokerSchema, input);
const tls = { ca: "ca.pem", cert: "cert.pem", key: "key.pem" };
const buildHosts = (...addresses) =>
  addresses.map((address, index) => ({ url: `ssh://host${index}`, address }));
const three = buildHosts("10.0.0.1", "10.0.0.2", "fd00::3");

describe("settings", () => {
  test("the defaults give a target with a watermark computed from the limit", () => {
    expect(getBrokerTarget(parseBroker())).toEqual({
      version: DEFAULT_VERSION,
      nodes: 1,
      plugins: ["rabbitmq_management", "rabbitmq_prometheus"],
      memory: 2147483648,
      memoryWatermark: 858993459,
      diskFreeLimit: 1e9,
      nofile: 65536,
      maxMessageSize: 16777216,
    });
  });

  test("sizes are written as whole bytes, and extra values stay text", () => {
    const conf = renderRabbitmqConf(
      parseBroker({
        memoryWatermark: "1.1GB",
        diskFreeLimit: "1.5GB",
        heartbeat: 30,
        config: { "a.b": "x#y" },
      }),
      0,
    );
    expect(conf.split("\n")).toEqual(
      expect.arrayContaining([
        "vm_memory_high_watermark.absolute = 1100000000",
        "disk_free_limit.absolute = 1500000000",
        "heartbeat = 30",
        "a.b = 'x#y'",
      ]),
    );
  });

  test.each([
    [{ version: 4.2 }, "a full version"],
    [{ nodes: 2 }, "expected 1, 3 or 5"],
    [{ hostname: "mq.example.com" }, "no dots"],
    [{ dataFolder: "./data" }, "an absolute path"],
    [{ consumerTimeout: 1800 }, "has no unit"],
    [{ maxMessageSize: "1GiB" }, "512MiB"],
    [{ config: { key: "a\ndefault_user = b" } }, "one line"],
    [{ plugins: ["a]. b"] }, "a plugin's name"],
    [{ hosts: [{ url: "ssh://-oProxyCommand=x" }] }, "expected ssh://"],
    [{ hosts: [{ url: "tcp://host:2375" }] }, "expected ssh://"],
    [{ memmory: "1GiB" }, "is not a setting here"],
  ])("%j is refused", (input, message) => expect(() => parseBroker(input)).toThrow(message));
});

describe("findings", () => {
  test.each([
    [{}, []],
    [{ memoryWatermark: "2GiB" }, ["error watermark-above-memory broker.memoryWatermark"]],
    [{ memoryWatermark: 0.9 }, ["warning watermark-near-memory broker.memoryWatermark"]],
    [{ memoryWatermark: 40 }, ["error watermark-too-low broker.memoryWatermark"]],
    [{ memory: "400MiB" }, ["warning watermark-too-low broker.memoryWatermark"]],
    [{ disk: "1GB" }, ["error disk-limit-above-disk broker.diskFreeLimit"]],
    [{ version: "3.12.14" }, ["error version-too-old broker.version"]],
    [{ config: { default_pass: "x" } }, ["error managed-key broker.config.default_pass"]],
    [
      { config: { max_channels_per_connection: 9 } },
      ["error managed-key broker.config.max_channels_per_connection"],
    ],
    [{ version: "4.2.5", config: { cluster_partition_handling: "autoheal" } }, []],
    [
      { version: "4.3.6", config: { cluster_partition_handling: "autoheal" } },
      ["warning ignored-key broker.config.cluster_partition_handling"],
    ],
    [{ listen: "0.0.0.0" }, ["error plaintext broker.listen"]],
    [{ listen: "0.0.0.0", tls }, []],
    [{ listen: "0.0.0.0", allowPlaintext: true }, []],
    [{ nodes: 3, hosts: three }, ["error plaintext broker.hosts"]],
    [{ nodes: 3, hosts: three, tls }, []],
    [{ nodes: 5, hosts: three, tls }, ["error host-count broker.hosts"]],
    [
      { nodes: 3, hosts: buildHosts("10.0.0.1", "203.0.113.7", undefined), tls },
      ["error public-peers broker.hosts[1].address", "error peer-address broker.hosts[2].address"],
    ],
    [{ nodes: 3, ports: { amqp: [1, 2] } }, ["error port-count broker.ports.amqp"]],
    [{ nodes: 3, ports: { amqp: 5000, management: 5200 } }, ["error port-clash broker.ports"]],
    [{ nodes: 5, tls, ports: { prometheus: 15692 } }, []],
  ])("%j gives %j", (input, expected) => {
    const found = validateBroker(parseBroker(input)).map(
      ({ severity, rule, path }) => `${severity} ${rule} ${formatPath(path)}`,
    );
    expect(found).toEqual(expected);
  });
});

describe("auth_backends", () => {
  const validate = (config) => validateBroker(parseBroker({ config }));

  test.each([
    { "auth_backends.1": "oauth2" },
    { "auth_backends.1": "rabbit_auth_backend_ldap", "auth_backends.2": "http" },
    { "auth_backends.1": "internal_loopback" },
    { "auth_backends.1.authn": "ldap" },
    { "auth_backends.1.authn": "ldap", "auth_backends.1.authz": "internal" },
    { "auth_backends.1.authn": "internal", "auth_backends.1.authz": "ldap" },
    { "auth_backends.1": "cache", "auth_cache.cached_backend": "ldap" },
    {
      "auth_backends.1": "cache",
      "auth_cache.cached_backend.authn": "ldap",
      "auth_cache.cached_backend.authz": "internal",
    },
  ])("%j is refused", (config) => {
    expect(validate(config)).toMatchObject([{ severity: "error", rule: "no-internal-auth" }]);
  });

  test.each([
    { "auth_backends.1": "oauth2", "auth_backends.2": "internal" },
    { "auth_backends.1": "rabbit_auth_backend_internal" },
    { "auth_backends.1.authn": "internal" },
    { "auth_backends.1.authn": "internal", "auth_backends.1.authz": "internal" },
    { "auth_backends.1": "cache" },
    { "auth_backends.1": "rabbit_auth_backend_cache", "auth_cache.cached_backend": "internal" },
  ])("%j is accepted", (config) => expect(validate(config)).toEqual([]));

  test("the fix names the next free position", () => {
    expect(validate({ "auth_backends.1": "ldap", "auth_backends.4.authn": "http" })[0].fix).toContain(
      "`auth_backends.5: internal`",
    );
  });
});

describe("layout", () => {
  test("growing changes nothing about the nodes that exist on one host", () => {
    const [small, large] = [parseBroker({ nodes: 3 }), parseBroker({ nodes: 5 })];
    expect(buildNodeLayouts(large, "mq").slice(0, 3)).toEqual(buildNodeLayouts(small, "mq"));
    expect(renderRabbitmqConf(large, 2)).toBe(renderRabbitmqConf(small, 2));
    expect(buildNodeLayouts(large, "mq")[1]).toMatchObject({
      container: "mq-2",
      hostname: "rabbit-2",
      data: "mq-2-data",
    });
  });

  test("URLs name an address that clients can connect to", () => {
    const getUrl = (listen) =>
      getNodeUrl(buildNodeLayouts(parseBroker({ listen, allowPlaintext: true }), "mq")[0], "amqp", 5672);
    expect(["0.0.0.0", "::", "10.0.0.1"].map(getUrl)).toEqual([
      "amqp://127.0.0.1:5672",
      "amqp://[::1]:5672",
      "amqp://10.0.0.1:5672",
    ]);
  });
});

test.each([
  ["3.13.7", "4.2.5", undefined],
  ["4.0.9", "4.2.5", undefined],
  ["4.2.5", "4.2.10", undefined],
  ["4.2.10", "4.3.5", undefined],
  ["4.1.3", "4.2.5", undefined],
  ["4.2.5", "4.4.2", undefined],
  ["4.3.6", "4.4.2", undefined],
  ["4.2.5", "4.5.0", "latest 4.4 first"],
  ["4.1.8", "4.3.5", "latest 4.2 first"],
  ["3.13.7", "4.3.0", "latest 4.2 first"],
  ["4.2.10", "4.2.5", "cannot be downgraded"],
  ["4.0.1", "3.13.7", "cannot be downgraded"],
])("from %s to %s: %s", (from, to, problem) => {
  expect(checkUpgradePath(from, to)).toEqual(problem && expect.stringContaining(problem));
});

test("a failed boot is reported by its error lines, once each and without colours", () => {
  const error = "\u001b[38;5;160m2027-01-01 [error] <0.1.0> You've tried to set nope\u001b[0m\n";
  expect(extractBootErrors(`2027-01-01 [info] <0.1.0> Starting\n${error}${error}`)).toBe(
    "  You've tried to set nope",
  );
});

describe("TLS files", () => {
  let server;
  beforeAll(() => {
    [server] = createCertificates("mq.test");
  });

  test("is the same however an editor saved it", () => {
    const saved = { ...server, cert: `\uFEFF${server.cert.replaceAll("\n", "\r\n")}\r\n` };
    expect(loadTls(saved)).toEqual({ ...server, serverName: "mq.test" });
  });

  test("errors name the field and never echo its value", () => {
    const body = server.key.split("\n")[1];
    expect(() => loadTls({ ...server, key: body })).toThrow(
      /^error: broker.tls.key: is neither PEM text nor a file that can be read \(\w+\) \(file\)$/,
    );
    expect(() => loadTls({ ...server, cert: server.key })).toThrow(
      "broker.tls.cert: is not a PEM certificate",
    );
  });
});
