import ms, { type StringValue } from "ms";
import * as z from "zod";

const DURATION = /^\d+(\.\d+)? ?[a-zA-Z]+$/;
const SIZE = /^(\d+(?:\.\d+)?) ?(?:([kmgtKMGT])([iI])?)?[bB]?$/;

const formatInput = (input: unknown) => JSON.stringify(input) ?? "nothing";

const formatDurationError = (input: unknown) =>
  /^\d+$/.test(String(input))
    ? `${input} has no unit: write ${input}s for seconds or ${input}ms for milliseconds`
    : `expected a duration such as 500ms, 30s, 5m, 24h or 7d, got ${formatInput(input)}`;

/** Text with a unit, read as whole milliseconds. */
export const duration = z
  .string({ error: ({ input }) => formatDurationError(input) })
  .regex(DURATION, { error: ({ input }) => formatDurationError(input), abort: true })
  .transform((text, context) => {
    if (text.endsWith("M")) {
      // RabbitMQ's own M means months.
      context.addIssue(`${formatInput(text)} could be minutes or months: write m for minutes, or d for days`);
    }
    const milliseconds: number | undefined = ms(text as StringValue);
    if (milliseconds === undefined) context.addIssue(formatDurationError(text));
    return Math.round(milliseconds);
  });

const formatSizeError = ({ input }: { input?: unknown }) =>
  `expected whole bytes or a size such as 50MiB or 1GB, got ${formatInput(input)}`;

/** Bytes, by RabbitMQ's convention: 1GB is 10^9 and 1GiB is 2^30, in either case of letters. */
export const size = z
  .union(
    [
      z.int().min(0, { error: formatSizeError }),
      z.string().regex(SIZE, { error: formatSizeError, abort: true }),
    ],
    {
      error: formatSizeError,
    },
  )
  .transform((value) => {
    if (typeof value === "number") return value;
    const [, amount, prefix = " ", binary] = SIZE.exec(value) ?? [];
    return Math.round(Number(amount) * (binary ? 1024 : 1000) ** " kmgt".indexOf(prefix.toLowerCase()));
  })
  .refine(Number.isSafeInteger, "this size is too large");

/** One of some lower-case words, however it is capitalised. */
export function buildEnumSchema<const Words extends readonly [string, ...string[]]>(words: Words) {
  const word = z.enum(words, {
    error: ({ input }) => `expected one of ${words.join(", ")}, got ${formatInput(input)}`,
  });
  const lowered = z.preprocess((value) => (typeof value === "string" ? value.toLowerCase() : value), word);
  return lowered as unknown as z.ZodType<Words[number], Words[number]>;
}
