// Lists a broker's client connections, including those that opened a moment ago.
//
// From RabbitMQ 4.3, `GET /api/connections` comes from the metrics collector: it lags, and is empty if the collector
// is off. The connections of one user and the total count are still live, so together they show when a list is complete.
import { getCapabilities } from "../../topology/rabbitmq/capabilities.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";

/** The longest that the metrics collector takes to list a new connection, with a margin. */
export const CONNECTION_LIST_LAG_MS = 7000;
/** The user of a shovel's or a federation link's connection that has no credentials. */
const ANONYMOUS_USERNAME = "none";

export interface ClientConnection {
  name: string;
  vhost: string;
  user: string;
}

export interface ConnectionList {
  connections: ClientConnection[];
  /** If false, a connection of a user from LDAP or OAuth may be missing. */
  isComplete: boolean;
  /** If true, no connection older than `CONNECTION_LIST_LAG_MS` is missing. */
  isCollectorRunning: boolean;
}

export class ConnectionLister {
  private readonly api: ManagementClient;
  private readonly version: string;
  /** The users that have been seen with a connection. */
  private readonly usernames = new Set<string>();

  constructor(api: ManagementClient, version: string) {
    this.api = api;
    this.version = version;
  }

  async listConnections(): Promise<ConnectionList> {
    const listed = await this.api.get<ClientConnection[]>(
      "connections?disable_stats=true&columns=name,vhost,user",
    );
    if (getCapabilities(this.version).liveConnectionList)
      return { connections: listed, isComplete: true, isCollectorRunning: true };
    const isCollectorRunning = listed.length > 0;
    for (const { user } of listed) this.usernames.add(user);
    const result = await this.listAndCount();
    if (result.isComplete) return { ...result, isCollectorRunning };
    await this.findConnectedUsers();
    return { ...(await this.listAndCount()), isCollectorRunning };
  }

  /** A connection that is listed both before and after the count was open during it, so equal numbers prove completeness. */
  private async listAndCount(): Promise<Omit<ConnectionList, "isCollectorRunning">> {
    const earlierNames = new Set((await this.listByUser(this.usernames)).map(({ name }) => name));
    const { object_totals: totals } = await this.api.get<{ object_totals: { connections: number } }>(
      "overview?disable_stats=true&columns=object_totals",
    );
    const connections = await this.listByUser(this.usernames);
    const stableCount = connections.filter(({ name }) => earlierNames.has(name)).length;
    return { connections, isComplete: stableCount >= totals.connections };
  }

  private async findConnectedUsers(): Promise<void> {
    const users = await this.api.get<{ name: string }[]>("users?columns=name");
    const candidates = new Set([ANONYMOUS_USERNAME, ...users.map(({ name }) => name)]).difference(
      this.usernames,
    );
    for (const { user } of await this.listByUser(candidates)) this.usernames.add(user);
  }

  private async listByUser(usernames: Iterable<string>): Promise<ClientConnection[]> {
    const lists = await mapConcurrently(usernames, (username) =>
      this.api.get<ClientConnection[]>(encodePath`connections/username/${username}`),
    );
    return lists.flat();
  }
}
