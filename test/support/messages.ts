import { waitUntil } from "./wait.ts";

/** A client of one vhost that notes when each message is sent and when it arrives. */
export async function createTimedClient(broker, vhost: string) {
  const channel = await (await broker.connect(vhost)).createConfirmChannel();
  channel.on("error", () => {});
  const sentAt = new Map<string, number>();
  return {
    channel,
    sentAt,
    getDepth: async (queue) => (await channel.checkQueue(queue)).messageCount,
    async send(id, exchange, key, options = {}) {
      sentAt.set(id, Date.now());
      channel.publish(exchange, key, Buffer.from(id), { persistent: true, ...options });
      await channel.waitForConfirms();
    },
    /**
     * Consumes `queue`, and returns the array that records its deliveries. `settle` is ack, nack, reject or
     * requeue.
     */
    async recordDeliveries(queue, settle = "ack") {
      const arrivals = [];
      await channel.consume(queue, (message) => {
        if (!message) return;
        const id = message.content.toString();
        const { fields, properties } = message;
        arrivals.push({ id, at: Date.now(), key: fields.routingKey, headers: properties.headers });
        if (settle === "ack") channel.ack(message);
        else if (settle === "nack") channel.nack(message, false, false);
        else channel.reject(message, settle === "requeue");
      });
      return arrivals;
    },
  };
}

export const waitForLength = (list: unknown[], length: number) =>
  waitUntil(() => list.length >= length, { timeout: 180_000 });

/** The times between one arrival and the next. */
export const getArrivalIntervals = (arrivals) =>
  arrivals.slice(1).map(({ at }, index) => at - arrivals[index].at);

/** The broker's clock and the test's are both rounded to milliseconds. */
export const CLOCK_TOLERANCE_MS = 5;
