import { randomInt } from "node:crypto";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/** Calls `predicate` every `interval` ms until it neither throws nor returns false, and returns its result. */
export async function waitUntil<T>(
  predicate: () => T | Promise<T>,
  { timeout = 60_000, interval = 100 } = {},
) {
  const deadline = Date.now() + timeout;
  for (;;) {
    try {
      const result = await predicate();
      if (result === false) throw new Error(`Still false after ${timeout} ms: ${predicate}`);
      return result;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await sleep(interval);
  }
}

/**
 * A loopback port that stays free while its server is down. It is below the range of outgoing
 * connections, and binding the UDP port of the same number keeps other test processes from choosing it.
 */
export async function findFreePort(): Promise<number> {
  const port = randomInt(16_000, 25_000);
  const reservation = createSocket("udp4").unref();
  try {
    await once(reservation.bind(port, "127.0.0.1"), "listening");
    const probe = createServer().listen(port, "127.0.0.1");
    await once(probe, "listening");
    await once(probe.close(), "close");
    return port;
  } catch (error) {
    reservation.close();
    if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
    return findFreePort();
  }
}
