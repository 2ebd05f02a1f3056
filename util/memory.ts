import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

let runGarbageCollector: (() => void) | undefined;

/** Forces a full garbage collection. The flag that exposes `gc` is reset, so later contexts are unaffected. */
export function collectGarbage(): void {
  if (!runGarbageCollector) {
    setFlagsFromString("--expose-gc");
    runGarbageCollector = runInNewContext("gc") as () => void;
    setFlagsFromString("--no-expose-gc");
  }
  runGarbageCollector();
}

/**
 * Stops V8 from growing its young generation to 64 MB, and its old generation to four times the live data. The flags
 * are process-wide, so only an entry point may call this.
 */
export function limitHeapGrowth(): void {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=50");
}
