import { randomUUID } from "node:crypto";
import type { GetMessage, Options } from "amqplib";
import { loadTopology } from "../../config/load.ts";
import type { TopologyInput } from "../../config/topology.ts";
import { ManagementClient } from "../../live/client/management.ts";
import { putObject } from "../../live/client/objects.ts";
import { validateTopology } from "../../topology/validate/index.ts";
import { createUniqueName, type startBroker } from "./broker.ts";
import { waitUntil } from "./wait.ts";

export type VhostInput = NonNullable<TopologyInput["vhosts"]>[string];

const APPLY_ORDER = [
  "vhost",
  "user",
  "permission",
  "exchange",
  "policy",
  "operatorPolicy",
  "queue",
  "binding",
  "topicPermission",
];

/** Validates a vhost, then writes it to `broker` regardless of the findings. */
export async function deployValidatedVhost(
  broker: Awaited<ReturnType<typeof startBroker>>,
  vhostInput: VhostInput,
  users: (vhost: string) => TopologyInput["users"] = () => ({}),
) {
  const vhost = createUniqueName("reviewed");
  const plugins = ["rabbitmq_management", "rabbitmq_prometheus"];
  const topology = loadTopology([], { vhosts: { [vhost]: vhostInput }, users: users(vhost) });
  const { model, findings } = validateTopology(topology, { version: broker.version, nodes: 1, plugins });
  const { origin, username, password } = new URL(broker.managementUrl);
  const management = new ManagementClient({
    managementUrl: origin,
    amqpUrl: "",
    username,
    password,
    nodes: [],
  });
  const refusals: string[] = [];
  for (const kind of APPLY_ORDER) {
    for (const object of model.objects.filter((object) => object.kind === kind)) {
      await putObject(management, object).catch((error) => {
        if (!(error.status >= 400)) throw error;
        refusals.push(error.message);
      });
    }
  }
  await management.close();

  const connection = await broker.connect(vhost);
  const channel = await connection.createConfirmChannel();
  channel.on("error", () => {});
  return {
    vhost,
    model,
    findings,
    refusals,
    channel,
    /** Resolves to whether the broker confirmed the message. */
    publish: (exchange: string, key: string, options: Options.Publish = {}, body: string = randomUUID()) =>
      new Promise((resolve) =>
        channel.publish(exchange, key, Buffer.from(body), options, (error) => resolve(!error)),
      ),
    getDepth: async (queue: string) => (await channel.checkQueue(queue)).messageCount,
    getMessage: async (queue: string) => (await waitUntil(() => channel.get(queue))) as GetMessage,
    async close() {
      await connection.close();
      await broker.api("DELETE", `vhosts/${vhost}`);
    },
  };
}
