// Compares the sequence numbers confirmed to publishers with those that consumers received. It shares no code with
// Warren. The applications in apps/ read their settings from $APP, and print "connected", "confirmed NUMBER TIME",
// "refused NUMBER", "resent NUMBER" and "received PUBLISHER NUMBER [KEY_INDEX]".
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { skipUnlessAvailable } from "./requirements.ts";
import { waitUntil } from "./wait.ts";

const getAppPath = (file: string) => fileURLToPath(new URL(`apps/${file}`, import.meta.url));
const COMMANDS = {
  amqplib: [process.execPath, getAppPath("amqplib.js")],
  pika: ["/usr/bin/python3", getAppPath("pika_app.py")],
  php: ["php", getAppPath("php-amqplib.php")],
};
export type Client = keyof typeof COMMANDS;
export const PREFETCH = 50;

/** The counts after a change that no client could observe. */
export const NO_DELIVERY_ERRORS = {
  lost: 0,
  duplicated: 0,
  reordered: 0,
  refused: 0,
  resent: 0,
  reconnects: 0,
};

export class DeliveryTracker {
  private readonly apps: { role: string; child: ChildProcess }[] = [];
  private readonly outstanding = new Set<string>();
  private readonly received = new Set<string>();
  private readonly highestNumbers = new Map<string, number>();
  private readonly counts = { ...NO_DELIVERY_ERRORS, confirmed: 0, longestStallMs: 0 };
  private readonly lastConfirmTimes = new Map<string, number>();
  private lastReceiptTime = 0;
  private readonly url: string;

  /** `url` is an AMQP URL with credentials and a vhost. */
  constructor(url: string) {
    this.url = url;
  }

  /**
   * Starts a publisher, and waits for its first confirm. With amqplib, an array `key` is used round-robin, and
   * the queue named by `bind` is bound every 50 ms.
   */
  async publish({
    exchange = "",
    key = "" as string | string[],
    rate = 500,
    client = "amqplib" as Client,
    bind = "",
  }) {
    const id = `publisher${this.apps.length}`;
    let lastConfirmTime = 0;
    this.startApp(
      client,
      { role: "publisher", id, exchange, key, rate, queue: bind, bind },
      (event, number, time) => {
        if (event === "refused" || event === "resent") this.counts[event]++;
        if (event !== "confirmed") return;
        this.recordConfirm(`${id} ${number}`);
        this.counts.longestStallMs = Math.max(
          this.counts.longestStallMs,
          Number(time) - (lastConfirmTime || Number(time)),
        );
        lastConfirmTime = Number(time);
        this.lastConfirmTimes.set(id, lastConfirmTime);
      },
    );
    await waitUntil(() => lastConfirmTime > 0, { interval: 20 });
  }

  /** Starts a consumer. `reordered` is valid only if each publisher's messages reach a single consumer. */
  async consume(queue: string | string[], client: Client = "amqplib") {
    await this.startApp(
      client,
      { role: "consumer", queue, prefetch: PREFETCH },
      (event, id, number, keyIndex) => {
        if (event !== "received") return;
        const message = `${id} ${number}`;
        this.lastReceiptTime = Date.now();
        if (this.received.has(message)) this.counts.duplicated++;
        else if (Number(number) < (this.highestNumbers.get(`${id} ${keyIndex}`) ?? 0))
          this.counts.reordered++;
        else this.highestNumbers.set(`${id} ${keyIndex}`, Number(number));
        this.received.add(message);
        this.outstanding.delete(message);
      },
    );
  }

  /** Publishes a backlog at the maximum rate. */
  async fill({
    exchange = "",
    key = "",
    count = 0,
    bytes = 64,
    expiration = undefined as number | undefined,
  }) {
    const connection = await amqp.connect(this.url);
    const channel = await connection.createConfirmChannel();
    const id = `backlog${this.counts.confirmed}-${exchange}-${key}`.slice(0, 50);
    for (let number = 0; number < count; number++) {
      const body = Buffer.alloc(bytes, " ");
      body.write(`${id} ${number}`);
      channel.publish(exchange, key, body, { persistent: true, expiration });
      if (number % Math.ceil(2 ** 21 / Math.max(bytes, 1024)) === 0) await channel.waitForConfirms();
      this.recordConfirm(`${id} ${number}`);
    }
    await channel.waitForConfirms();
    await connection.close();
  }

  get confirmed() {
    return this.counts.confirmed;
  }

  /** Resets `longestStallMs`, to exclude startup. */
  resetStall() {
    this.counts.longestStallMs = 0;
  }

  /** Waits until every publisher has had another confirm, which shows that none is left stalled, and stops them. */
  async stopPublishing() {
    const now = Date.now();
    await waitUntil(() => [...this.lastConfirmTimes.values()].every((time) => time > now), { interval: 20 });
    await this.stop("publisher");
    this.lastConfirmTimes.clear();
  }

  /** Stops the traffic. A confirmed message counts as lost once consumers have received nothing for `idleTimeoutMs`. */
  async close(idleTimeoutMs = 20_000) {
    try {
      await this.stopPublishing();
      this.lastReceiptTime = Date.now();
      const getIdleMs = () => Date.now() - this.lastReceiptTime;
      while (getIdleMs() < (this.outstanding.size > 0 ? idleTimeoutMs : 300)) await sleep(20);
    } finally {
      await this.stop();
    }
    return { ...this.counts, lost: this.outstanding.size };
  }

  async stop(selectedRole?: string) {
    const running = this.apps.filter(
      ({ role, child }) => (selectedRole ?? role) === role && child.kill("SIGKILL"),
    );
    await Promise.all(running.map(({ child }) => once(child, "close")));
  }

  private recordConfirm(message: string) {
    this.counts.confirmed++;
    if (!this.received.has(message)) this.outstanding.add(message);
  }

  /** Resolves when the application has connected. */
  private startApp(
    client: Client,
    settings: { role: string; [name: string]: unknown },
    onEvent: (event: string, ...fields: string[]) => void,
  ) {
    if (client === "php") skipUnlessAvailable("php-cli", "php-amqplib");
    if (client === "pika") skipUnlessAvailable("python3-pika");
    const [command = "", ...args] = COMMANDS[client];
    const env = { ...process.env, APP: JSON.stringify({ ...settings, url: this.url }) };
    const child = spawn(command, args, { env, stdio: ["ignore", "pipe", "inherit"] });
    this.apps.push({ role: settings.role, child });
    let connectionCount = 0;
    createInterface(child.stdout).on("line", (line) => {
      const [event = "", ...fields] = line.split(" ");
      if (event === "connected" && connectionCount++ > 0) this.counts.reconnects++;
      onEvent(event, ...fields);
    });
    return waitUntil(() => connectionCount > 0, { interval: 20 });
  }
}
