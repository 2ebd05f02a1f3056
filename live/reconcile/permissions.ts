import type { Permission } from "../../topology/model/objects.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { Refusal } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";
import { ApiError, UnreachableError } from "../client/management.ts";
import type { Session } from "../client/session.ts";

export interface BrokerInfo {
  version: string;
  operatorPoliciesLocked: boolean;
  /** Whether the internal database authorizes the login user. Undefined on versions that do not report it. */
  isInternalUser?: boolean;
}

async function requestBrokerInfo({ api, connectionConfig }: Session): Promise<BrokerInfo> {
  const name = quoteName(connectionConfig.username);
  const user = await api.get<{ tags: string[]; is_internal_user?: boolean }>("whoami").catch((error) => {
    if (!(error instanceof ApiError) || error.status !== 401) throw error;
    throw new ApiError(
      401,
      `The broker refused ${name}: the password is wrong, or the user has no tag for the management API.`,
    );
  });
  // For any other user the broker filters lists by vhost, and may respond with 404 for a vhost that exists.
  if (!user.tags.includes("administrator")) {
    throw new Refusal(
      `${name} needs the administrator tag to manage vhosts, users and policies. It has only: ${user.tags.join(", ")}.`,
    );
  }
  const overview = await api.get<{ rabbitmq_version: string; is_op_policy_updating_enabled?: boolean }>(
    "overview?disable_stats=true&columns=rabbitmq_version,is_op_policy_updating_enabled",
  );
  return {
    version: overview.rabbitmq_version,
    operatorPoliciesLocked: overview.is_op_policy_updating_enabled === false,
    isInternalUser: user.is_internal_user,
  };
}

const brokerInfoBySession = new WeakMap<Session, Promise<BrokerInfo>>();

/** Read once per session. Throws unless the login user is an administrator. */
export const readBrokerInfo = (session: Session): Promise<BrokerInfo> =>
  brokerInfoBySession.getOrInsertComputed(session, requestBrokerInfo);

export const readVersion = async (session: Session): Promise<string> =>
  (await readBrokerInfo(session)).version;

/** Throws a PlanRefusal unless the login user can open an AMQP connection to the vhost of each of `permissions`. */
export async function assertVhostAccess(session: Session, permissions: Permission[]): Promise<void> {
  const errors = await mapConcurrently(permissions, async (object) => {
    try {
      await (await session.connect(object.vhost)).close();
      return [];
    } catch (error) {
      if (!(error instanceof UnreachableError)) throw error;
      const fix = `In the broker's authorization backend, give ${quoteName(object.user)} configure, write and read on ".*" in that vhost.`;
      return [{ object, reason: `a connection to the vhost failed (${error.message})`, fix }];
    }
  });
  assertNoPlanErrors(errors.flat());
}
