import { once } from "node:events";
import { type BrokerContainer, getNodeConnectionConfig } from "../../live/client/connection-config.ts";
import { withSession } from "../../live/client/session.ts";
import { openTunnel } from "../../live/client/tunnel.ts";
import { UserError } from "../../util/errors.ts";
import { createInterruptibleContext } from "../../util/execution-context.ts";
import type { StackOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { openStack, readStackSecrets } from "../stack.ts";

export async function runTunnel(options: StackOptions & { port?: number; amqpPort?: number }): Promise<void> {
  const stack = await openStack(options.stack);
  const { access: connectionConfig } = await readStackSecrets(stack);
  if (!connectionConfig.ssh)
    throw new UserError(
      `Stack ${stack.name} needs no tunnel: its UI is at ${connectionConfig.managementUrl}`,
    );
  const reachableIndex = connectionConfig.standbys?.length
    ? await withSession(connectionConfig, async (session) =>
        connectionConfig.nodes.indexOf(session.connectionConfig.nodes[0] as BrokerContainer),
      )
    : 0;
  const remote = getNodeConnectionConfig(connectionConfig, reachableIndex);
  const { endpoint, ended, close } = await openTunnel(remote, {
    management: options.port,
    amqp: options.amqpPort,
  });
  const { signal } = createInterruptibleContext(console.error);
  printResult(options, endpoint, () =>
    [
      `UI    ${endpoint.managementUrl}`,
      `AMQP  ${endpoint.amqpUrl}`,
      "Sign in as admin; `pulumi stack output credentials --show-secrets` prints the password. Ctrl-C closes the tunnel.",
    ].join("\n"),
  );
  const failure = await Promise.race([ended, once(signal, "abort").then(close)]);
  if (failure) throw new UserError(`The tunnel to ${remote.ssh} closed: ${failure}`);
}
