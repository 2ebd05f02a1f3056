// Only declarations load here. Each command imports its handler when it runs, which keeps `--help` fast.
import { Command } from "commander";
import manifest from "../package.json" with { type: "json" };
import { registerAdoptionCommands } from "./commands/adopt.ts";
import { registerOperationCommands } from "./commands/operate.ts";
import { registerReviewCommands } from "./commands/review.ts";
import { registerInitCommand } from "./commands/setup.ts";
import { registerTunnelCommand } from "./commands/tunnel.ts";
import { registerUpdateCommands } from "./commands/update.ts";

export function declareProgram(): Command {
  const program = new Command("warren")
    .description(manifest.description)
    .version(manifest.version)
    .exitOverride();
  registerReviewCommands(program);
  registerUpdateCommands(program);
  registerOperationCommands(program);
  registerAdoptionCommands(program);
  registerTunnelCommand(program);
  registerInitCommand(program);
  return program;
}
