import type { Command } from "commander";
import { addCommand, withFiles, withLiveOptions } from "../options.ts";

const withUpdateOptions = (command: Command): Command =>
  withLiveOptions(withFiles(command))
    .option("--secrets <file>", "passwords, password hashes and URIs, as `warren import` writes them")
    .option("--take-over [names...]", "change and own existing objects that differ; default: all of them")
    .option("--owner <name>", "without a stack: the name that the objects are recorded under");

export function registerUpdateCommands(program: Command): void {
  withUpdateOptions(addCommand(program, "plan", "show how the broker differs from the topology")).action(
    async (files, options) => (await import("../handlers/update.ts")).runPlan(files, options),
  );
  withUpdateOptions(
    addCommand(program, "apply", "update the broker to match the topology, without Pulumi"),
  ).action(async (files, options) => (await import("../handlers/update.ts")).runApply(files, options));
}
