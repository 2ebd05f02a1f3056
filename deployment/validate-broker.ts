import { BlockList, isIPv6 } from "node:net";
import prettyBytes from "pretty-bytes";
import type { BrokerConfig } from "../config/broker.ts";
import type { Finding, Path } from "../config/findings.ts";
import { getCapabilities } from "../topology/rabbitmq/capabilities.ts";
import { findExternalOnlyAuthKey, getNextAuthKey } from "./auth-backends.ts";
import { getMemoryWatermark } from "./broker.ts";
import { buildNodeLayouts, isLoopback, spansHosts } from "./nodes.ts";

const MiB = 2 ** 20;
/** An idle node uses about 160 MiB. */
const MIN_WATERMARK = 192 * MiB;
const MIN_MEMORY = 128 * MiB;

const createFindingFactory =
  (severity: Finding["severity"]) =>
  (rule: string, path: Path, message: string, fix: string): Finding => ({
    severity,
    rule,
    path: ["broker", ...path],
    message,
    fix,
  });
const createError = createFindingFactory("error");
const createWarning = createFindingFactory("warning");
const formatBytes = (amount: number) => prettyBytes(amount, { binary: true });

function* checkSizing(config: BrokerConfig) {
  const { memory, disk, diskFreeLimit, version } = config;
  const watermark = getMemoryWatermark(config);
  const path = ["memoryWatermark"];
  if (watermark >= memory) {
    const message = `${formatBytes(watermark)} is not below the container's ${formatBytes(memory)}, so the node would be killed before it blocks publishers`;
    yield createError("watermark-above-memory", path, message, "Use a share such as 0.4, or raise `memory`.");
  } else if (watermark > 0.7 * memory) {
    const message = `${formatBytes(watermark)} of ${formatBytes(memory)} leaves little headroom for garbage collection, so the node may be killed`;
    yield createWarning("watermark-near-memory", path, message, "Keep it at 0.7 of `memory` or less.");
  } else if (watermark < MIN_WATERMARK) {
    const message = `${formatBytes(watermark)} is no more than an idle node may use, so publishers could always be blocked`;
    const createFinding = watermark < MIN_MEMORY / 2 ? createError : createWarning;
    yield createFinding("watermark-too-low", path, message, "Raise `memory` or `memoryWatermark`.");
  }
  if (memory < MIN_MEMORY) {
    yield createError(
      "memory-too-low",
      ["memory"],
      `RabbitMQ cannot boot in ${formatBytes(memory)}`,
      "Give it 512MiB or more.",
    );
  }
  if (disk !== undefined && diskFreeLimit >= disk) {
    const message = `${formatBytes(diskFreeLimit)} can never be free on a disk of ${formatBytes(disk)}, so publishers would always be blocked`;
    yield createError("disk-limit-above-disk", ["diskFreeLimit"], message, "Lower it, or correct `disk`.");
  }
  if (version && !getCapabilities(version).supported) {
    yield createError("version-too-old", ["version"], `Warren cannot run ${version}`, "Use 3.13 or later.");
  }
}

/** Keys of rabbitmq.conf that Warren's own fields control, each with the fix. */
const MANAGED_KEYS: [RegExp, string][] = [
  [
    /^(vm_memory_high_watermark\.|total_memory_available_override_value)/,
    "Set `memory` and `memoryWatermark`.",
  ],
  [/^disk_free_limit\./, "Set `diskFreeLimit`."],
  [/^(channel_max|max_channels_per_connection)$/, "Set `channelMax`."],
  [/^heartbeat$/, "Set `heartbeat`."],
  [/^max_message_size$/, "Set `maxMessageSize`."],
  [/^consumer_timeout$/, "Set `consumerTimeout`."],
  [
    /^(listeners\.|management\.(tcp|ssl|listener)\.(port|ip)$|prometheus\.tcp\.port$)/,
    "Set `ports`, `listen` and `tls`.",
  ],
  [
    /^(management\.ssl|ssl_options)\.(cacertfile|certfile|keyfile|verify|fail_if_no_peer_cert)$/,
    "Set `tls`.",
  ],
  [/^cluster_formation\.(peer_discovery_backend|classic_config)/, "Set `nodes` and `hosts`."],
  [/^management\.path_prefix$/, "Add the prefix in your reverse proxy."],
  [
    /^(default_(user|pass|vhost)$|default_(user_tags|permissions)\.|(management\.)?load_definitions$|definitions\.)/,
    "Declare users and vhosts in the topology; `warren import` converts a definitions file.",
  ],
];

function* checkExtraKeys({ config, version }: BrokerConfig) {
  if (version && "cluster_partition_handling" in config && !getCapabilities(version).partitionHandling) {
    const message = `RabbitMQ ${version} ignores this setting: a minority of nodes always stops serving`;
    yield createWarning(
      "ignored-key",
      ["config", "cluster_partition_handling"],
      message,
      "Remove it with the next change that restarts the broker.",
    );
  }
  for (const [key, value] of Object.entries(config)) {
    const fix = MANAGED_KEYS.find(([pattern]) => pattern.test(key))?.[1];
    if (fix) yield createError("managed-key", ["config", key], "Warren decides this setting", fix);
    if (/#.*'|'.*#/.test(String(value))) {
      yield createError(
        "unquotable-value",
        ["config", key],
        "rabbitmq.conf cannot hold both # and ' in a value",
        "Remove one.",
      );
    }
  }
}

function* checkAuthBackends({ config }: BrokerConfig) {
  const key = findExternalOnlyAuthKey(config);
  if (!key) return;
  yield createError(
    "no-internal-auth",
    ["config", key],
    "no entry of auth_backends both authenticates and authorizes with `internal`, so neither Warren's administrator nor the topology's users could log in",
    `Add \`${getNextAuthKey(config)}: internal\`. RabbitMQ tries the backends in order, so the others keep working.`,
  );
}

const PRIVATE_SUBNETS = new BlockList();
for (const subnet of ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"]) {
  const [network = "", prefix] = subnet.split("/");
  PRIVATE_SUBNETS.addSubnet(network, Number(prefix), isIPv6(network) ? "ipv6" : "ipv4");
}

function* checkExposure(config: BrokerConfig) {
  const { listen, tls, allowPlaintext, allowPublicPeers, hosts, nodes } = config;
  const plaintextFix = "Set `tls`, or accept this with `allowPlaintext: true`.";
  if (!tls && !allowPlaintext && !isLoopback(listen)) {
    yield createError(
      "plaintext",
      ["listen"],
      `passwords and messages would reach ${listen} unencrypted`,
      plaintextFix,
    );
  }
  if (!spansHosts(config)) return;
  if (!tls && !allowPlaintext) {
    yield createError(
      "plaintext",
      ["hosts"],
      "messages would pass between the hosts unencrypted",
      plaintextFix,
    );
  }
  if (hosts.length !== nodes) {
    const message = `there are ${hosts.length} hosts, and \`nodes\` is ${nodes}`;
    yield createError("host-count", ["hosts"], message, "List one host for all nodes, or one for each.");
  }
  for (const [index, { url, address }] of hosts.entries()) {
    const path = ["hosts", index, "address"];
    if (hosts.slice(0, index).some((other) => other.url === url || (address && other.address === address))) {
      yield createError(
        "duplicate-host",
        ["hosts", index],
        "this host is listed twice",
        "Give each node its own host.",
      );
    }
    if (!address) {
      yield createError(
        "peer-address",
        path,
        "the other nodes need this host's address",
        "Give its private IP address.",
      );
    } else if (!allowPublicPeers && !PRIVATE_SUBNETS.check(address, isIPv6(address) ? "ipv6" : "ipv4")) {
      const message = `${address} is not a private address, and the inter-node ports give full control of the broker`;
      yield createError(
        "public-peers",
        path,
        message,
        "Use a private network, or a firewall and `allowPublicPeers: true`.",
      );
    }
  }
}

function* checkPorts(config: BrokerConfig) {
  const { other, ...named } = config.ports;
  for (const [key, configured] of Object.entries({ ...named, ...other })) {
    if (Array.isArray(configured) && configured.length < config.nodes) {
      const path = key in other ? ["ports", "other", key] : ["ports", key];
      yield createError(
        "port-count",
        path,
        `${configured.length} ports are too few for ${config.nodes} nodes`,
        "List one for each node.",
      );
    }
  }
  const usedPorts = new Set<string>();
  for (const { dockerHost, ports } of buildNodeLayouts(config, "").slice(
    0,
    spansHosts(config) ? 1 : undefined,
  )) {
    for (const { external } of ports) {
      const hostPort = `${dockerHost} ${external}`;
      if (usedPorts.has(hostPort) || external > 65535) {
        const problem = usedPorts.has(hostPort) ? "is used twice" : "is above 65535";
        yield createError("port-clash", ["ports"], `port ${external} ${problem}`, "Choose other ports.");
      }
      usedPorts.add(hostPort);
    }
  }
}

/** Returns the findings that the schema cannot express, with paths that start at `broker`. */
export function validateBroker(config: BrokerConfig): Finding[] {
  return [checkSizing, checkExtraKeys, checkAuthBackends, checkExposure, checkPorts].flatMap((check) => [
    ...check(config),
  ]);
}
