// Rebuilds, moves and removals on brokers that restrict the management API, as managed services do.
import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { startLatePublishers } from "../support/late-publishers.ts";
import { buildQueueConfig, createRange, createRebuildFixture, ROUTE } from "../support/rebuild-fixture.ts";

const LOCKED_POLICIES = "management.restrictions.operator_policy_changes.disabled = true";
/** Authenticates AMQP clients that are not in the internal database, as LDAP and OAuth do. */
const EXTERNAL_BACKEND = `
  Forms = [element(2, erl_parse:parse_form(element(2, erl_scan:string(Line)))) || Line <- [
    "-module(external_backend).",
    "-export([user_login_authentication/2, check_vhost_access/3, check_resource_access/4, expiry_timestamp/1]).",
    "user_login_authentication(Name, _) -> {ok, {auth_user, Name, [], fun() -> none end}}.",
    "check_vhost_access(_, _, _) -> true.",
    "check_resource_access(_, _, _, _) -> true.",
    "expiry_timestamp(_) -> never."]],
  {ok, Module, Binary} = compile:forms(Forms),
  code:load_binary(Module, "", Binary),
  application:set_env(rabbit, auth_backends, [rabbit_auth_backend_internal, Module]).`;

describe.each([
  ["management.disable_stats = true", true],
  ["management_agent.disable_metrics_collector = true", false],
])("with locked operator policies and %s", (setting, isCollectorRunning) => {
  let broker;
  beforeAll(async () => {
    broker = await startBroker({ config: `${LOCKED_POLICIES}\n${setting}` });
    await broker.ctl("eval", EXTERNAL_BACKEND);
  });
  afterAll(() => broker?.stop());

  const setOperatorPolicy = (vhost, definition) =>
    broker.ctl("set_operator_policy", "-p", vhost, "managed", ".*", JSON.stringify(definition));
  const getExternalUrl = (vhost) =>
    Object.assign(new URL(`${broker.amqpUrl}/${vhost}`), { username: "external" }).href;

  async function expectRebuildWithoutLoss(fixture, url) {
    const publishers = await startLatePublishers(url, "work");
    expect((await fixture.apply({ work: buildQueueConfig("quorum") })).output).toContain("(disconnect)");
    const confirmedBodies = await publishers.stop();
    expect([...confirmedBodies.difference(new Set(await fixture.readBodies("work")))]).toEqual([]);
    await fixture.expectNoTemporaryObjects();
  }

  test("Disconnect mode finds publishers that have just connected", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    await expectRebuildWithoutLoss(fixture, `${broker.amqpUrl}/${fixture.vhost}`);
  });

  test(`a rebuild with externally authenticated publishers ${isCollectorRunning ? "loses nothing" : "is refused"}`, async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    if (isCollectorRunning) return expectRebuildWithoutLoss(fixture, getExternalUrl(fixture.vhost));
    await startLatePublishers(getExternalUrl(fixture.vhost), "work");
    const result = await fixture.tryApply({ work: buildQueueConfig("quorum") });
    expect(result).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("Cannot list every client connection"),
    });
    expect(await fixture.queue("work")).toMatchObject({ type: "classic" });
    await fixture.expectNoTemporaryObjects();
  });

  test("a rebuild, a move and a removal work under an operator policy that sets no limit", async () => {
    const queues = {
      work: buildQueueConfig("classic"),
      old: { type: "classic" },
      spare: { type: "classic" },
    };
    const fixture = await createRebuildFixture(broker, isCollectorRunning ? "disconnect" : "pause", queues);
    await setOperatorPolicy(fixture.vhost, { "queue-version": 2 });
    const { publish } = await createAmqpClient(broker.connect(fixture.vhost));
    await Promise.all([publish(ROUTE.exchange, ROUTE.key, 5), publish("", "old", 3)]);
    await fixture.apply(
      { work: buildQueueConfig("quorum"), new: { type: "quorum" } },
      { retired: { old: { moveTo: "new" } } },
    );
    expect((await fixture.readBodies("work")).map(Number)).toEqual(createRange(5));
    expect((await fixture.readBodies("new")).map(Number)).toEqual(createRange(3));
    await expect(fixture.queue("spare")).rejects.toMatchObject({ status: 404 });
    expect((await fixture.queue("old")).policy).toContain(".forward.");
    await fixture.expectNoTemporaryObjects();
  });

  test("a vhost is removed only when its queues have no consumer", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    const { channel, connection } = await createAmqpClient(broker.connect(fixture.vhost));
    await channel.consume("work", () => {});
    expect(await fixture.user.tryApply({ vhosts: {} })).toMatchObject({
      exitCode: 1,
      output: expect.stringContaining("1 consumer"),
    });
    await connection.close();
    await fixture.user.apply({ vhosts: {} });
    await expect(fixture.queue("work")).rejects.toMatchObject({ status: 404 });
    await broker.api("PUT", `vhosts/${fixture.vhost}`, {});
  });

  if (!isCollectorRunning) return;

  test("an operator policy that would limit the temporary queues is refused before any change", async () => {
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    await setOperatorPolicy(fixture.vhost, { "max-length": 100 });
    await (await createAmqpClient(broker.connect(fixture.vhost))).publish("", "work", 5);
    const { exitCode, output } = await fixture.tryApply({ work: buildQueueConfig("quorum") });
    expect(exitCode).toBe(1);
    expect(output).toContain('operator policy "managed" would apply max-length');
    expect(output).not.toContain("Starting");
    expect(await fixture.readBodies("work")).toHaveLength(5);
    await fixture.expectNoTemporaryObjects();
  });

  test("a rebuild that version 0.1.0 could not finish there is recovered", async () => {
    const definitions = JSON.parse(
      readFileSync(new URL("../fixtures/0.1.0/locked-policies-rebuild.json", import.meta.url), "utf8"),
    );
    await broker.api("POST", "definitions", definitions);
    const [{ name: vhost }] = definitions.vhosts;
    await broker.api("PUT", `permissions/${vhost}/admin`, { configure: ".*", write: ".*", read: ".*" });
    const fixture = await createRebuildFixture(broker, "disconnect", { work: buildQueueConfig("classic") });
    await fixture.expectNoTemporaryObjects();
    expect(await broker.api("GET", `queues/${vhost}/work`)).toMatchObject({ type: "quorum" });
  });
});
