/** A broker container, for what only `docker exec` can do. */
export interface BrokerContainer {
  container: string;
  /** As DOCKER_HOST; absent for the caller's own engine. */
  dockerHost?: string;
}

/** Where one node listens. */
export interface Endpoint {
  /** Without credentials; may have a path prefix. */
  managementUrl: string;
  /** Without credentials or a vhost. */
  amqpUrl: string;
  /** As ssh://[USER@]HOST[:PORT]. The URLs are then as seen from that host, and a session opens a tunnel to them. */
  ssh?: string;
}

/** Everything needed to reach a broker. Plain data, because it is serialised in step inputs and stack outputs. */
export interface ConnectionConfig extends Endpoint {
  username: string;
  password: string;
  /** PEM text. */
  tls?: { ca?: string; cert?: string; key?: string };
  /** Empty unless Warren may run commands inside the broker's containers. */
  nodes: BrokerContainer[];
  /** The second and later nodes of a cluster. A session uses the first node that responds. */
  standbys?: Endpoint[];
}

/** The configuration that connects to the node at `index`, with no failover. */
export const getNodeConnectionConfig = (config: ConnectionConfig, index: number): ConnectionConfig => ({
  ...config,
  ...config.standbys?.[index - 1],
  standbys: undefined,
});

export function buildConnectionUri(
  amqpUrl: string,
  username: string,
  password: string,
  vhost: string,
): string {
  const { protocol, host } = new URL(amqpUrl);
  const [user, secret, path] = [username, password, vhost].map(encodeURIComponent);
  return `${protocol}//${user}:${secret}@${host}/${path}`;
}

/** The arguments of amqplib's `connect`. Unlike a URI, they carry any credentials and vhost name unchanged. */
export function buildAmqpAddress(amqpUrl: string, username: string, password: string, vhost: string) {
  const { protocol, hostname, port } = new URL(amqpUrl);
  return {
    protocol: protocol.slice(0, -1),
    hostname: hostname.replace(/^\[|\]$/g, ""),
    port: port ? Number(port) : undefined,
    username,
    password,
    // amqplib percent-decodes this field.
    vhost: encodeURIComponent(vhost),
  };
}
