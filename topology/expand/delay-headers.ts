// Published as `pulumi-warren/delay`, for applications: it must import nothing.

const PREFIX = "warren-delay-";

/** Holds the duration in seconds of a message's first wait, which is its longest. */
export const FIRST_WAIT_HEADER = `${PREFIX}first`;

export const getWaitHeader = (seconds: number) => `${PREFIX}${seconds}`;

/** The powers of two up to `seconds`, smallest first. */
export function listPowersOfTwo(seconds: number): number[] {
  const powers = [];
  for (let power = 1; power <= seconds; power *= 2) powers.push(power);
  return powers;
}

/**
 * Headers that delay a message in an exchange with `delays`. With `upTo`, the delay is rounded up to whole seconds.
 * Pass a received message's `headers` to delay it again: the headers of its earlier delays are removed.
 */
export function delayHeaders(
  milliseconds: number,
  headers: Record<string, unknown> = {},
): Record<string, unknown> {
  if (!Number.isFinite(milliseconds) || milliseconds > Number.MAX_SAFE_INTEGER) {
    throw new RangeError(`A delay is a number of milliseconds, not ${milliseconds}.`);
  }
  const delay = Math.max(0, Math.ceil(milliseconds));
  const seconds = Math.ceil(delay / 1000);
  const waits = listPowersOfTwo(seconds).filter((power) => Math.floor(seconds / power) % 2 === 1);
  const first = waits.pop();
  return Object.fromEntries([
    // RabbitMQ 3.13 reads `x-death`, and would treat a second pass through a wait queue as a cycle.
    ...Object.entries(headers).filter(([name]) => name !== "x-death" && !name.startsWith(PREFIX)),
    ["x-delay", delay],
    ...(first ? [[FIRST_WAIT_HEADER, first]] : []),
    ...waits.map((wait) => [getWaitHeader(wait), 1]),
  ]);
}
