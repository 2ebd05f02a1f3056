import { type Command, Option } from "commander";
import { addCommand, withOfflineOptions } from "../options.ts";

const appendValue = (value: string, previousValues: string[] = []) => [...previousValues, value];

export function registerReviewCommands(program: Command): void {
  withOfflineOptions(
    addCommand(program, "check", "report every error and warning in the topology, with file and line"),
  )
    .option("--strict", "exit 1 for warnings too")
    .action(async (files, options) => (await import("../handlers/check.ts")).runCheck(files, options));

  withOfflineOptions(addCommand(program, "route", "show which queues a message reaches, and by what path"))
    .option("--vhost <name>", "default: the topology's only vhost")
    .requiredOption("--exchange <name>", 'where the message is published; "" is the default exchange')
    .option("--key <key>", "its routing key", "")
    .option("--header <name=value>", "a header; the value is JSON, or else text (repeatable)", appendValue)
    .addOption(
      new Option("--dead-letter <reason>", "report where those queues dead-letter it").choices([
        "rejected",
        "expired",
        "maxlen",
        "delivery_limit",
      ]),
    )
    .action(async (files, options) => (await import("../handlers/route.ts")).runRoute(files, options));

  withOfflineOptions(addCommand(program, "graph", "draw the topology as Mermaid or SVG"))
    .addOption(
      new Option("--format <format>", "default: svg for an --output that ends in .svg, else mermaid").choices(
        ["mermaid", "svg"],
      ),
    )
    .option("-o, --output <file>", "write to this file")
    .option("--vhost <name>", "draw only this vhost")
    .option("--around <name>", "draw only what is upstream and downstream of this queue or exchange")
    .option("--all", "also draw what Warren generates for retries, delays and unroutable messages")
    .action(async (files, options) => (await import("../handlers/graph.ts")).runGraph(files, options));

  withOfflineOptions(
    addCommand(program, "capacity", "estimate the worst-case disk, memory, network and descriptors"),
  )
    .option("--message-size <size>", "for queues that state none", "1KiB")
    .option("--nodes <count>", "default: the stack's, or 1")
    .option("--disk <size>", "each node's disk; default: the stack's")
    .action(async (files, options) => (await import("../handlers/capacity.ts")).runCapacity(files, options));
}
