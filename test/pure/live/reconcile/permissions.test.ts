import { expect, test } from "vitest";
import { ApiError, UnreachableError } from "../../../../live/client/management.ts";
import { assertVhostAccess, readBrokerInfo } from "../../../../live/reconcile/permissions.ts";

const connectionConfig = { username: "me" };
const createSession = (get) => ({ connectionConfig, api: { get } });

test("a user without the administrator tag is refused", async () => {
  const session = createSession(async () => ({ tags: ["policymaker"] }));
  await expect(readBrokerInfo(session)).rejects.toThrow(
    '"me" needs the administrator tag to manage vhosts, users and policies. It has only: policymaker.',
  );
});

test("a 401 names the user and the possible causes", async () => {
  const session = createSession(() => Promise.reject(new ApiError(401, "")));
  await expect(readBrokerInfo(session)).rejects.toThrow('The broker refused "me": the password is wrong');
});

test("the broker's information is read once per session", async () => {
  const paths = [];
  const session = createSession(async (path) => {
    paths.push(path.split("?")[0]);
    return { tags: ["administrator"], rabbitmq_version: "4.3.6", is_op_policy_updating_enabled: false };
  });
  await readBrokerInfo(session);
  expect(await readBrokerInfo(session)).toEqual({ version: "4.3.6", operatorPoliciesLocked: true });
  expect(paths).toEqual(["whoami", "overview"]);
});

test("a vhost that refuses the login user's connection is refused", async () => {
  const session = { connect: () => Promise.reject(new UnreachableError("denied")) };
  await expect(
    assertVhostAccess(session, [{ kind: "permission", vhost: "shop", user: "me" }]),
  ).rejects.toThrow('Refused: permissions of "me" in "shop": a connection to the vhost failed (denied).');
});
