// Docker, Pulumi and its plugins on a machine that reaches only package mirrors. See docs/lab.md.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { execa } from "execa";
import { getImageVersionEnv } from "./broker-images.js";
import { getCachePath, runWithLock } from "./cache.js";
import { coreDependencies, goBinDirectory } from "./dependencies.js";
import { dockerHost, getEnginePid } from "./engine.js";
import { isInstalled } from "./programs.js";

export const isLabRunning = () => getEnginePid() !== undefined;

export const canRunLab = () => process.getuid?.() === 0 && ["apt-get", "go", "micromamba"].every(isInstalled);

/** Runs a command with its output captured. If it fails, the error includes the end of that output. */
async function runCommand(file, args, env) {
  const result = await execa(file, args, { env, all: true, stdin: "ignore", reject: false });
  if (result.failed) throw new Error(`${result.shortMessage}\n${result.all?.slice(-3000) ?? ""}`);
}

/** Installs the missing `dependencies` concurrently, and logs the progress. */
async function installDependencies(dependencies) {
  const startTime = Date.now();
  const logProgress = (message) =>
    console.error(`lab ${String(Math.round((Date.now() - startTime) / 1000)).padStart(4)} s  ${message}`);
  const installations = new Map();
  const pendingNames = new Set();

  async function installDependency(dependency) {
    if (dependency.isReady()) return;
    const { name, lockName, prerequisites = [] } = dependency;
    pendingNames.add(name);
    logProgress(`preparing ${name}`);
    await Promise.all(prerequisites.map(ensureInstalled));
    await runWithLock(lockName, () => dependency.isReady() || dependency.install(runCommand));
    pendingNames.delete(name);
    logProgress(`ready: ${name}`);
  }

  const ensureInstalled = (dependency) => installations.getOrInsertComputed(dependency, installDependency);

  using _timer = setInterval(() => logProgress(`still preparing ${[...pendingNames].join("; ")}`), 30_000);
  await Promise.all(dependencies.map(ensureInstalled));
}

/** Returns the absolute path in the environment variable `name`, or undefined if it is not set. */
function readPathVariable(name) {
  const { [name]: value, INIT_CWD = "." } = process.env;
  if (!value) return undefined;
  const path = resolve(INIT_CWD, value);
  if (!existsSync(path)) throw new Error(`${name} names ${path}, which does not exist.`);
  return path;
}

/** Installs the lab and `extraDependencies`. Returns the command prefix, PATH entries and environment for it. */
export async function prepareLab(extraDependencies) {
  const rabbitmqProviderPath = readPathVariable("LAB_RABBITMQ_PROVIDER");
  const dependencies = [...coreDependencies, ...extraDependencies];
  if (!dependencies.every((dependency) => dependency.isReady())) {
    const emulatedPlugins = rabbitmqProviderPath
      ? "`command` plugin is"
      : "`rabbitmq` and `command` plugins are";
    console.error(`No Docker engine of yours answers, so this runs in the lab, kept in ${getCachePath()}.`);
    console.error("Pulumi, Docker, the Docker provider and RabbitMQ are real, from package mirrors.");
    if (!process.env.LAB_PULUMI_PLUGINS) console.error(`The ${emulatedPlugins} emulated.`);
    console.error("The first build takes about ten minutes. See docs/lab.md.");
    await installDependencies(dependencies);
  }
  return {
    commandPrefix: ["nsenter", `--net=/proc/${getEnginePid()}/ns/net`, "--"],
    // Pulumi prefers a plugin on its PATH to an installed one.
    binDirectories: [
      readPathVariable("LAB_PULUMI_PLUGINS") ?? [],
      goBinDirectory,
      getCachePath("bin"),
    ].flat(),
    env: {
      ...getImageVersionEnv(),
      DOCKER_HOST: dockerHost,
      DOCKER_CONTEXT: undefined,
      LAB_DIR: getCachePath(),
      LAB_PLUGINS: join(import.meta.dirname, "plugins"),
      LAB_RABBITMQ_PROVIDER: rabbitmqProviderPath,
      PULUMI_HOME: getCachePath("home"),
      PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
    },
  };
}
