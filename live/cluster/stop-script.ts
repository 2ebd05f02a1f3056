// The client of plugin/eval/stop_node.erl.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { withErlangEval } from "../../deployment/module-preload.ts";
import { UserError } from "../../util/errors.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { buildExecArguments } from "../client/docker.ts";
import { buildErlangScript } from "../client/erlang.ts";
import type { NodeContents } from "./restart-guards.ts";

/** A stopped node whose container still runs starts again after this long. */
export const RESTART_AFTER_MS = 60_000;
/** The longest that queues stay suspended without a command. */
const COMMAND_TIMEOUT_MS = 20_000;
const REPLY_PREFIX = "warren ";

const toBase64 = (value: string) => Buffer.from(value).toString("base64");

interface Replies {
  count: NodeContents;
  hold: true;
  suspend: NodeContents;
  resume: true;
  stop: true;
  start: boolean;
}

/** Disposing of it resumes suspended queues, and waits for the script to exit. */
export interface StopScript extends AsyncDisposable {
  runCommand<Name extends keyof Replies>(name: Name, argument?: unknown): Promise<Replies[Name]>;
}

export function startStopScript(node: BrokerContainer, restartAfterMs = RESTART_AFTER_MS): StopScript {
  const hostArguments = node.dockerHost ? ["--host", node.dockerHost] : [];
  // "decode" is a subcommand that keeps standard input open. The script exits before it runs.
  const command = withErlangEval(buildErlangScript("connect"), ["rabbitmqctl", "decode"]);
  // Detached, so that Ctrl-C signals only Warren. The subprocess exits when its input ends.
  const child = spawn("docker", [...hostArguments, ...buildExecArguments(node, command)], { detached: true });
  const closed = new Promise((resolve) => child.on("error", resolve).on("close", resolve));
  const stderr = text(child.stderr);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const variables = { TimeoutMs: COMMAND_TIMEOUT_MS, RestartAfterMs: restartAfterMs };
  const script = toBase64(buildErlangScript("stop_node", variables));
  child.stdin.on("error", () => {}).write(`${script}\n`);
  return {
    async runCommand(name, argument) {
      child.stdin.write(argument ? `${name} ${toBase64(JSON.stringify(argument))}\n` : `${name}\n`);
      for (let line = await lines.next(); !line.done; line = await lines.next()) {
        if (line.value.startsWith(REPLY_PREFIX))
          return JSON.parse(Buffer.from(line.value.slice(REPLY_PREFIX.length), "base64").toString());
      }
      const cause = (await stderr).trim().slice(0, 1500) || "it timed out or was interrupted";
      throw new UserError(`The restart check in ${node.container} failed at "${name}": ${cause}`);
    },
    async [Symbol.asyncDispose]() {
      child.stdin.end();
      await closed;
    },
  };
}
