import { type Command, InvalidArgumentError } from "commander";
import { addCommand } from "../options.ts";

function parsePort(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= 65535) return Number(text);
  throw new InvalidArgumentError("Expected a port from 1 to 65535.");
}

export function registerTunnelCommand(program: Command): void {
  addCommand(program, "tunnel", "forward local ports to a remote broker's UI and AMQP, until Ctrl-C")
    .option("--port <port>", "the local port for the UI; default: any free one", parsePort)
    .option("--amqp-port <port>", "the local port for AMQP; default: any free one", parsePort)
    .action(async (options) => (await import("../handlers/tunnel.ts")).runTunnel(options));
}
