// Brokers that someone else configures: locked operator policies, no statistics, external authentication.
import { createHmac, randomBytes } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Session } from "../../live/client/session.ts";
import { readQueueTotals } from "../../live/state/queue-totals.ts";
import { readDefinitions } from "../../live/state/snapshot.ts";
import { createAmqpClient, createOwnerClient } from "../support/apply.ts";
import { createUniqueName, startBroker } from "../support/broker.ts";

let broker;
beforeAll(async () => {
  broker = await startBroker({
    plugins: ["rabbitmq_event_exchange", "rabbitmq_auth_backend_oauth2"],
    config: [
      "management.restrictions.operator_policy_changes.disabled = true",
      "management.disable_stats = true",
      "management_agent.disable_metrics_collector = true",
      "log.exchange = true",
      "auth_oauth2.resource_server_id = rabbitmq",
    ].join("\n"),
  });
});
afterAll(() => broker?.stop());

const listNames = async (path) => (await broker.api("GET", path)).map(({ name }) => name);

describe("with operator policies locked and statistics off", () => {
  test("a vhost in which the administrator has no permission is read completely", async ({
    onTestFinished,
  }) => {
    const vhost = await broker.vhost();
    const { channel, publish } = await createAmqpClient(broker.connect(vhost));
    await channel.assertExchange("inner", "fanout", { internal: true });
    await channel.bindExchange("inner", "amq.topic", "key");
    await channel.assertQueue("jobs");
    await channel.bindQueue("jobs", "inner", "");
    await channel.assertQueue("exclusive", { exclusive: true, durable: false });
    await channel.bindQueue("exclusive", "inner", "");
    await publish("", "jobs", 3);
    const root = await createAmqpClient(broker.connect());
    await root.channel.assertQueue("audit");
    await root.channel.bindQueue("audit", "amq.rabbitmq.event", "none");
    await broker.api("PUT", "users/outsider", { password: "secret", tags: "administrator" });
    const session = new Session({
      managementUrl: new URL(broker.managementUrl).origin,
      username: "outsider",
      password: "secret",
      nodes: [],
    });
    onTestFinished(() => session.close());

    const { exchanges, queues, bindings } = await readDefinitions(session.api);
    expect(await listNames("exchanges/%2F")).toEqual(
      expect.arrayContaining(["amq.rabbitmq.log", "amq.rabbitmq.event"]),
    );
    expect(exchanges).toEqual([
      {
        vhost,
        name: "inner",
        type: "fanout",
        durable: true,
        auto_delete: false,
        internal: true,
        arguments: {},
      },
    ]);
    expect(queues.map(({ name }) => name).sort()).toEqual(["audit", "jobs"]);
    expect(bindings.map(({ source, destination }) => `${source} ${destination}`).sort()).toEqual([
      "amq.rabbitmq.event audit",
      "amq.topic inner",
      "inner jobs",
    ]);
    const totals = await readQueueTotals(session.api, vhost);
    expect(totals.get(JSON.stringify(["queue", vhost, "jobs"]))).toMatchObject({ messages: 3 });
  });

  test("writing or deleting an operator policy is refused before any change, and an equal one is adopted", async () => {
    const vhost = await broker.vhost();
    await broker.ctl(
      "set_operator_policy",
      "-p",
      vhost,
      "--apply-to",
      "queues",
      "cap",
      "^jobs$",
      '{"max-length":5}',
    );
    const owner = createOwnerClient(broker);
    const buildTopology = (queueName, maxLength) => ({
      vhosts: {
        [vhost]: {
          queues: { [queueName]: { type: "classic", maxLength: 9 } },
          operatorPolicies: maxLength
            ? { cap: { pattern: "^jobs$", definition: { "max-length": maxLength } } }
            : {},
        },
      },
    });
    await owner.apply(buildTopology("jobs", 5));
    for (const topology of [buildTopology("other", 6), buildTopology("other", undefined)]) {
      expect((await owner.plan(topology)).refusals).toMatchObject([
        { object: `operator policy "cap" in "${vhost}"`, reason: expect.stringContaining("forbids changes") },
      ]);
      expect((await owner.tryApply(topology)).exitCode).toBe(1);
      expect(await listNames(`queues/${vhost}`)).toEqual(["jobs"]);
    }
  });

  test.each(["classic", "quorum"])("a %s queue is removed only when it is unused", async (type) => {
    const vhost = createUniqueName("vhost");
    const owner = createOwnerClient(broker);
    await owner.apply({ vhosts: { [vhost]: { queues: { jobs: { type, maxLength: 9 } } } } });
    const { channel, publish } = await createAmqpClient(broker.connect(vhost));
    await publish("", "jobs");
    const message = await channel.get("jobs");
    const refused = await owner.tryApply({});
    expect(refused.output).toMatch(/Refused: queue "jobs".*would be deleted with/);
    channel.ack(message);
    await channel.close();
    await owner.apply({});
    expect(await listNames("vhosts")).not.toContain(vhost);
  });
});

describe("with OAuth 2 as the only authentication backend", () => {
  const key = randomBytes(32);
  const setBackends = (backend) =>
    `application:set_env(rabbit, auth_backends, [rabbit_auth_backend_${backend}]).`;

  /** The environment of an administrator with full permissions in `vhosts`. */
  function createLoginEnvironment(vhosts) {
    const scope = vhosts.flatMap((vhost) =>
      ["configure", "write", "read"].map((right) => `rabbitmq.${right}:${vhost}/*`),
    );
    const claims = {
      sub: "deployer",
      aud: "rabbitmq",
      exp: 2 ** 32,
      scope: ["rabbitmq.tag:administrator", ...scope],
    };
    const payload = [{ alg: "HS256", kid: "test" }, claims]
      .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
      .join(".");
    const token = `${payload}.${createHmac("sha256", key).update(payload).digest("base64url")}`;
    const [WARREN_URL, WARREN_AMQP_URL] = [broker.managementUrl, broker.amqpUrl].map(
      (url) => Object.assign(new URL(url), { username: "deployer", password: token }).href,
    );
    return { env: { WARREN_URL, WARREN_AMQP_URL } };
  }

  beforeAll(async () => {
    const jwk = `#{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<"${key.toString("base64url")}">>}`;
    const setKey = `application:set_env(rabbitmq_auth_backend_oauth2, key_config, [{signing_keys, #{<<"test">> => {map, ${jwk}}}}])`;
    await broker.ctl("eval", `${setKey}, ${setBackends("oauth2")}`);
    await expect(broker.api("GET", "whoami")).rejects.toMatchObject({ status: 401 });
  });
  afterAll(() => broker.ctl("eval", setBackends("internal")));

  test("objects are created, changed and removed; rebuilds, users and inaccessible vhosts are refused at preview", async () => {
    const owner = createOwnerClient(broker);
    const login = createLoginEnvironment(["warren.tmp.*", "oauth"]);
    const buildTopology = (queues, users = {}) => ({
      vhosts: { oauth: { defaultQueueType: "classic", exchanges: { events: {} }, queues } },
      users,
    });
    const jobs = { maxLength: 9, bindings: [{ exchange: "events", key: "job" }] };
    await owner.apply(buildTopology({ old: { maxLength: 9 } }), login);
    await owner.apply(buildTopology({ jobs }), login);
    expect(await owner.plan(buildTopology({ jobs }), login)).toMatchObject({ changes: [], exitCode: 0 });

    const reason = expect.stringContaining('"deployer" is authenticated by an external backend');
    const { refusals } = await owner.plan(
      buildTopology({ jobs: { ...jobs, maxLength: 10 } }, { app: {} }),
      login,
    );
    expect(refusals).toMatchObject([
      { object: 'user "app"', reason },
      { object: 'queue "jobs" in "oauth"', reason },
    ]);
    const denied = await owner.tryApply(buildTopology({}), createLoginEnvironment(["warren.tmp.*"]));
    expect(denied.output).toMatch(
      /Refused: permissions of "deployer" in "oauth": a connection to the vhost failed/,
    );
    const withoutLock = await owner.tryApply(buildTopology({}), createLoginEnvironment(["oauth"]));
    expect(withoutLock.output).toMatch(/"deployer" cannot connect to the vhost "warren.tmp.lock"/);
    await owner.apply({}, login);
  });
});
