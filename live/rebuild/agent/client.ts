import { createInterface } from "node:readline";
import { UserError } from "../../../util/errors.ts";
import type { BrokerContainer } from "../../client/connection-config.ts";
import { buildLaunchCommand, encodeLine, REPLY_PREFIX } from "./launch.ts";

const HEARTBEAT_INTERVAL_MS = 2000;

/** A running plugin/src/warren_server.erl. Disposing of it releases the clients, and waits for it to exit. */
export interface Agent extends AsyncDisposable {
  runCommand<Reply = number>(name: string, ...args: unknown[]): Promise<Reply>;
}

/** Returns without waiting for the agent to load. A failure to start rejects the first command. */
export async function startAgent(node: BrokerContainer): Promise<Agent> {
  const { execa } = await import("execa");
  const hostArguments = node.dockerHost ? ["--host", node.dockerHost] : [];
  const { args, input } = buildLaunchCommand(node, "serve");
  // Detached, so that Ctrl-C signals only Warren. The subprocess exits when its input ends.
  const subprocess = execa("docker", [...hostArguments, ...args], { detached: true, reject: false });
  const lines = createInterface(subprocess.stdout)[Symbol.asyncIterator]();
  const sendCommand = (command: unknown[]) => subprocess.stdin.write(encodeLine(JSON.stringify(command)));
  subprocess.stdin.write(input);
  const heartbeat = setInterval(() => sendCommand(["heartbeat"]), HEARTBEAT_INTERVAL_MS);
  return {
    async runCommand(...command) {
      sendCommand(command);
      for (let line = await lines.next(); !line.done; line = await lines.next()) {
        if (line.value.startsWith(REPLY_PREFIX))
          return JSON.parse(Buffer.from(line.value.slice(REPLY_PREFIX.length), "base64").toString());
      }
      const { stderr, shortMessage } = await subprocess;
      throw new UserError(
        `Warren's agent in ${node.container} stopped: ${(stderr || shortMessage)?.slice(0, 1500)}`,
      );
    },
    async [Symbol.asyncDispose]() {
      clearInterval(heartbeat);
      subprocess.stdin.end();
      await subprocess;
    },
  };
}
