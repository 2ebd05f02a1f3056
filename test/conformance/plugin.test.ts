import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { callTransactionMethod } from "../../live/amqp/raw.ts";
import { buildErlangScript } from "../../live/client/erlang.ts";
import { ERLANG_SOURCES } from "../../live/client/erlang-sources.ts";
import { startAgent } from "../../live/rebuild/agent/client.ts";
import { probeCluster } from "../../live/rebuild/agent/probe.ts";
import { openAmqp10Connection } from "../support/amqp10.ts";
import { createUniqueName, runDocker, startBroker } from "../support/broker.ts";
import { BROKER_VERSIONS } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const PLUGIN_DIRECTORY = fileURLToPath(new URL("../../plugin", import.meta.url));
const STATISTICS_OFF = "management.disable_stats = true\nmanagement_agent.disable_metrics_collector = true";
const DELAY_MS = 600_000;

describe.each(BROKER_VERSIONS)("the plugin on %s, with statistics off", (version) => {
  let broker;
  const isAtLeast = (series) => version.localeCompare(series, "en", { numeric: true }) >= 0;
  const evaluateErlang = (expressions) => broker.ctl("eval", expressions);
  beforeAll(async () => {
    broker = await startBroker({ version, config: STATISTICS_OFF, plugins: ["rabbitmq_amqp1_0"] });
  });
  afterAll(() => broker?.stop());

  /** Returns an agent for a new vhost, and a function that opens a channel there as an application. */
  async function createFixture() {
    const vhost = await broker.vhost();
    const agent = await startAgent({ container: broker.container });
    onTestFinished(() => agent[Symbol.asyncDispose]());
    expect(await agent.runCommand("start", vhost, createUniqueName("warren"), null)).toBe(1);
    async function openChannel(method = "createConfirmChannel") {
      const connection = await amqp.connect(`${broker.amqpUrl}/${vhost}`);
      onTestFinished(() => connection.close());
      return connection[method]();
    }
    return { agent, openChannel };
  }

  async function declareQuorumQueue(channel, args, messageCount, options = {}) {
    await channel.assertQueue("work", { arguments: { "x-queue-type": "quorum", ...args } });
    for (let index = 0; index < messageCount; index++)
      channel.sendToQueue("work", Buffer.from("body"), options);
    await channel.waitForConfirms();
  }

  test("the probe finds every required function", async () => {
    expect(await probeCluster({ container: broker.container })).toEqual({
      nodes: [{ name: "rabbit@rabbit", missingFunctions: [], unpausableClients: [] }],
    });
  });

  test("erlc reports no warning, and the probe covers every import of the compiled modules", async () => {
    await probeCluster({ container: broker.container });
    await runDocker("cp", PLUGIN_DIRECTORY, `${broker.container}:/tmp/plugin`);
    const rabbitDirectory = JSON.parse(await evaluateErlang("filename:dirname(code:which(rabbit))."));
    const compile =
      'erlc -Werror +warn_missing_spec +warn_unused_import -pa "$0" -o /tmp /tmp/plugin/src/*.erl';
    expect(await runDocker("exec", broker.container, "sh", "-c", compile, rabbitDirectory)).toBe("");
    const result = await evaluateErlang(`
      {ok, {_, Beams, Probed}} = application:get_env(warren, build),
      Imports = [Import || File <- filelib:wildcard("/tmp/warren_*.beam"),
                           {ok, {_, [{imports, List}]}} <- [beam_lib:chunks(File, [imports])], Import <- List],
      {[MFA || MFA <- Imports, not lists:keymember(element(1, MFA), 1, Beams),
               not warren_probe:is_exported(MFA) orelse element(1, MFA) =/= erlang, not lists:member(MFA, Probed)],
       lists:member({rabbit_channel_common, do, 2}, Imports),
       lists:member({rabbit_fifo, query_messages_total, 1}, Probed)}.`);
    expect(result).toBe("{[],true,true}");
  });

  test("the probe reports a compile error", async () => {
    const sources = ["-module(warren_probe). -export([undefined_name/0])."];
    const { error } = await probeCluster({ container: broker.container }, sources);
    expect(error).toContain("{undefined_function,{undefined_name,0}}");
  });

  test("the probe reports an AMQP 1.0 client", async () => {
    const vhost = await broker.vhost();
    const socket = await openAmqp10Connection(broker.amqpUrl, vhost);
    onTestFinished(() => void socket.destroy());
    const { nodes } = await probeCluster({ container: broker.container });
    expect(nodes[0].unpausableClients).toEqual([{ vhost, protocol: "AMQP 1.0" }]);
  });

  test("another build's modules survive a probe, and are replaced when the agent starts", async () => {
    await evaluateErlang(`
      {ok, Module, Beam} = compile:forms([{attribute, 1, module, warren_interceptor}]),
      {module, _} = code:load_binary(Module, "other", Beam).`);
    const isOtherLoaded = () => evaluateErlang('code:is_loaded(warren_interceptor) =:= {file, "other"}.');
    expect(await probeCluster({ container: broker.container })).toHaveProperty("nodes");
    expect(await isOtherLoaded()).toBe("true");
    await createFixture();
    expect(await isOtherLoaded()).toBe("false");
  });

  test("the scripts parse", async () => {
    const names = Object.keys(ERLANG_SOURCES).flatMap((path) => /^eval\/(.*)\.erl$/.exec(path)?.[1] ?? []);
    const scripts = names.map((name) => `"${Buffer.from(buildErlangScript(name)).toString("base64")}"`);
    const result = await evaluateErlang(`
      [element(1, erl_parse:parse_exprs(element(2, erl_scan:string(base64:decode_to_string(Script)))))
       || Script <- [${scripts}]].`);
    expect(result).toBe(`[${names.map(() => "ok")}]`);
  });

  test("a connection opened just before a pause is paused, and its publishes are diverted", async () => {
    const { agent, openChannel } = await createFixture();
    const channel = await openChannel();
    await Promise.all([channel.assertQueue("work"), channel.assertQueue("hold")]);
    await agent.runCommand("pause");
    await agent.runCommand("seal_queues", { work: "hold" });
    channel.sendToQueue("work", Buffer.from("body"));
    const confirmed = channel.waitForConfirms().then(() => "confirmed");
    expect(await Promise.race([confirmed, sleep(300, "paused")])).toBe("paused");
    await agent.runCommand("resume");
    await confirmed;
    expect(await agent.runCommand("count_messages", "total", ["work"])).toBe(0);
    expect(await agent.runCommand("count_messages", "total", ["hold"])).toBe(1);
  });

  test("a consumer is detached, and reattached to the new queue", async () => {
    const { agent, openChannel } = await createFixture();
    const channel = await openChannel();
    await declareQuorumQueue(channel, {}, 1);
    const deliveries = [];
    await channel.consume("work", (message) => deliveries.push(message));
    await waitUntil(() => deliveries.length === 1);
    await agent.runCommand("seal_queues", { work: "work" });
    expect(await agent.runCommand("count_messages", "unacknowledged", ["work"])).toBe(1);
    const to = { name: "work", type: "classic", durable: true, autoDelete: false, arguments: {} };
    const swapQueue = () => agent.runCommand("swap_queues", [{ name: "work", to }], null);
    expect(await swapQueue()).toBe(1);
    channel.ackAll();
    await waitUntil(async () => (await swapQueue()) === 0);
    channel.sendToQueue("work", Buffer.from("after"));
    await waitUntil(() => deliveries.length === 2);
    expect(deliveries.map(({ content }) => String(content))).toEqual(["body", "after"]);
  });

  test.each([
    ["classic", {}],
    ["quorum", {}],
    ["quorum", { "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" }],
  ])("a suspended %s queue with %j sends no dead letter until the pause ends", async (type, args) => {
    const { agent, openChannel } = await createFixture();
    const channel = await openChannel();
    await declareQuorumQueue(channel, {}, 0);
    await channel.assertQueue("wait", {
      arguments: { "x-queue-type": type, ...args },
      messageTtl: 1500,
      deadLetterExchange: "",
      deadLetterRoutingKey: "work",
    });
    channel.sendToQueue("wait", Buffer.from("body"));
    await channel.waitForConfirms();
    await agent.runCommand("suspend_sources", ["wait", "missing"], ["work"]);
    const countMessages = () => agent.runCommand("count_messages", "total", ["work"]);
    const countAtSuspension = await countMessages();
    const suspendedWorkers = evaluateErlang(`
      length([Pid || Pid <- processes(), proc_lib:translate_initial_call(Pid) =:= {rabbit_fifo_dlx_worker, init, 1},
                     {status, _, _, [_, suspended | _]} <- [sys:get_status(Pid)]]).`);
    await sleep(2000);
    expect(await suspendedWorkers).toBe("x-overflow" in args ? "1" : "0");
    expect(await countMessages()).toBe(countAtSuspension);
    await agent.runCommand("resume");
    await waitUntil(async () => (await countMessages()) === 1);
  });

  test("an open transaction delivers to the queue that it is redirected to", async () => {
    const { agent, openChannel } = await createFixture();
    const channel = await openChannel();
    await declareQuorumQueue(channel, {}, 0);
    await channel.assertQueue("jobs");
    const transactional = await openChannel("createChannel");
    await callTransactionMethod(transactional, "select");
    transactional.sendToQueue("work", Buffer.from("body"));
    await transactional.checkQueue("work");
    expect(await agent.runCommand("redirect_transactions", { work: "jobs" })).toBe(1);
    expect(await agent.runCommand("swap_queues", [{ name: "work" }], null)).toBe(0);
    await callTransactionMethod(transactional, "commit");
    expect(await channel.get("jobs")).toMatchObject({ fields: { exchange: "", routingKey: "jobs" } });
  });

  test("the queues that closing a connection would delete are counted", async () => {
    const { agent, openChannel } = await createFixture();
    const [slow, other] = [await openChannel(), await openChannel()];
    await declareQuorumQueue(slow, {}, 1);
    await slow.get("work");
    await slow.assertQueue("réponses", { exclusive: true });
    await other.assertQueue("other", { exclusive: true });
    for (const name of ["auto-delete", "shared"]) {
      await slow.assertQueue(name, { autoDelete: true });
      await slow.consume(name, () => {});
    }
    await other.consume("shared", () => {});
    slow.sendToQueue("réponses", Buffer.from("body"));
    await slow.waitForConfirms();
    const countMessages = (selector) => agent.runCommand("count_dependent_messages", selector);
    expect(await countMessages({ unacknowledged: ["work"] })).toEqual({ réponses: 1, "auto-delete": 0 });
    expect(await countMessages("channelless")).toEqual({});
  });

  async function expectDelayedMessagesKept(agent, expectedCount) {
    await waitUntil(
      async () => (await agent.runCommand("count_messages", "unreadable", ["work"])) === expectedCount,
    );
    expect(await agent.runCommand("count_messages", "unacknowledged", ["work"])).toBe(0);
    expect(await agent.runCommand("swap_queues", [{ name: "work" }], null)).toBe(expectedCount);
    expect(await agent.runCommand("count_messages", "total", ["work"])).toBe(expectedCount);
  }

  if (isAtLeast("4.3")) {
    test("a queue with delayed retries is not deleted", async () => {
      const { agent, openChannel } = await createFixture();
      const channel = await openChannel();
      await declareQuorumQueue(
        channel,
        { "x-delayed-retry-type": "all", "x-delayed-retry-min": DELAY_MS },
        5,
      );
      await channel.consume("work", (message) => channel.reject(message, true));
      await expectDelayedMessagesKept(agent, 5);
    });

    test("a consumer that has timed out is not reattached", async () => {
      const { agent, openChannel } = await createFixture();
      const channel = await openChannel();
      await declareQuorumQueue(channel, { "x-consumer-timeout": 1000 }, 1);
      const { promise: cancelled, resolve } = Promise.withResolvers();
      await channel.consume("work", (message) => message === null && resolve());
      await cancelled;
      await channel.purgeQueue("work");
      await agent.runCommand("seal_queues", { work: "work" });
      const to = { name: "work", type: "classic", durable: true, autoDelete: false, arguments: {} };
      expect(await agent.runCommand("swap_queues", [{ name: "work", to }], null)).toBe(0);
      expect(await channel.checkQueue("work")).toMatchObject({ consumerCount: 0 });
    });
  }

  if (isAtLeast("4.4")) {
    test("a queue with scheduled messages is not deleted", async () => {
      const { agent, openChannel } = await createFixture();
      const headers = { "x-opt-delivery-time": Date.now() + DELAY_MS };
      await declareQuorumQueue(await openChannel(), {}, 5, { headers });
      await expectDelayedMessagesKept(agent, 5);
    });
  }
});
