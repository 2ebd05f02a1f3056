import { setTimeout as sleep } from "node:timers/promises";
import type { Channel, ChannelModel } from "amqplib";
import { collectGarbage } from "../../util/memory.ts";
import { WINDOW } from "./publisher.ts";
import { applyReadBackpressure, keepRawProperties, watchMessageProgress } from "./raw.ts";

const GARBAGE_BYTES = 16 * 1024 * 1024;
/** Reassembling a large message from its frames leaves several times its size in garbage. */
const FRAME_GARBAGE_BYTES = 4 * 1024 * 1024;

/** `Buffer` memory is off-heap and rarely triggers garbage collection. Forces one when `arrayBuffers` reaches 32 MiB. */
function freeBuffers(): void {
  if (process.memoryUsage().arrayBuffers >= 2 * GARBAGE_BYTES) collectGarbage();
}

/** Two connections shared by any number of movers. A resource alarm blocks `writing`, and backpressure blocks `reading`. */
export class ConnectionPair {
  isLost = false;
  private bufferedBytes = 0;
  private releasedBytes = 0;
  private readonly resumeReading: () => void;
  readonly reading: ChannelModel;
  readonly writing: ChannelModel;

  constructor(reading: ChannelModel, writing: ChannelModel) {
    this.reading = reading;
    this.writing = writing;
    keepRawProperties(reading);
    watchMessageProgress(reading, FRAME_GARBAGE_BYTES, collectGarbage);
    for (const connection of [reading, writing]) {
      connection.once("close", () => {
        this.isLost = true;
      });
    }
    this.resumeReading = applyReadBackpressure(reading, () => this.isFull);
  }

  get isFull(): boolean {
    return this.bufferedBytes >= WINDOW.bytes;
  }

  /** The broker requeues whatever is unacknowledged. It may be down or blocked, so this waits at most 5 s. */
  async close(): Promise<void> {
    this.bufferedBytes = Number.NEGATIVE_INFINITY;
    this.resumeReading();
    const closed = Promise.allSettled([this.reading.close(), this.writing.close()]);
    await Promise.race([closed, sleep(5000, undefined, { ref: false })]);
  }

  /** Adds `bytes` that were read or, if negative, subtracts bytes whose copies were confirmed. */
  addBufferedBytes(bytes: number): void {
    this.bufferedBytes += bytes;
    if (bytes >= 0) return;
    this.releasedBytes -= bytes;
    if (this.releasedBytes >= GARBAGE_BYTES) {
      this.releasedBytes = 0;
      setImmediate(freeBuffers);
    }
    queueMicrotask(this.resumeReading);
  }
}

/** The code of a call that named a missing queue or exchange. The broker closes its channel. */
export const NOT_FOUND = 404;
export const ACCESS_REFUSED = 403;
/** The code of a call that named another connection's exclusive queue. */
export const RESOURCE_LOCKED = 405;

/** A channel whose failures surface as rejected calls. */
export async function openChannel(connection: ChannelModel): Promise<Channel> {
  return (await connection.createChannel()).on("error", () => {});
}
