import { formatError, UserError } from "./errors.ts";

/** Lets a long-running operation log its progress and observe an interruption. */
export interface ExecutionContext {
  log(line: string): void;
  signal: AbortSignal;
}

/** A signal that is repeated within this time was sent to the process group and also forwarded by a parent. */
const DUPLICATE_SIGNAL_MS = 1000;
const FORCED_EXIT_MESSAGE =
  "Stopped without recovery, so a vhost may be closed. Run the same command again to finish.";

let interruption: AbortController | undefined;

/**
 * SIGINT, SIGTERM and SIGHUP abort `signal`, so that the operation can release clients. A later SIGINT or SIGTERM ends
 * the process. SIGHUP never does, because a closing terminal sends it more than once.
 */
export function createInterruptibleContext(log: ExecutionContext["log"]): ExecutionContext {
  const controller = new AbortController();
  interruption = controller;
  let firstSignalTime: number | undefined;
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
    process.on(signal, () => {
      firstSignalTime ??= Date.now();
      controller.abort(new UserError("Interrupted. Run it again to finish."));
      if (signal === "SIGHUP" || Date.now() - firstSignalTime < DUPLICATE_SIGNAL_MS) return;
      log(FORCED_EXIT_MESSAGE);
      process.exit(1);
    });
  }
  return { log, signal: controller.signal };
}

/** Prints uncaught errors with `formatError`. The first one interrupts a running operation, so that it releases clients. */
export function reportUncaughtErrors(exitCode = 1): void {
  process.on("uncaughtException", (error) => {
    console.error(formatError(error));
    process.exitCode = exitCode;
    if (!interruption) process.exit();
    interruption.abort(new UserError("Stopped after that error. Run it again to finish."));
  });
}
