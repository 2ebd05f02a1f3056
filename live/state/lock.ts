import { hostname } from "node:os";
import type { ChannelModel } from "amqplib";
import pRetry from "p-retry";
import { parseInput } from "../../config/issues.ts";
import { duration } from "../../config/units.ts";
import { TEMPORARY_PREFIX } from "../../topology/model/objects.ts";
import { Refusal } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { waitUntil } from "../../util/polling.ts";
import { quoteName } from "../../util/text.ts";
import { openChannel, RESOURCE_LOCKED } from "../amqp/connection-pair.ts";
import { encodePath, UnreachableError } from "../client/management.ts";
import type { Session } from "../client/session.ts";

// The lock is an exclusive queue, which the broker deletes when its connection closes. It has a vhost of its own
// because every other may be closed to connections, at its queue limit or about to be deleted.
export const LOCK_VHOST = `${TEMPORARY_PREFIX}lock`;
const LOCK_QUEUE = "lock";
/** Each waiting run is a consumer of this queue. */
const WAITERS_QUEUE = "waiters";
const HOLDER_ARGUMENT = "warren-holder";
const CLASSIC = { "x-queue-type": "classic" };
const DEFAULT_TIMEOUT = "10m";

export interface LockOptions {
  /** Receives the progress message, and aborts the wait. */
  context?: ExecutionContext;
  /** The stack that this run updates, for the messages of waiting runs. */
  owner?: string;
}

async function connectToLockVhost(session: Session): Promise<ChannelModel> {
  await session.api.put(encodePath`vhosts/${LOCK_VHOST}`, {
    description: "Exists while Warren changes this broker",
  });
  return session.connect(LOCK_VHOST).catch(async (cause) => {
    if (!(cause instanceof UnreachableError)) throw cause;
    // The broker grants access only to the user that created the vhost, so another needs it for the next attempt.
    // This fails for a user of an external backend, which must allow the vhost itself.
    const permissionPath = encodePath`permissions/${LOCK_VHOST}/${session.connectionConfig.username}`;
    await session.api.put(permissionPath, { configure: ".*", write: ".*", read: ".*" }).catch(() => {});
    throw new UnreachableError(
      `${quoteName(session.connectionConfig.username)} cannot connect to the vhost ${quoteName(LOCK_VHOST)}, which holds Warren's lock. ${cause.message}`,
      { cause },
    );
  });
}

/** Returns false if another connection holds the lock. */
async function tryDeclareLock(connection: ChannelModel, owner?: string): Promise<boolean> {
  const holder = `${owner === undefined ? "" : `stack ${quoteName(owner)}, `}process ${process.pid} on ${hostname()}, since ${new Date().toISOString()}`;
  const channel = await openChannel(connection);
  const options = { exclusive: true, durable: false, arguments: { ...CLASSIC, [HOLDER_ARGUMENT]: holder } };
  return channel.assertQueue(LOCK_QUEUE, options).then(
    () => true,
    (error) => (error.code === RESOURCE_LOCKED ? false : Promise.reject(error)),
  );
}

async function describeHolder({ api }: Session): Promise<string> {
  const queue = await api.find<{ arguments?: Record<string, string> }>(
    `${encodePath`queues/${LOCK_VHOST}/${LOCK_QUEUE}`}?disable_stats=true`,
  );
  const holder = queue?.arguments?.[HOLDER_ARGUMENT];
  return `Another Warren run is changing this broker${holder ? ` (${holder})` : ""}.`;
}

/** Retries when the connection fails, because the previous holder may be deleting the vhost. */
function acquireLock(session: Session, { context, owner }: LockOptions): Promise<ChannelModel> {
  const timeout = process.env.WARREN_LOCK_TIMEOUT || DEFAULT_TIMEOUT;
  const deadline = Date.now() + parseInput(duration, timeout, ["WARREN_LOCK_TIMEOUT"]);
  const { log = console.error, signal } = context ?? {};

  async function waitForLock(connection: ChannelModel): Promise<void> {
    const channel = await openChannel(connection);
    await channel.assertQueue(WAITERS_QUEUE, { arguments: CLASSIC });
    await channel.consume(WAITERS_QUEUE, () => {});
    log(`${await describeHolder(session)} Waiting up to ${timeout}.`);
    const polling = { timeoutMs: deadline - Date.now(), signal, minIntervalMs: 100, maxIntervalMs: 500 };
    if (!(await waitUntil(() => tryDeclareLock(connection, owner), polling)))
      throw new Refusal(
        `${await describeHolder(session)} It did not finish within ${timeout}. Try again later, or raise WARREN_LOCK_TIMEOUT.`,
      );
    await channel.close();
  }

  async function connectAndAcquire(): Promise<ChannelModel> {
    const connection = await connectToLockVhost(session);
    try {
      if (!(await tryDeclareLock(connection, owner))) await waitForLock(connection);
      return connection;
    } catch (error) {
      await connection.close().catch(() => {});
      throw error;
    }
  }

  return pRetry(connectAndAcquire, {
    retries: 5,
    minTimeout: 150,
    signal,
    shouldRetry: ({ error }) => !(error instanceof Refusal),
  });
}

/** Deleting the vhost would also close the connection of the next holder, so only the last run deletes it. */
async function releaseLock({ api }: Session, connection: ChannelModel): Promise<void> {
  const hasWaiters = await openChannel(connection)
    .then((channel) => channel.checkQueue(WAITERS_QUEUE))
    .then(({ consumerCount }) => consumerCount > 0)
    .catch(() => false);
  await (hasWaiters ? connection.close() : api.delete(encodePath`vhosts/${LOCK_VHOST}`));
}

export interface Lock {
  held: boolean;
  /** A restart of the session's node releases the lock. This acquires it again. */
  reacquire(): Promise<void>;
}

const locks = new WeakMap<Session, Lock>();

export const holdsLock = (session: Session): boolean => locks.get(session)?.held ?? false;

/** Runs `work` while no other run may change the broker. Throws a Refusal after waiting for WARREN_LOCK_TIMEOUT. */
export async function withLock<Result>(
  session: Session,
  work: (lock: Lock) => Promise<Result>,
  options: LockOptions = {},
): Promise<Result> {
  let connection: ChannelModel | undefined;
  const lock: Lock = {
    held: false,
    async reacquire() {
      if (lock.held) return;
      connection = (await acquireLock(session, options)).once("close", () => {
        lock.held = false;
      });
      lock.held = true;
    },
  };
  await lock.reacquire();
  locks.set(session, lock);
  try {
    return await work(lock);
  } finally {
    locks.delete(session);
    // If this fails, closing the session releases the lock, and the next run deletes the vhost.
    if (connection && lock.held) await releaseLock(session, connection).catch(() => {});
  }
}
