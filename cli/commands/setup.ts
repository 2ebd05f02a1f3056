import type { Command } from "commander";

export function registerInitCommand(program: Command): void {
  program
    .command("init")
    .description("write a new stack into this directory")
    .action(async () => (await import("../handlers/init.ts")).runInit());
}
