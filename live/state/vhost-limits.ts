// Lifts a vhost's `max-queues` or `max-connections` while it would block Warren's own queues or connections. The
// original value is first stored in a global parameter, from which the next run restores it after an interruption.
import type { ChannelModel } from "amqplib";
import { TEMPORARY_PREFIX } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { computeDigest } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import type { ConnectionConfig } from "../client/connection-config.ts";
import { encodePath, ignoreNotFound, type ManagementClient, UnreachableError } from "../client/management.ts";
import type { Session } from "../client/session.ts";
import { readGlobalParameters } from "./global-parameters.ts";
import { holdsLock } from "./lock.ts";

const PARAMETER_PREFIX = `${TEMPORARY_PREFIX}limit.`;

/** This is the stored form too. */
interface LiftedLimit {
  format: 1;
  vhost: string;
  name: "max-queues" | "max-connections";
  value: number;
}

/** A vhost's `max-connections` kept Warren out. */
export class ConnectionLimitError extends UnreachableError {}

const getLimitPath = ({ vhost, name }: LiftedLimit) => encodePath`vhost-limits/${vhost}/${name}`;
const getParameterPath = ({ vhost, name }: LiftedLimit) =>
  encodePath`global-parameters/${PARAMETER_PREFIX + computeDigest([vhost, name])}`;

/** Returns undefined if `vhost` has no such limit. */
async function readLimit(
  api: ManagementClient,
  vhost: string,
  name: LiftedLimit["name"],
): Promise<LiftedLimit | undefined> {
  const limits = await api.find<{ value: Record<string, number> }[]>(encodePath`vhost-limits/${vhost}`);
  const value = limits?.[0]?.value[name] ?? -1;
  return value < 0 ? undefined : { format: 1, vhost, name, value };
}

async function liftLimit(api: ManagementClient, limit: LiftedLimit): Promise<void> {
  await api.put(getParameterPath(limit), { value: limit });
  await api.delete(getLimitPath(limit));
}

/** Keeps a value that was set since the limit was lifted. */
async function restoreLimit(api: ManagementClient, limit: LiftedLimit): Promise<void> {
  if (!(await readLimit(api, limit.vhost, limit.name)))
    await api.put(getLimitPath(limit), { value: limit.value }).catch(ignoreNotFound);
  await api.delete(getParameterPath(limit));
}

async function withLimitsLifted<Result>(
  api: ManagementClient,
  limits: LiftedLimit[],
  callback: () => Promise<Result>,
): Promise<Result> {
  const restoreLimits = () => mapConcurrently(limits, (limit) => restoreLimit(api, limit));
  let result: Result;
  try {
    await mapConcurrently(limits, (limit) => liftLimit(api, limit));
    result = await callback();
  } catch (error) {
    // If the broker is unreachable, the next run restores the limits, and `error` is the one to report.
    await restoreLimits().catch(() => {});
    throw error;
  }
  await restoreLimits();
  return result;
}

/** Runs `callback` while the vhosts of `objects` have no `max-queues`. The caller must hold the broker lock. */
export async function withQueueLimitsLifted<Result>(
  api: ManagementClient,
  objects: { vhost: string }[],
  callback: () => Promise<Result>,
): Promise<Result> {
  const vhosts = new Set(objects.map(({ vhost }) => vhost));
  const limits = await mapConcurrently(vhosts, (vhost) => readLimit(api, vhost, "max-queues"));
  return withLimitsLifted(
    api,
    limits.filter((limit) => limit !== undefined),
    callback,
  );
}

interface ConnectOptions {
  connectionConfig?: ConnectionConfig;
  /** Lifts a limit of 0 too. Only for a caller that knows that no queue or exchange is missing from the vhost. */
  opensClosedVhost?: boolean;
}

/** The end of each session's latest attempt to connect above a limit. Concurrent attempts would read a lifted limit. */
const pendingAttempts = new WeakMap<Session, Promise<unknown>>();

/**
 * Like `Session.connect`. If the vhost is at its `max-connections` and `session` holds the broker lock, lifts the limit
 * for the handshake. Throws a ConnectionLimitError if it may not.
 */
export async function connectToVhost(
  session: Session,
  vhost: string,
  { connectionConfig, opensClosedVhost }: ConnectOptions = {},
): Promise<ChannelModel> {
  const connect = () => session.connect(vhost, connectionConfig);
  async function connectAboveLimit(cause: unknown) {
    const limit =
      cause instanceof UnreachableError && (await readLimit(session.api, vhost, "max-connections"));
    if (!limit) throw cause;
    if (holdsLock(session) && (limit.value > 0 || opensClosedVhost))
      return withLimitsLifted(session.api, [limit], connect);
    throw new ConnectionLimitError(
      `Cannot connect to vhost ${quoteName(vhost)}, whose \`max-connections\` is ${limit.value}. ${cause.message}`,
      { cause },
    );
  }
  return connect().catch((cause) => {
    const attempt = Promise.allSettled([pendingAttempts.get(session)]).then(() => connectAboveLimit(cause));
    pendingAttempts.set(session, attempt);
    return attempt;
  });
}

export const hasLiftedLimits = (snapshot: Snapshot): boolean =>
  readGlobalParameters(snapshot, PARAMETER_PREFIX).size > 0;

/** Restores the limits that an interrupted run left lifted. */
export async function restoreLiftedLimits(api: ManagementClient, snapshot: Snapshot): Promise<void> {
  // Sequential, because the broker stores all limits of a vhost in one parameter.
  for (const limit of readGlobalParameters(snapshot, PARAMETER_PREFIX).values())
    await restoreLimit(api, limit as unknown as LiftedLimit);
}
