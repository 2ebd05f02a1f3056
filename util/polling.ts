import { setTimeout as sleep } from "node:timers/promises";

export interface PollingOptions {
  timeoutMs: number;
  signal?: AbortSignal;
  /** The interval starts at `minIntervalMs` and doubles up to `maxIntervalMs`. */
  minIntervalMs?: number;
  maxIntervalMs?: number;
}

/** Polls `predicate` until it returns true. Returns false after `timeoutMs`, and throws if `signal` aborts. */
export async function waitUntil(
  predicate: () => boolean | Promise<boolean>,
  { timeoutMs, signal, minIntervalMs = 2, maxIntervalMs = Math.max(minIntervalMs, 100) }: PollingOptions,
): Promise<boolean> {
  const deadline = Date.now() + timeoutMs;
  for (
    let intervalMs = minIntervalMs;
    !(await predicate());
    intervalMs = Math.min(2 * intervalMs, maxIntervalMs)
  ) {
    signal?.throwIfAborted();
    if (Date.now() > deadline) return false;
    await sleep(intervalMs);
  }
  return true;
}
