import { spawn } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { text } from "node:stream/consumers";
import type { Endpoint } from "./connection-config.ts";
import { UnreachableError } from "./management.ts";

export interface Tunnel {
  /** The broker's URLs on this machine's loopback. */
  endpoint: Endpoint;
  /** Settles, with the reason, when the connection ends. */
  ended: Promise<string>;
  close(): void;
}

const SSH_OPTIONS = [
  "BatchMode=yes",
  "ExitOnForwardFailure=yes",
  "ConnectTimeout=30",
  "ServerAliveInterval=10",
  // A shared connection would keep the ports open afterwards.
  "ControlPath=none",
  "RemoteCommand=none",
];

async function findFreePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

async function createPortForward(remoteUrl: string, localPort: number | undefined) {
  const remote = new URL(remoteUrl);
  const local = `127.0.0.1:${localPort ?? (await findFreePort())}`;
  return { url: `${remote.protocol}//${local}`, flag: `-L${local}:${remote.hostname}:${remote.port || 80}` };
}

/** Forwards local ports to a remote broker with the user's own `ssh`, so that their config and known hosts apply. */
export async function openTunnel(
  { ssh = "", managementUrl, amqpUrl }: Endpoint,
  localPorts: { management?: number; amqp?: number } = {},
): Promise<Tunnel> {
  const [management, amqp] = await Promise.all([
    createPortForward(managementUrl, localPorts.management),
    createPortForward(amqpUrl, localPorts.amqp),
  ]);
  // `cat` ends with this process, however it exits. Detached, the tunnel survives SIGINT while clients are released.
  const child = spawn(
    "ssh",
    [
      "-T",
      ...SSH_OPTIONS.map((option) => `-o${option}`),
      management.flag,
      amqp.flag,
      "--",
      ssh,
      "echo; exec cat",
    ],
    { detached: true },
  );
  const ended = Promise.all([text(child.stderr), once(child, "close")]).then(
    ([stderr]) => stderr.trim() || "the connection closed",
    (error) => error.message as string,
  );
  const failure = await Promise.race([once(child.stdout, "data").then(() => undefined), ended]);
  if (failure) throw new UnreachableError(`Cannot open a tunnel to ${ssh}: ${failure}`);
  return {
    endpoint: { managementUrl: management.url, amqpUrl: amqp.url, ssh: undefined },
    ended,
    close: () => void child.kill(),
  };
}
