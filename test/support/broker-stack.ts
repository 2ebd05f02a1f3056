import amqp from "amqplib";
import { createManagementApi, runDocker } from "./broker.ts";
import { createStack } from "./stack.ts";
import { findFreePort } from "./wait.ts";

const program = `
  import * as pulumi from "@pulumi/pulumi";
  import { Broker } from "pulumi-warren";
  const broker = new Broker("broker", new pulumi.Config().requireObject("broker"));
  export const { managementUrl, amqpUrl, adminPassword, access } = broker;`;

export const findFreePorts = (count: number) => Promise.all(Array.from({ length: count }, findFreePort));

export const inspectContainer = async (container: string) =>
  JSON.parse(await runDocker("inspect", container))[0];

/** A stack with a Broker and no topology. `configure` sets what differs from `args`. */
export async function createBrokerStack(args = {}, options = {}) {
  const [amqpPorts, managementPorts] = await Promise.all([findFreePorts(5), findFreePorts(5)]);
  const base = { nofile: 16384, ports: { amqp: amqpPorts, management: managementPorts }, ...args };
  const stack = await createStack({ program, config: { broker: base }, ...options });
  const password = async () => (await stack.outputs()).adminPassword;

  /** Clients of one node that log in with the administrator's current password. */
  async function clients(node = 0) {
    const credentials = `admin:${encodeURIComponent(await password())}`;
    const managementUrl = `http://${credentials}@127.0.0.1:${managementPorts[node]}`;
    const api = createManagementApi(managementUrl);
    const amqpUrl = `amqp://${credentials}@127.0.0.1:${amqpPorts[node]}/test`;

    async function withChannel(work) {
      const connection = await amqp.connect(amqpUrl);
      return work(await connection.createConfirmChannel()).finally(() => connection.close());
    }

    /** Declares a queue in the vhost `test`, holding persistent messages numbered from 0. */
    async function fill(queue: string, type: string, count: number) {
      await api("PUT", "vhosts/test", {});
      await withChannel(async (channel) => {
        await channel.assertQueue(queue, { arguments: { "x-queue-type": type } });
        for (let n = 0; n < count; n++)
          channel.sendToQueue(queue, Buffer.from(String(n)), { persistent: true });
        await channel.waitForConfirms();
      });
    }

    const depth = (queue: string) =>
      withChannel(async (channel) => (await channel.checkQueue(queue)).messageCount);

    /** Consumes every message in `queue`, and returns the bodies in delivery order. */
    const readBodies = (queue: string) =>
      withChannel(async (channel) => {
        const bodies: string[] = [];
        for (;;) {
          const message = await channel.get(queue, { noAck: true });
          if (!message) return bodies;
          bodies.push(String(message.content));
        }
      });
    return {
      readBodies,
      env: { WARREN_URL: managementUrl, WARREN_AMQP_URL: amqpUrl },
      api,
      amqpUrl,
      fill,
      depth,
    };
  }

  return {
    ...stack,
    container: `warren-${stack.name}-broker`,
    amqpPorts,
    managementPorts,
    password,
    clients,
    configure: (changes = {}) => stack.setConfig({ broker: { ...base, ...changes } }),
  };
}
