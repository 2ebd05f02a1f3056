import type { BrokerConfig } from "../config/broker.ts";

export const LOOPBACK = "127.0.0.1";
export const DATA_PATH = "/var/lib/rabbitmq";
export const PORTS = {
  amqp: 5672,
  management: 15672,
  amqps: 5671,
  managementTls: 15671,
  prometheus: 15692,
  prometheusTls: 15691,
};
/** The port mapper and Erlang distribution. */
const PEER_PORTS = [4369, 25672];
/** The port offset between nodes on one host. With it, RabbitMQ's adjacent default ports never collide. */
const PORT_STEP = 100;

export interface Port {
  internal: number;
  external: number;
  ip: string;
}

/** One node's container, host, data location and ports. */
export interface NodeLayout {
  container: string;
  dockerHost?: string;
  hostname: string;
  /** A volume's name, or an absolute path. */
  data: string;
  /** Sorted, as Docker reports them. */
  ports: Port[];
  /** The nodes on other hosts. */
  peers: { host: string; ip: string }[];
}

/** The first node has the bare name, so that a single broker can grow into a cluster. */
export const getIndexedName = (name: string, index: number) => (index === 0 ? name : `${name}-${index + 1}`);
export const getNodeName = ({ hostname }: { hostname: string }) => `rabbit@${hostname}`;
export const isHostDirectory = (data: string) => data.startsWith("/");
export const isLoopback = (ip: string) => ip.startsWith("127.") || ip === "::1";
export const spansHosts = ({ hosts }: BrokerConfig) => hosts.length > 1;
export const formatHostAndPort = (host: string, port: number) =>
  `${host.includes(":") ? `[${host}]` : host}:${port}`;

function buildPorts(config: BrokerConfig, index: number): Port[] {
  const { ports, listen, tls, allowPlaintext, hosts } = config;
  const plaintextIp = allowPlaintext ? listen : LOOPBACK;
  const publishPort = (internal: number, configured: number | number[] | undefined, ip: string): Port[] => {
    const offset = spansHosts(config) ? 0 : index * PORT_STEP;
    const external = typeof configured === "number" ? configured + offset : configured?.[index];
    return external === undefined ? [] : [{ internal, external, ip }];
  };
  const address = spansHosts(config) && hosts[index]?.address;
  return [
    ...publishPort(PORTS.amqp, ports.amqp, plaintextIp),
    ...publishPort(PORTS.management, ports.management, plaintextIp),
    ...publishPort(PORTS.prometheus, ports.prometheus, plaintextIp),
    ...(tls ? publishPort(PORTS.amqps, ports.amqps, listen) : []),
    ...(tls ? publishPort(PORTS.managementTls, ports.managementTls, listen) : []),
    ...Object.entries(ports.other).flatMap(([internal, configured]) =>
      publishPort(Number(internal), configured, plaintextIp),
    ),
    ...(address ? publishPort(tls ? PORTS.prometheusTls : PORTS.prometheus, ports.peerMetrics, address) : []),
    ...(address ? PEER_PORTS.map((port) => ({ internal: port, external: port, ip: address })) : []),
  ].sort((a, b) => a.internal - b.internal);
}

function buildNodeLayout(config: BrokerConfig, name: string, index: number): NodeLayout {
  const { hosts, hostname, dataFolder } = config;
  const isMultiHost = spansHosts(config);
  return {
    container: getIndexedName(name, index),
    dockerHost: hosts[isMultiHost ? index : 0]?.url,
    hostname: getIndexedName(hostname, index),
    data: dataFolder
      ? getIndexedName(dataFolder, isMultiHost ? 0 : index)
      : `${getIndexedName(name, index)}-data`,
    ports: buildPorts(config, index),
    peers: hosts.flatMap(({ address }, peer) =>
      isMultiHost && address && peer !== index ? [{ host: getIndexedName(hostname, peer), ip: address }] : [],
    ),
  };
}

export const buildNodeLayouts = (config: BrokerConfig, name: string): NodeLayout[] =>
  Array.from({ length: config.nodes }, (_, index) => buildNodeLayout(config, name, index));

/** The URL of a container's port, as seen on its Docker host unless `host` names it. */
export function getNodeUrl({ ports }: NodeLayout, scheme: string, internal: number, host?: string): string {
  const { ip, external } = ports.find((port) => port.internal === internal) as Port;
  const local = { "0.0.0.0": LOOPBACK, "::": "::1" }[ip] ?? ip;
  return `${scheme}://${formatHostAndPort(host ?? local, external)}`;
}

/** The first node's URLs for people and applications: its TLS ports, if it has them. */
export function getClientUrls(config: BrokerConfig) {
  const first = buildNodeLayout(config, "", 0);
  const host = config.tls?.serverName;
  return config.tls
    ? {
        managementUrl: getNodeUrl(first, "https", PORTS.managementTls, host),
        amqpUrl: getNodeUrl(first, "amqps", PORTS.amqps, host),
      }
    : {
        managementUrl: getNodeUrl(first, "http", PORTS.management),
        amqpUrl: getNodeUrl(first, "amqp", PORTS.amqp),
      };
}

/** Each node's HOST:PORT addresses on the broker's Docker network. */
export const getInternalAddresses = (config: BrokerConfig) =>
  buildNodeLayouts(config, "").map(({ hostname }) => ({
    amqp: `${hostname}:${PORTS.amqp}`,
    prometheus: `${hostname}:${PORTS.prometheus}`,
  }));

export interface PeerMetrics {
  hosts: NodeLayout["peers"];
  /** HOST:PORT, by the names in `hosts`. */
  targets: string[];
  tls?: { ca: string; serverName: string };
}

/** For a cluster with one node per host. `config.tls` must be loaded. */
export function getPeerMetrics({ hosts, hostname, ports, tls }: BrokerConfig): PeerMetrics {
  const peers = hosts.map(({ address }, index) => ({
    host: getIndexedName(hostname, index),
    ip: address as string,
  }));
  return {
    hosts: peers,
    targets: peers.map(({ host }) => `${host}:${ports.peerMetrics}`),
    tls: tls && { ca: tls.ca, serverName: tls.serverName as string },
  };
}
