import { setTimeout as sleep } from "node:timers/promises";

/** The most unused time that a slow caller may recover in one burst. */
const MAX_CATCH_UP_MS = 100;

/** Returns a function to await before each action, which limits actions to `perSecond`; 0 means no limit. */
export function createRateLimiter(perSecond: number): () => Promise<void> {
  let dueAt = performance.now();
  return async () => {
    if (perSecond === 0) return;
    const now = performance.now();
    const waitMs = dueAt - now;
    dueAt = Math.max(dueAt, now - MAX_CATCH_UP_MS) + 1000 / perSecond;
    if (waitMs >= 1) await sleep(waitMs);
  };
}
