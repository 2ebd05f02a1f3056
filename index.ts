import { Broker, Monitoring, Topology, Workers } from "./components/index.ts";
import { readStack } from "./components/stack.ts";

const stack = readStack();
const { sandbox, rotate, passwords } = stack;

const broker =
  stack.existingBroker ??
  new Broker("broker", {
    ...stack.broker,
    sandbox,
    adminPassword: passwords.admin,
    rotateAdmin: rotate.admin,
  });

const topology = new Topology("topology", { ...stack, broker });

const serviceArgs = { topology, broker: broker instanceof Broker ? broker : undefined };
if (stack.workers) new Workers("workers", { ...serviceArgs, workers: stack.workers });
const monitoring = stack.monitoring && new Monitoring("monitoring", { ...serviceArgs, ...stack.monitoring });

export const { managementUrl, amqpUrl } = broker;
export const credentials = topology.passwords;
export const connectionUris = topology.connectionUris;
export const monitoringUrls = monitoring?.urls ?? {};
/** What the `warren` command needs to work on this stack. */
export const warren = topology.commandLine;
