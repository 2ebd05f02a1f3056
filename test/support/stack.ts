import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { parse, stringify } from "yaml";
import { createUniqueName, runDocker, runWarren, startWarren } from "./broker.ts";
import { DEFAULT_BROKER_VERSION } from "./versions.ts";

const checkout = fileURLToPath(new URL("../..", import.meta.url));

function linkModules(dir: string) {
  mkdirSync(join(dir, "node_modules"));
  symlinkSync(checkout, join(dir, "node_modules", "pulumi-warren"));
  symlinkSync(join(checkout, "node_modules", "@pulumi"), join(dir, "node_modules", "@pulumi"));
}

/**
 * A Pulumi project and stack in a temporary directory, with state of its own. It runs this
 * checkout's built program, or `program`: the source of an ES module that may import
 * `pulumi-warren` and `@pulumi/*`.
 */
export async function createStack({
  config = {} as Record<string, unknown>,
  files = {} as Record<string, string>,
  program = `export * from ${JSON.stringify(join(checkout, "dist", "program.js"))};`,
  env: extraEnv = {} as Record<string, string>,
} = {}) {
  const dir = mkdtempSync(join(tmpdir(), "warren-stack-"));
  const name = createUniqueName("test");
  const stateDir = join(dir, ".state");
  const configFile = `Pulumi.${name}.yaml`;
  const env: Record<string, string> = {
    PULUMI_BACKEND_URL: `file://${stateDir}`,
    PULUMI_CONFIG_PASSPHRASE: createUniqueName("passphrase"),
    PULUMI_STACK: name,
    PULUMI_SKIP_UPDATE_CHECK: "true",
    ...extraEnv,
  };
  const secrets = new Map<string, string>();

  function write(file: string, text: string) {
    mkdirSync(dirname(join(dir, file)), { recursive: true });
    writeFileSync(join(dir, file), text);
  }

  /** Starts Pulumi as the leader of a process group. Awaiting it gives execa's result. */
  const spawn = (...args: string[]) =>
    execa("pulumi", ["--non-interactive", "--color=never", ...args], {
      cwd: dir,
      env: { ...env, PWD: dir },
      stdin: "ignore",
      all: true,
      detached: true,
      reject: false,
    });

  async function pulumi(...args: string[]) {
    const { exitCode, all, stdout, shortMessage } = await spawn(...args);
    return { exitCode, output: all || (shortMessage ?? ""), stdout };
  }

  async function runOrThrow(...args: string[]) {
    const { exitCode, output, stdout } = await pulumi(...args);
    if (exitCode !== 0) throw new Error(`pulumi ${args.slice(0, 2).join(" ")} failed:\n${output}`);
    return stdout;
  }

  /** Sets a secret at a path such as `passwords.admin`. It outlasts later calls of `setConfig`. */
  async function setSecret(path: string, value: string) {
    secrets.set(path, value);
    await runOrThrow("config", "set", "--secret", "--path", "--", path, value);
  }

  /** Replaces the whole config. Keys have no `warren:` prefix. */
  async function setConfig(values: Record<string, unknown>) {
    const { encryptionsalt } = parse(readFileSync(join(dir, configFile), "utf8"));
    const entries = Object.entries(values).map(([key, value]) => [
      key.includes(":") ? key : `warren:${key}`,
      value,
    ]);
    write(configFile, stringify({ encryptionsalt, config: Object.fromEntries(entries) }, { version: "1.1" }));
    for (const [path, value] of secrets) await setSecret(path, value);
  }

  /** Removes the Docker objects that have the stack's name in theirs, whatever state it is in. */
  async function cleanup() {
    const kinds = [
      ["container", ["--all"], ["--force", "--volumes"]],
      ["volume", [], []],
      ["network", [], []],
    ] as const;
    for (const [kind, listFlags, removeFlags] of kinds) {
      const ids = await runDocker(kind, "ls", ...listFlags, "--quiet", "--filter", `name=${name}`);
      if (ids) await runDocker(kind, "rm", ...removeFlags, ...ids.split("\n"));
    }
    // A broker's data directory belongs to the broker's user, so a user without root deletes it from a container.
    if (existsSync(join(dir, "data"))) {
      const image = `rabbitmq:${DEFAULT_BROKER_VERSION}-management`;
      await runDocker(
        "run",
        "--rm",
        `--volume=${dir}:/stack`,
        "--entrypoint=rm",
        image,
        "-rf",
        "/stack/data",
      );
    }
    rmSync(dir, { recursive: true, force: true });
  }

  mkdirSync(stateDir);
  linkModules(dir);
  const project = {
    "Pulumi.yaml": readFileSync(join(checkout, "Pulumi.yaml"), "utf8"),
    "package.json": JSON.stringify({ name: "test-project", type: "module" }),
    "launch.js": program,
  };
  for (const [file, text] of Object.entries({ ...project, ...files })) write(file, text);
  await runOrThrow("stack", "init", name);
  await setConfig(config);

  return {
    dir,
    name,
    env,
    write,
    setConfig,
    setSecret,
    pulumi,
    spawn,
    cleanup,
    up: (...flags: string[]) => pulumi("up", "--yes", "--skip-preview", ...flags),
    preview: (...flags: string[]) => pulumi("preview", ...flags),
    destroy: (...flags: string[]) => pulumi("destroy", "--yes", "--skip-preview", ...flags),
    /** The stack's outputs, secrets revealed. */
    outputs: async () => JSON.parse(await runOrThrow("stack", "output", "--json", "--show-secrets")),
    /** Every file of the backend as stored: state, backups and history. */
    stateText: () =>
      readdirSync(stateDir, { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => readFileSync(join(entry.parentPath, entry.name), "utf8"))
        .join("\n"),
    startWarren: (...args: string[]) => startWarren(args, { cwd: dir, env }),
    warren: (...args: string[]) => runWarren(args, { cwd: dir, env }),
  };
}
