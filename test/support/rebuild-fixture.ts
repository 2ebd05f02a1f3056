import { expect, onTestFinished } from "vitest";
import { createOwnerClient } from "./apply.ts";
import { createUniqueName } from "./broker.ts";
import { DeliveryTracker } from "./delivery-tracker.ts";

export const ROUTE = { exchange: "orders", key: "order.new" };

export const createRange = (end, start = 0) =>
  Array.from({ length: end - start }, (_, index) => start + index);

/** The settings of a queue that `ROUTE` leads to. A different `revision` needs a rebuild. */
export const buildQueueConfig = (type, revision = 1, rest = {}) => ({
  type,
  maxLength: 5_000_000 + revision,
  bindings: [{ exchange: "orders", key: "order.#" }],
  ...rest,
});

/** Creates a vhost with a topic exchange and `queues`. Returns a delivery tracker and functions that change and inspect it. */
export async function createRebuildFixture(broker, mode, queues, rest = {}) {
  const vhost = createUniqueName("rebuild");
  const user = createOwnerClient(broker);
  const flags = mode === "pause" ? ["--container", broker.container] : [];
  const topology = (queues, rest = {}) => ({
    vhosts: { [vhost]: { exchanges: { orders: { type: "topic" } }, queues, ...rest } },
  });
  const tracker = new DeliveryTracker(`${broker.amqpUrl}/${vhost}`);
  onTestFinished(async () => {
    await tracker.stop();
    await broker.api("DELETE", `vhosts/${vhost}`);
  });
  await user.apply(topology(queues, rest));
  return {
    vhost,
    tracker,
    user,
    flags,
    topology,
    apply: (queues, rest = {}) => user.apply(topology(queues, rest), { flags }),
    tryApply: (queues, rest = {}) => user.tryApply(topology(queues, rest), { flags }),
    plan: (queues, rest = {}) => user.plan(topology(queues, rest), { flags }),
    queue: (name) => broker.api("GET", `queues/${vhost}/${encodeURIComponent(name)}?disable_stats=true`),
    /** Publishers on the named and the default exchange, at 500 messages a second each. */
    publish: (queue = "work") => Promise.all([tracker.publish(ROUTE), tracker.publish({ key: queue })]),
    /** Returns the trimmed bodies of a queue's ready messages in delivery order, and requeues the messages. */
    async readBodies(name) {
      const connection = await broker.connect(vhost);
      const channel = await connection.createChannel();
      const { messageCount } = await channel.checkQueue(name);
      const bodies = [];
      for (const _ of createRange(messageCount))
        bodies.push(String((await channel.get(name)).content).trim());
      await connection.close();
      return bodies;
    },
    async expectNoTemporaryObjects() {
      const definitions = JSON.stringify(await broker.api("GET", "definitions"));
      expect(definitions.match(/warren\.(tmp|journal|chunk)\.[^"]*|"max-connections":0/g)).toBeNull();
    },
  };
}
