// The applications of a scenario: their own queues and bindings, their publishers and their consumers.
import { setTimeout as sleep } from "node:timers/promises";
import type { ChannelModel } from "amqplib";
import { SHORT_MS } from "./design.ts";
import type { TrackedMessage } from "./oracle.ts";
import type { Route, Scenario } from "./scenario.ts";

const PUBLISH_INTERVAL_MS = 40;
const RECONNECT_DELAY_MS = 50;
const SLOW_ACK_MS = 400;
/** basic.qos applies to each consumer, so a slow consumer holds at most this many messages. */
const PREFETCH = 5;
const TX = { select: 5898250, selectOk: 5898251, commit: 5898260, commitOk: 5898261 };

const ignoreErrors = (emitter) => emitter.on("error", () => {});

/** amqplib has no API for transactions. */
const callTxMethod = (channel, method: "select" | "commit") => channel.rpc(TX[method], {}, TX[`${method}Ok`]);

export class Applications {
  readonly messages: TrackedMessage[] = [];
  private readonly scenario: Scenario;
  private readonly connect: () => Promise<ChannelModel>;
  private readonly stopping = new AbortController();
  private readonly loops: Promise<void>[] = [];
  private readonly connections = new Set<ChannelModel>();
  /** The channel whose connection owns the exclusive queue. It is never reconnected. */
  private ownerChannel;
  private hasUpdateBegun = false;

  constructor(scenario: Scenario, connect: () => Promise<ChannelModel>) {
    this.scenario = scenario;
    this.connect = async () => {
      const connection = await connect();
      this.connections.add(connection.once("close", () => this.connections.delete(connection)));
      return connection;
    };
  }

  /** Declares the applications' objects, publishes the backlogs, and starts the clients. */
  async start(): Promise<void> {
    const { backlogs, publishers, consumers } = this.scenario;
    const connection = await this.connect();
    const channel = ignoreErrors(await connection.createConfirmChannel());
    for (const { route } of [...backlogs, ...publishers]) await this.declareRoute(channel, route);
    await Promise.all(
      consumers.map((consumer) => this.runWithReconnect((connection) => this.consume(connection, consumer))),
    );
    for (const { route, count } of backlogs)
      await Promise.all(Array.from({ length: count }, () => this.publishConfirmed(channel, route)));
    if (this.usesRoute("exclusive")) this.ownerChannel = channel;
    else await connection.close();
    this.hasUpdateBegun = true;
    await Promise.all(
      publishers.map((publisher) =>
        this.runWithReconnect((connection) => this.publish(connection, publisher)),
      ),
    );
  }

  /** Stops the publishers and consumers. The broker requeues what they have not acknowledged. */
  async stopClients(): Promise<void> {
    this.stopping.abort();
    await Promise.all(this.loops);
  }

  /** Consumes `queueNames` and the exclusive queue, and records where each message was found. */
  async drainQueues(queueNames: string[]): Promise<void> {
    const connection = await this.connect();
    const drain = (channel, name) =>
      channel.consume(name, (message) => message && this.getMessage(message).foundIn.push(name), {
        noAck: true,
      });
    // A queue may have expired, and the owner of the exclusive queue may have been disconnected.
    await Promise.allSettled([
      ...queueNames.map(async (name) => drain(ignoreErrors(await connection.createChannel()), name)),
      (async () => this.ownerChannel && drain(this.ownerChannel, "app.exclusive"))(),
    ]);
  }

  async close(): Promise<void> {
    this.stopping.abort();
    await Promise.allSettled([...this.connections].map((connection) => connection.close()));
  }

  usesRoute(...vias: string[]): boolean {
    const { backlogs, publishers } = this.scenario;
    return [...backlogs, ...publishers].some(({ route }) => vias.includes(route.via));
  }

  private getMessage({ content }): TrackedMessage {
    return this.messages[Number(content)];
  }

  private getAddress({ queue: index, via }: Route): [exchange: string, key: string] {
    const { name, key } = this.scenario.before.queues[index];
    const addresses = {
      exchange: ["events", key],
      default: ["", name],
      delay: ["later", key],
      binding: ["events", `app.${key}`],
      dotBinding: [`app.dot.${index}`, "."],
      wait: ["", `app.wait.${index}`],
      keylessWait: ["app.keyless", name],
      subscriber: ["events", "app.subscriber"],
      exclusive: ["events", "app.exclusive"],
    };
    return addresses[via];
  }

  private async declareRoute(channel, route: Route): Promise<void> {
    const { via } = route;
    const { name } = this.scenario.before.queues[route.queue];
    const [exchange, key] = this.getAddress(route);
    const classic = { "x-queue-type": "classic" };
    const waiting = { arguments: classic, messageTtl: SHORT_MS, deadLetterExchange: "" };
    if (exchange.startsWith("app.")) await channel.assertExchange(exchange, "direct");
    if (via === "binding" || via === "dotBinding") await channel.bindQueue(name, exchange, key);
    if (via === "wait") await channel.assertQueue(key, { ...waiting, deadLetterRoutingKey: name });
    if (via === "keylessWait") {
      await channel.assertQueue("app.wait.keyless", waiting);
      await channel.bindQueue("app.wait.keyless", exchange, key);
    }
    if (via === "subscriber" || via === "exclusive") {
      await channel.assertQueue(key, { arguments: classic, exclusive: via === "exclusive" });
      await channel.bindQueue(key, exchange, key);
    }
  }

  private sendMessage(channel, route: Route, onConfirm?): TrackedMessage {
    const message = { route, isBacklog: !this.hasUpdateBegun, foundIn: [] };
    const id = this.messages.push(message) - 1;
    const headers = route.via === "delay" ? { "x-delay": SHORT_MS } : undefined;
    const options = { persistent: true, priority: id % 3, headers };
    channel.publish(...this.getAddress(route), Buffer.from(String(id)), options, onConfirm);
    return message;
  }

  private async publishConfirmed(channel, route: Route): Promise<void> {
    const { promise, resolve } = Promise.withResolvers();
    const message = this.sendMessage(channel, route, resolve);
    message.confirmed = !(await promise);
  }

  private async publish(connection, { route, transactional }: Scenario["publishers"][number]): Promise<void> {
    const channel = ignoreErrors(
      await (transactional ? connection.createChannel() : connection.createConfirmChannel()),
    );
    if (transactional) await callTxMethod(channel, "select");
    for (;;) {
      const message = transactional
        ? this.sendMessage(channel, route)
        : await this.publishConfirmed(channel, route);
      await sleep(PUBLISH_INTERVAL_MS, undefined, { signal: this.stopping.signal });
      if (!message) continue;
      await callTxMethod(channel, "commit");
      Object.assign(message, { confirmed: true, transactional });
    }
  }

  private async consume(
    connection,
    { queue: index, behavior }: Scenario["consumers"][number],
  ): Promise<void> {
    const channel = ignoreErrors(await connection.createChannel());
    const { name } = this.scenario.before.queues[index];
    const { promise: ended, reject } = Promise.withResolvers();
    const handleDelivery = async (delivery) => {
      if (!delivery) throw new Error(`The broker cancelled the consumer of ${name}.`);
      const message = this.getMessage(delivery);
      if (behavior === "reject" && message.rejectedFrom === undefined) {
        message.rejectedFrom = index;
        return channel.reject(delivery, false);
      }
      message.foundIn.push(name);
      if (behavior === "slowAck") await sleep(SLOW_ACK_MS);
      channel.ack(delivery);
    };
    ended.catch(() => {});
    channel.once("close", reject);
    this.stopping.signal.addEventListener("abort", reject);
    await channel.prefetch(PREFETCH);
    await channel.consume(name, (delivery) => handleDelivery(delivery).catch(reject));
    await ended;
  }

  /** Runs `client` on a new connection after each failure, until the clients stop. Resolves at the first connection. */
  private runWithReconnect(client: (connection) => Promise<void>): Promise<void> {
    const { promise: connected, resolve } = Promise.withResolvers<void>();
    const { signal } = this.stopping;
    const runLoop = async () => {
      while (!signal.aborted) {
        const connection = await this.connect().catch(() => undefined);
        resolve();
        if (connection && !signal.aborted) await client(connection).catch(() => {});
        await connection?.close().catch(() => {});
        await sleep(RECONNECT_DELAY_MS);
      }
    };
    this.loops.push(runLoop());
    return connected;
  }
}
