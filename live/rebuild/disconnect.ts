// Disconnect mode: sets a vhost's `max-connections` to 0 and closes its client connections.
import { setTimeout as sleep } from "node:timers/promises";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal, UserError } from "../../util/errors.ts";
import { waitUntil } from "../../util/polling.ts";
import { quoteName } from "../../util/text.ts";
import { ApiError, encodePath, ignoreNotFound, type ManagementClient } from "../client/management.ts";
import { CONNECTION_LIST_LAG_MS, ConnectionLister } from "../state/connections.ts";
import { assertVhostClosable } from "./connection-queues.ts";
import type { RebuildContext } from "./context.ts";
import type { Journal } from "./journal.ts";
import { startRenewingLeases } from "./queue-leases.ts";

/** After this time, a connection that has not answered the close has no channels left. */
const CLOSE_HANDSHAKE_TIMEOUT_MS = 1000;
const DISCONNECT_TIMEOUT_MS = 120_000;
/** The time that a connection takes to be registered after it has passed the connection limit. */
const REGISTRATION_DELAY_MS = 50;

/** Closes the vhost's client connections, and resolves when none is left. */
export type CloseConnections = () => Promise<void>;

const getLimitPath = (vhost: string) => encodePath`vhost-limits/${vhost}/max-connections`;

export async function readConnectionLimit(api: ManagementClient, vhost: string): Promise<number | null> {
  const limits = await api.get<{ value: Record<string, number> }[]>(encodePath`vhost-limits/${vhost}`);
  return limits[0]?.value["max-connections"] ?? null;
}

export function restoreConnectionLimit(
  api: ManagementClient,
  { vhost, connectionLimit }: Journal,
): Promise<void> {
  return connectionLimit === null
    ? api.delete(getLimitPath(vhost))
    : api.put(getLimitPath(vhost), { value: connectionLimit });
}

/** Throws a Refusal if the broker has a connection that can be neither listed nor closed. */
export async function assertConnectionsListable(
  lister: ConnectionLister,
  timeoutMs = CONNECTION_LIST_LAG_MS,
): Promise<void> {
  const isListable = async () => {
    const { isComplete, isCollectorRunning } = await lister.listConnections();
    return isComplete || isCollectorRunning;
  };
  if (await waitUntil(isListable, { timeoutMs, minIntervalMs: 50 })) return;
  throw new Refusal(
    "Cannot list every client connection: the broker's metrics collector is off, and some clients are not internal users. " +
      "Set management_agent.disable_metrics_collector = false, or stop the LDAP and OAuth clients, then retry.",
  );
}

/** Returns a function that asks the broker to close a connection, and returns whether the broker found it. */
function createConnectionCloser(api: ManagementClient): (name: string) => Promise<boolean> {
  let canUseLiveLookup = true;
  return async (name) => {
    const path = encodePath`connections/${name}`;
    try {
      if (canUseLiveLookup) return await api.delete(`${path}?disable_stats=true`).then(() => true);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 500)) throw error;
      // A 3.13 cluster fails to look up another node's connection. Its statistics list it within five seconds.
      canUseLiveLookup = false;
    }
    return (await api.request("DELETE", path).then(() => true, ignoreNotFound)) ?? false;
  };
}

/** Call this when the vhost has stopped accepting connections. */
function createVhostCloser(
  { api, vhost, username, execution }: RebuildContext,
  lister: ConnectionLister,
): CloseConnections {
  const collectorDeadline = Date.now() + CONNECTION_LIST_LAG_MS;
  const closeTimes = new Map<string, number>();
  const closeConnection = createConnectionCloser(api);
  const closeListedConnections = async () => {
    const isLagOver = Date.now() > collectorDeadline;
    const { connections, isComplete, isCollectorRunning } = await lister.listConnections();
    const names = connections
      .filter((connection) => connection.vhost === vhost && connection.user !== username)
      .map(({ name }) => name);
    await mapConcurrently(names, async (name) => {
      if (!closeTimes.has(name) && (await closeConnection(name))) closeTimes.set(name, Date.now());
    });
    const isClosed = (name: string) =>
      Date.now() - (closeTimes.get(name) ?? Infinity) > CLOSE_HANDSHAKE_TIMEOUT_MS;
    return (isComplete || (isCollectorRunning && isLagOver)) && names.every(isClosed);
  };
  return async () => {
    if (
      await waitUntil(closeListedConnections, { timeoutMs: DISCONNECT_TIMEOUT_MS, signal: execution.signal })
    )
      return;
    throw new UserError(
      `Timed out after ${DISCONNECT_TIMEOUT_MS / 1000} s waiting for the connections to vhost ${quoteName(vhost)} to close.`,
    );
  };
}

/**
 * Runs `callback` while the vhost has no clients. If it fails, the vhost stays closed until recovery has declared
 * what is missing. `callback` must call `closeConnections` before it deletes anything, because a connection that has
 * just passed the limit is registered a moment later. Throws a Refusal, and closes nothing, if that would delete an
 * exclusive or auto-delete queue with messages.
 */
export async function withClientsDisconnected<Result>(
  context: RebuildContext,
  callback: (closeConnections: CloseConnections) => Promise<Result>,
): Promise<Result> {
  const { api, vhost, journal, features, execution } = context;
  execution.signal.throwIfAborted();
  const lister = new ConnectionLister(api, features.version);
  await assertConnectionsListable(lister);
  using _leases = await startRenewingLeases(context);
  await api.put(getLimitPath(vhost), { value: 0 });
  await sleep(REGISTRATION_DELAY_MS);
  const closeConnections = createVhostCloser(context, lister);
  await assertVhostClosable(context).catch(async (error) => {
    await restoreConnectionLimit(api, journal);
    throw error;
  });
  await closeConnections();
  const result = await callback(closeConnections);
  await restoreConnectionLimit(api, journal);
  return result;
}
