import { inspect } from "node:util";

/** A failure that the user can act on: shown as its message, without a stack trace. */
export class UserError extends Error {}

/** Warren could run, and declined to because the result would be unsafe or wrong. */
export class Refusal extends UserError {}

/** The system call or AMQP method that failed, if `error` comes from Node or amqplib. */
function describeFailedOperation(error: Error): string {
  const { syscall, classId, code } = error as { syscall?: string; classId?: number; code?: unknown };
  if (syscall) return `The system call ${syscall} failed`;
  const isAmqpError =
    classId !== undefined || typeof code === "number" || /^(Channel|Connection) /.test(error.message);
  return isAmqpError ? "An AMQP operation failed" : `Unexpected ${error.name}`;
}

/** Returns the text that the user sees for `error`. It has a stack trace only if `WARREN_DEBUG` is set. */
export function formatError(error: unknown): string {
  if (process.env.WARREN_DEBUG) return inspect(error);
  if (error instanceof UserError) return error.message;
  if (!(error instanceof Error)) return `Unexpected error: ${String(error)}`;
  const cause = error.cause instanceof Error ? ` (${error.cause.message})` : "";
  const reason = `${error.message.replace(/\.$/, "")}${cause}`;
  return `${describeFailedOperation(error)}: ${reason}. Set WARREN_DEBUG=1 to print the stack trace.`;
}
