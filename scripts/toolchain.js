// Finds Docker, Pulumi and Pulumi's plugins, and runs commands with them.
import { existsSync } from "node:fs";
import { constants } from "node:os";
import { delimiter, join } from "node:path";
import { execa } from "execa";
import { canRunLab, isLabRunning, prepareLab } from "../test/lab/lab.js";
import { root } from "./project.js";
import { ensurePulumiCli } from "./pulumi-cli.js";

/** Returns the address of the current Docker context's engine, if it responds. Pulumi's provider ignores contexts. */
async function findDockerHost() {
  const context = await execa({ reject: false })`docker context inspect --format {{.Endpoints.docker.Host}}`;
  const host = context.stdout;
  if (context.failed || (host.startsWith("unix://") && !existsSync(host.slice("unix://".length)))) return;
  const version = await execa({ reject: false, timeout: 30_000 })`docker version`;
  return version.failed ? undefined : host;
}

/** Prefers a running lab that this user can enter, then the user's Docker engine, then a new lab. */
async function selectEnvironment(extraDependencies) {
  const dockerHost = isLabRunning() && canRunLab() ? undefined : await findDockerHost();
  if (dockerHost) {
    const missingNames = extraDependencies
      .filter((dependency) => !dependency.isLabOnly && !dependency.isReady())
      .map((dependency) => dependency.name);
    if (missingNames.length > 0) console.error(`Not installed: ${missingNames.join(", ")}. See docs/lab.md.`);
    const binDirectories = await ensurePulumiCli();
    return { isLab: false, commandPrefix: [], binDirectories, env: { DOCKER_HOST: dockerHost } };
  }
  if (canRunLab()) return { isLab: true, ...(await prepareLab(extraDependencies)) };
  throw new Error(
    "No Docker engine answers. Start Docker, or install it: https://docs.docker.com/get-docker/",
  );
}

/** Prepares Docker, Pulumi and `extraDependencies`. `runCommand` takes an argument list and execa's options. */
export async function prepareToolchain(extraDependencies = []) {
  const { isLab, commandPrefix, binDirectories, env } = await selectEnvironment(extraDependencies);
  const checkoutBinDirectories = [join(root, "test", "lab", "bin"), join(root, "node_modules", ".bin")];
  const PATH = [...binDirectories, ...checkoutBinDirectories, process.env.PATH].join(delimiter);
  const runCommand = (command, options = {}) => {
    const [file, ...args] = [...commandPrefix, ...command];
    return execa(file, args, {
      ...options,
      env: { PULUMI_SKIP_UPDATE_CHECK: "true", ...env, PATH, ...options.env },
    });
  };
  return { isLab, runCommand };
}

/** Runs `command` attached to the terminal, and returns its exit code as a shell would report it. */
export async function runInForeground(runCommand, command, options) {
  const child = runCommand(command, { stdio: "inherit", reject: false, cleanup: false, ...options });
  // A terminal sends SIGINT to the child too, and a second one would make Pulumi exit without saving its state.
  const forwardSignal = (signal) => (signal === "SIGINT" && process.stdin.isTTY) || child.kill(signal);
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"];
  for (const signal of signals) process.on(signal, forwardSignal);
  const result = await child;
  for (const signal of signals) process.off(signal, forwardSignal);
  if (result.signal) return 128 + constants.signals[result.signal];
  if (result.exitCode === undefined) throw new Error(result.shortMessage);
  return result.exitCode;
}
