// Formats quantities, queue names and shell commands for messages.
import prettyBytes from "pretty-bytes";
import prettyMs from "pretty-ms";
import { join } from "shlex";
import { escapeControlCharacters, quoteName } from "./text.ts";

export interface QueueName {
  vhost: string;
  name: string;
}

export const formatBytes = (byteCount: number): string => prettyBytes(byteCount);

export const formatDuration = (milliseconds: number): string =>
  prettyMs(Math.max(1000, milliseconds), { unitCount: 2, secondsDecimalDigits: 0 });

export const formatRate = (rate: number): string =>
  `${rate.toLocaleString("en", { maximumFractionDigits: rate < 10 ? 1 : 0 })}/s`;

export const formatQueueName = ({ vhost, name }: QueueName): string =>
  `${quoteName(name)} in ${quoteName(vhost)}`;

/** A command in backticks, quoted for a POSIX shell. */
export const formatShellCommand = (words: string[]): string => `\`${escapeControlCharacters(join(words))}\``;

/** Puts `operands` after `--` if one of them could be parsed as an option. */
export function formatWarrenCommand(
  subcommand: string[],
  operands: string[],
  options: string[] = [],
): string {
  const needsSeparator = operands.some((operand) => operand.startsWith("-"));
  const rest = needsSeparator ? [...options, "--", ...operands] : [...operands, ...options];
  return formatShellCommand(["warren", ...subcommand, ...rest]);
}

export const formatQueueCommand = ({ vhost, name }: QueueName, ...subcommand: string[]): string =>
  formatWarrenCommand(subcommand, [name], ["--vhost", vhost]);
