import { X509Certificate } from "node:crypto";
import type { BrokerConfig } from "../config/broker.ts";
import { getEnabledPlugins, getImageName, getMemoryWatermark, type VersionedBrokerConfig } from "./broker.ts";
import { DATA_PATH, getIndexedName, getNodeName, type NodeLayout, PORTS } from "./nodes.ts";

/** Readable by the broker alone. */
const PRIVATE_DIRECTORY = "/etc/warren/private";
export const PLUGIN_DIRECTORY = "/etc/warren/plugins";
const CLIENT_AUTHENTICATION = "1.3.6.1.5.5.7.3.2";

/** RabbitMQ's own tools start an Erlang node each time, and as root can leave a cookie that fails the boot. */
export const IS_SERVING = ["bash", "-c", `</dev/tcp/127.0.0.1/${PORTS.amqp}`];

// Docker copies files in as root, so the script transfers them to the broker's user.
const BOOT_SCRIPT = `set -e
chown -R rabbitmq ${PRIVATE_DIRECTORY}
install -o rabbitmq -m 400 ${PRIVATE_DIRECTORY}/cookie ${DATA_PATH}/.erlang.cookie
install -o rabbitmq -m 400 ${PRIVATE_DIRECTORY}/rabbitmq.conf /etc/rabbitmq/conf.d/90-warren.conf
if [ -d ${PLUGIN_DIRECTORY} ]; then
  cp ${PLUGIN_DIRECTORY}/* "$(dirname "$(readlink -f "$(command -v rabbitmq-server)")")/../plugins"
fi
exec docker-entrypoint.sh rabbitmq-server`;

function buildTlsSettings({ tls, ports }: BrokerConfig) {
  if (!tls) return {};
  const buildListener = (prefix: string, clientCertificates: boolean) => ({
    [`${prefix}.cacertfile`]: `${PRIVATE_DIRECTORY}/ca.pem`,
    [`${prefix}.certfile`]: `${PRIVATE_DIRECTORY}/cert.pem`,
    [`${prefix}.keyfile`]: `${PRIVATE_DIRECTORY}/key.pem`,
    [`${prefix}.verify`]: clientCertificates ? "verify_peer" : "verify_none",
    [`${prefix}.fail_if_no_peer_cert`]: clientCertificates,
  });
  return {
    "listeners.ssl.default": PORTS.amqps,
    "management.ssl.port": PORTS.managementTls,
    ...buildListener("ssl_options", tls.clientCertificates),
    ...buildListener("management.ssl", tls.clientCertificates),
    ...(ports.peerMetrics && {
      "prometheus.tcp.port": PORTS.prometheus,
      "prometheus.ssl.port": PORTS.prometheusTls,
      // Prometheus has no certificate of its own, and must not be given the broker's key.
      ...buildListener("prometheus.ssl", false),
    }),
  };
}

/** A node joins those before it, so adding nodes changes nothing for the ones that run. */
function buildDiscoverySettings({ hostname }: BrokerConfig, index: number) {
  if (index === 0) return {};
  const peers = Array.from({ length: index + 1 }, (_, peer) => [
    `cluster_formation.classic_config.nodes.${peer + 1}`,
    getNodeName({ hostname: getIndexedName(hostname, peer) }),
  ]);
  return { "cluster_formation.peer_discovery_backend": "classic_config", ...Object.fromEntries(peers) };
}

export function renderRabbitmqConf(config: BrokerConfig, index: number): string {
  const settings = {
    // Sizes are whole bytes: given a fraction with a unit, the broker boots with its default.
    "vm_memory_high_watermark.absolute": getMemoryWatermark(config),
    total_memory_available_override_value: config.memory,
    "disk_free_limit.absolute": config.diskFreeLimit,
    // 4.3 calls this max_channels_per_connection and accepts both. Changing the key would restart its nodes.
    channel_max: config.channelMax,
    heartbeat: config.heartbeat / 1000,
    max_message_size: config.maxMessageSize,
    consumer_timeout: config.consumerTimeout,
    "management.tcp.port": PORTS.management,
    // With definitions to load, even none, the first boot creates no `guest`. Data from elsewhere may have one.
    load_definitions: "/etc/warren/definitions.json",
    "loopback_users.guest": true,
    // Ignored from 4.3, where Raft stops a minority from serving.
    cluster_partition_handling: "pause_minority",
    ...buildDiscoverySettings(config, index),
    ...buildTlsSettings(config),
    ...config.config,
  };
  const quoteValue = (value: unknown) => (String(value).includes("#") ? `'${value}'` : value);
  return Object.entries(settings)
    .map(([key, value]) => `${key} = ${quoteValue(value)}\n`)
    .join("");
}

/** Nodes trust what the authority signed, whatever name it has: their host names are private to the cluster. */
function renderDistributionOptions(cert: string): string {
  const files = `{cacertfile,"${PRIVATE_DIRECTORY}/ca.pem"},{certfile,"${PRIVATE_DIRECTORY}/cert.pem"},{keyfile,"${PRIVATE_DIRECTORY}/key.pem"}`;
  const isMutual = new X509Certificate(cert).keyUsage?.includes(CLIENT_AUTHENTICATION) ?? true;
  const clients = isMutual ? "{verify,verify_peer},{fail_if_no_peer_cert,true}" : "{verify,verify_none}";
  return `[{server,[${files},${clients}]},{client,[${files},{verify,verify_peer},{server_name_indication,disable}]}].\n`;
}

export const encryptsPeers = ({ tls, nodes }: BrokerConfig) => tls !== undefined && nodes > 1;

/** A file that Docker copies into a container before it starts: text, or a local plugin archive. */
export type Upload =
  | { file: string; content: string; permissions: string }
  | { file: string; source: string; sourceHash: string };

export type ContainerSettings = ReturnType<typeof buildContainerSettings>;

/** The files that a node boots with. `config.tls` must hold PEM text. */
export function buildContainerFiles(config: BrokerConfig, index: number, cookie: string) {
  const { tls } = config;
  const publicFiles = {
    "/etc/rabbitmq/enabled_plugins": `[${getEnabledPlugins(config)}].\n`,
    "/etc/warren/definitions.json": "{}\n",
  };
  const privateFiles = {
    // Extra keys may hold passwords.
    "rabbitmq.conf": renderRabbitmqConf(config, index),
    cookie,
    ...(tls && { "ca.pem": tls.ca, "cert.pem": tls.cert, "key.pem": tls.key }),
    ...(tls && encryptsPeers(config) && { "distribution.conf": renderDistributionOptions(tls.cert) }),
  };
  return [
    ...Object.entries(publicFiles).map(([file, content]) => ({ file, content, permissions: "0644" })),
    ...Object.entries(privateFiles).map(([name, content]) => ({
      file: `${PRIVATE_DIRECTORY}/${name}`,
      content,
      permissions: "0600",
    })),
  ];
}

function buildEnvironment(config: BrokerConfig): string[] {
  const distribution = encryptsPeers(config)
    ? `-proto_dist inet_tls -ssl_dist_optfile ${PRIVATE_DIRECTORY}/distribution.conf`
    : "";
  // New quorum queues span every node. 3.13 has no key for it in rabbitmq.conf.
  const replicas =
    "quorum_queue.initial_cluster_size" in config.config ? "" : "-rabbit quorum_cluster_size 5";
  return [
    `RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=${`${replicas} ${distribution}`.trim()}`,
    `RABBITMQ_CTL_ERL_ARGS=${`+S 1 +sbwt none +sbwtdcpu none +sbwtdio none ${distribution}`.trim()}`,
  ];
}

/** The settings of a node's container that only a new container can change, under the Docker provider's names. */
export function buildContainerSettings(config: VersionedBrokerConfig, node: NodeLayout) {
  const { nofile, logs } = config;
  const mebibytes = Math.ceil(config.memory / 2 ** 20);
  const stopSeconds = Math.ceil(config.stopTimeout / 1000);
  return {
    name: node.container,
    image: getImageName(config),
    hostname: node.hostname,
    command: ["sh", "-c", BOOT_SCRIPT],
    envs: buildEnvironment(config),
    ports: node.ports.map((port) => ({ ...port, protocol: "tcp" })),
    hosts: node.peers,
    memory: mebibytes,
    memorySwap: mebibytes,
    ulimits: [{ name: "nofile", soft: nofile, hard: nofile }],
    logDriver: "json-file",
    logOpts: { "max-size": String(logs.maxSize), "max-file": String(logs.maxFiles) },
    stopTimeout: stopSeconds,
    // Without it the provider kills the node at once.
    destroyGraceSeconds: stopSeconds,
    healthcheck: {
      tests: ["CMD", ...IS_SERVING],
      interval: "10s",
      timeout: "5s",
      retries: 3,
      startPeriod: "5m0s",
    },
  };
}
