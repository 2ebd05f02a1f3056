import { expect, test, vi } from "vitest";
import { ERLANG_SOURCES } from "../../../../live/client/erlang-sources.ts";
import { startAgent } from "../../../../live/rebuild/agent/client.ts";
import { Pause } from "../../../../live/rebuild/pause.ts";
import { buildQueue, buildRoutingIndex } from "../../../support/rebuild-objects.ts";

vi.mock("../../../../live/rebuild/agent/client.ts");

/** Runs `operation` with an agent that replies `reply` to every command. */
function runWithAgent(operation, { reply = 0, signal = new AbortController().signal } = {}) {
  const runCommand = vi.fn(async () => reply);
  const dispose = vi.fn();
  vi.mocked(startAgent).mockResolvedValue({ runCommand, [Symbol.asyncDispose]: dispose });
  const context = {
    session: { connectionConfig: { nodes: [{ container: "broker" }] } },
    api: {
      get: async () => [{ name: "wait", type: "classic", arguments: { "x-dead-letter-exchange": "" } }],
    },
    features: { version: "4.3.6" },
    vhost: "shop",
    username: "warren",
    journal: { connectionLimit: null },
    execution: { signal },
  };
  return { runCommand, dispose, result: Pause.withAgent(context, async () => {}, operation) };
}

test("a swap that finds messages throws, and the agent is stopped", async () => {
  const { result, dispose } = runWithAgent((pause) => pause.swapQueues([{ from: { name: "work" } }]), {
    reply: 1,
  });
  await expect(result).rejects.toThrow('"shop"');
  expect(dispose).toHaveBeenCalledOnce();
});

test("no pause starts after an abort", async () => {
  const signal = AbortSignal.abort(new Error("interrupted"));
  const { result, runCommand } = runWithAgent((pause) => pause.runPaused(async () => {}), { signal });
  await expect(result).rejects.toThrow("interrupted");
  expect(runCommand.mock.calls).toEqual([["start", "shop", "warren", null]]);
});

test("the commands that Pause sends are those that warren_server implements", async () => {
  const { result, runCommand } = runWithAgent((pause) =>
    pause.runPaused(async () => {
      await pause.sealQueues([["work", "hold"]]);
      await pause.finishDraining([buildQueue("work")], buildRoutingIndex(), { async finish() {} });
      await pause.waitForAcknowledgements([]);
      await pause.swapQueues([]);
      await pause.replaceExchanges([], [], []);
      await pause.unsealQueues();
    }),
  );
  await result;
  const clauses = ERLANG_SOURCES["src/warren_server.erl"].matchAll(/^run_command\((\w+), \[(.*?)\]/gm);
  const implemented = [...clauses].map(([, name, list]) => `${name}/${list ? list.split(",").length : 0}`);
  const sent = runCommand.mock.calls.slice(1).map(([name, ...args]) => `${name}/${args.length}`);
  // close_connections is sent only after a timeout.
  expect(new Set([...sent, "close_connections/1"])).toEqual(new Set(implemented));
});
