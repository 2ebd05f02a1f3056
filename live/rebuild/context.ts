import { randomBytes } from "node:crypto";
import type { BrokerObject, User } from "../../topology/model/objects.ts";
import { hashPassword } from "../../topology/rabbitmq/passwords.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { ConnectionPair } from "../amqp/connection-pair.ts";
import { watchResourceAlarm } from "../amqp/publisher.ts";
import { type ManagementClient, UnreachableError } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import type { Session } from "../client/session.ts";
import { type BrokerFeatures, readBrokerFeatures } from "../state/broker-features.ts";
import { connectToVhost } from "../state/vhost-limits.ts";
import type { Journal } from "./journal.ts";
import { createDisposableName } from "./names.ts";

/** The clients and the state of one journaled operation. */
export interface RebuildContext<OwnJournal = Journal> {
  session: Session;
  api: ManagementClient;
  features: BrokerFeatures;
  vhost: string;
  journal: OwnJournal;
  execution: ExecutionContext;
  /** The user of `connections`, which are neither paused nor closed with the vhost's clients. */
  username: string;
  connections: ConnectionPair;
}

/** Runs `callback` with connections of a temporary user that may publish any `user_id`. */
export async function withRebuildContext<OwnJournal extends Journal, Result>(
  session: Session,
  journal: OwnJournal,
  execution: ExecutionContext,
  callback: (context: RebuildContext<OwnJournal>) => Promise<Result>,
): Promise<Result> {
  const { api, connectionConfig } = session;
  const { vhost } = journal;
  const username = createDisposableName();
  const password = randomBytes(24).toString("hex");
  const user: User = { kind: "user", name: username, tags: ["impersonator"], limits: {} };
  const openConnection = () =>
    connectToVhost(session, vhost, {
      connectionConfig: { ...connectionConfig, username, password },
      opensClosedVhost: true,
    });
  const features = await readBrokerFeatures(api);
  try {
    await putObject(api, { ...user, passwordHash: hashPassword(password) });
    await putObject(api, {
      kind: "permission",
      vhost,
      user: username,
      configure: ".*",
      write: ".*",
      read: ".*",
    });
    const connections = new ConnectionPair(...(await Promise.all([openConnection(), openConnection()])));
    return await withAlarmWatch(connections, () =>
      callback({ session, api, features, vhost, journal, execution, username, connections }),
    );
  } finally {
    await deleteObject(api, user).catch(() => {});
  }
}

/** Closes `connections` after `callback`, or on a resource alarm: a blocked connection answers no call, so a step would hang. */
async function withAlarmWatch<Result>(
  connections: ConnectionPair,
  callback: () => Promise<Result>,
): Promise<Result> {
  let alarmError: Error | undefined;
  const stopWatching = watchResourceAlarm(connections.writing, (error) => {
    alarmError = error;
    connections.close();
  });
  try {
    return await callback();
  } catch (error) {
    // amqplib's own error does not name the cause.
    throw (
      alarmError ??
      (connections.isLost
        ? new UnreachableError("The connection to the broker was lost.", { cause: error })
        : error)
    );
  } finally {
    stopWatching();
    await connections.close();
  }
}

export const putObjects = (api: ManagementClient, objects: BrokerObject[]) =>
  mapConcurrently(objects, (object) => putObject(api, object));

export const deleteObjects = (api: ManagementClient, objects: BrokerObject[]) =>
  mapConcurrently(objects, (object) => deleteObject(api, object));
