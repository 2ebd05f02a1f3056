import { withErlangEval } from "../../../deployment/module-preload.ts";
import type { BrokerContainer } from "../../client/connection-config.ts";
import { buildExecArguments } from "../../client/docker.ts";
import { buildErlangScript, getModuleSources } from "../../client/erlang.ts";

/** Starts each line of output that is a reply. The Erlang VM can print other lines. */
export const REPLY_PREFIX = "warren ";

export const encodeLine = (text: string) => `${Buffer.from(text).toString("base64")}\n`;

/**
 * Returns the `docker` arguments and the initial input that compile the plugin in `node` and run `action`.
 *
 * The command is `rabbitmqctl` because that has the node's distribution settings, such as TLS. The script runs
 * before rabbitmqctl spends 0.5 s loading its commands. "decode" is a subcommand that keeps standard input open.
 */
export function buildLaunchCommand(
  node: BrokerContainer,
  action: "probe" | "serve",
  sources = getModuleSources(),
) {
  return {
    args: buildExecArguments(node, withErlangEval(buildErlangScript("connect"), ["rabbitmqctl", "decode"])),
    input: encodeLine(buildErlangScript("load", { Action: action })) + encodeLine(JSON.stringify(sources)),
  };
}
