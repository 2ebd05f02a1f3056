// npm run lab -- [--with TOOL,...] COMMAND [ARG...]
// npm run lab -- --stop
import { existsSync } from "node:fs";
import { Command, InvalidArgumentError } from "commander";
import { isWithinDirectory } from "../../scripts/paths.js";
import { passphraseFile, root, stateEnv } from "../../scripts/project.js";
import { prepareToolchain, runInForeground } from "../../scripts/toolchain.js";
import { optionalDependencies, testDependencies } from "./dependencies.js";
import { stopEngine } from "./engine.js";

/** Commands that need none of the test dependencies. */
const CORE_COMMANDS = ["pulumi", "warren", "docker", "curl"];

function parseOptionalDependencies(names) {
  return names.split(",").map((name) => {
    const dependency = optionalDependencies.find((candidate) => candidate.name === name);
    if (dependency) return dependency;
    throw new InvalidArgumentError(
      `Choose from ${optionalDependencies.map((known) => known.name).join(", ")}.`,
    );
  });
}

async function main(command, options, program) {
  if (options.stop) return stopEngine();
  if (command.length === 0) program.help({ error: true });
  const { runCommand } = await prepareToolchain([
    ...(CORE_COMMANDS.includes(command[0]) ? [] : testDependencies),
    ...options.with,
  ]);
  const cwd = process.env.INIT_CWD ?? process.cwd();
  const usesSandbox =
    isWithinDirectory(cwd, root) && !process.env.PULUMI_BACKEND_URL && existsSync(passphraseFile);
  process.exitCode = await runInForeground(runCommand, command, { cwd, env: usesSandbox ? stateEnv : {} });
}

const program = new Command("npm run lab --")
  .description("Runs a command with Docker, Pulumi and Pulumi's plugins ready.")
  .argument("[command...]")
  .option("--with <tools>", "also install these, separated by commas", parseOptionalDependencies, [])
  .option("--stop", "stop the lab's Docker engine and its containers")
  .passThroughOptions()
  .action(main);

await program.parseAsync().catch((error) => program.error(error.message, { exitCode: 2 }));
