import type { ChannelModel } from "amqplib";
import { UserError } from "../../util/errors.ts";
import { buildAmqpAddress, type ConnectionConfig, getNodeConnectionConfig } from "./connection-config.ts";
import { ManagementClient, UnreachableError } from "./management.ts";
import { openTunnel, type Tunnel } from "./tunnel.ts";

/** Warren's own AMQP connections carry this name, so that it can distinguish them from applications'. */
export const CONNECTION_NAME = "warren";

/** Owns the management API client, AMQP connections and optional SSH tunnel for one broker. */
export class Session {
  readonly api: ManagementClient;
  private readonly connections = new Set<ChannelModel>();
  readonly connectionConfig: ConnectionConfig;
  private readonly tunnel?: Tunnel;

  /** `connectionConfig` must be direct: `withSession` opens the tunnel that a remote broker needs. */
  constructor(connectionConfig: ConnectionConfig, tunnel?: Tunnel) {
    this.connectionConfig = connectionConfig;
    this.tunnel = tunnel;
    this.api = new ManagementClient(connectionConfig);
  }

  /** The connection closes with the session. If it fails, its pending calls reject and it emits `close`. */
  async connect(vhost: string, { username, password } = this.connectionConfig): Promise<ChannelModel> {
    const { connect } = (await import("amqplib")).default;
    const { amqpUrl, tls } = this.connectionConfig;
    if (!amqpUrl)
      throw new UserError("This needs AMQP too. Set WARREN_AMQP_URL, as in amqp://127.0.0.1:5672");
    const options = {
      ...tls,
      noDelay: true,
      timeout: 30_000,
      clientProperties: { connection_name: CONNECTION_NAME },
    };
    const address = buildAmqpAddress(amqpUrl, username, password, vhost);
    const connection = await connect({ ...address, heartbeat: 20 }, options).catch((cause) => {
      throw new UnreachableError(`Cannot connect to ${amqpUrl}: ${cause.message || cause.code}`, { cause });
    });
    this.connections.add(connection);
    connection.on("error", () => {}).once("close", () => this.connections.delete(connection));
    return connection;
  }

  async close(): Promise<void> {
    this.api.close();
    await Promise.allSettled([...this.connections].map((connection) => connection.close()));
    this.tunnel?.close();
  }
}

async function openNodeSession(connectionConfig: ConnectionConfig): Promise<Session> {
  if (!connectionConfig.ssh) return new Session(connectionConfig);
  const tunnel = await openTunnel(connectionConfig);
  return new Session({ ...connectionConfig, ...tunnel.endpoint }, tunnel);
}

/** Opens a session on the first node that responds. Its `connectionConfig.nodes` starts with that node. */
async function openSession(connectionConfig: ConnectionConfig): Promise<Session> {
  if (!connectionConfig.standbys?.length) return openNodeSession(connectionConfig);
  let firstFailure: unknown;
  for (const [index, node] of connectionConfig.nodes.entries()) {
    let session: Session | undefined;
    try {
      const nodes = [node, ...connectionConfig.nodes.filter((other) => other !== node)];
      session = await openNodeSession({ ...getNodeConnectionConfig(connectionConfig, index), nodes });
      await session.api.request("GET", "whoami", undefined, 10_000);
      return session;
    } catch (error) {
      if (session && !(error instanceof UnreachableError)) return session;
      await session?.close();
      firstFailure ??= error;
    }
  }
  throw firstFailure;
}

export async function withSession<Result>(
  connectionConfig: ConnectionConfig,
  work: (session: Session) => Promise<Result>,
): Promise<Result> {
  const session = await openSession(connectionConfig);
  try {
    return await work(session);
  } finally {
    await session.close();
  }
}
