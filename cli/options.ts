import type { Command } from "commander";

export interface StackOptions {
  stack?: string;
  json?: boolean;
}
export interface TopologyOptions extends StackOptions {
  brokerVersion?: string;
}
export interface LiveOptions extends StackOptions {
  container?: string;
}

export const addCommand = (program: Command, name: string, summary: string): Command =>
  program
    .command(name)
    .description(summary)
    .option("-s, --stack <name>", "the stack to use instead of the selected one")
    .option("--json", "print machine-readable results");

export const withFiles = (command: Command): Command =>
  command.argument("[files...]", "topology files, directories or quoted globs; default: the stack's");

export const withOfflineOptions = (command: Command): Command =>
  withFiles(command).option("--broker-version <version>", "the RabbitMQ version whose rules apply");

export const withLiveOptions = (command: Command): Command =>
  command.option(
    "--container <name>",
    "with WARREN_URL: the broker's container, which allows Pause rebuilds and drills",
  );
