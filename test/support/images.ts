// Substitutes for images that a machine with only package mirrors cannot pull, built from this machine's programs.
import { hash } from "node:crypto";
import { cpSync, mkdirSync, mkdtempDisposableSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { execa } from "execa";
import { skipUnlessAvailable } from "./requirements.ts";
import { DEFAULT_BROKER_VERSION } from "./versions.ts";

/** Any Debian or Ubuntu image would do, and every test machine has this one. */
const BASE_IMAGE = `rabbitmq:${DEFAULT_BROKER_VERSION}-management`;

type ImageSpec = {
  /** Maps each command name in the image to an executable on this machine. */
  programs: Record<string, string>;
  /** Directories to copy to the same paths in the image. */
  dataDirectories?: string[];
  instructions: string[];
};

/** Returns the paths of the shared libraries that `executable` loads, including the dynamic loader. */
async function listSharedLibraries(executable: string) {
  // ldd fails on a static executable, which needs none.
  const { stdout } = await execa({ reject: false })`ldd ${executable}`;
  return stdout.match(/\/\S+(?= \(0x)/g) ?? [];
}

/**
 * Installs `executable` under `rootDirectory` as the command `name`. It runs with this machine's loader and libraries,
 * because the base image may lack a library or have an older glibc.
 */
async function copyProgram(rootDirectory: string, name: string, executable: string) {
  const directory = `/opt/${name}`;
  const libraries = await listSharedLibraries(executable);
  cpSync(executable, join(rootDirectory, directory, name), { dereference: true });
  for (const library of libraries) {
    cpSync(library, join(rootDirectory, directory, basename(library)), { dereference: true });
  }
  const loader = libraries.map((library) => basename(library)).find((file) => file.startsWith("ld-"));
  const loaderCommand = loader ? `${directory}/${loader} --library-path ${directory} ` : "";
  mkdirSync(join(rootDirectory, "usr/local/bin"), { recursive: true });
  writeFileSync(
    join(rootDirectory, "usr/local/bin", name),
    `#!/bin/sh\nexec ${loaderCommand}${directory}/${name} "$@"\n`,
    { mode: 0o755 },
  );
}

/** Builds the image unless it exists, and returns its tag. The build fails if one of the programs does not start. */
async function buildImage(name: string, { programs, dataDirectories = [], instructions }: ImageSpec) {
  skipUnlessAvailable("linux");
  const startChecks = Object.keys(programs).map((program) => `RUN ${program} --version`);
  const dockerfile = [`FROM ${BASE_IMAGE}`, "COPY root/ /", ...instructions, ...startChecks, "CMD []"].join(
    "\n",
  );
  const executables = Object.values(programs).map((path) => [path, statSync(path).mtimeMs]);
  const tag = `warren-test-${name}:${hash("sha256", JSON.stringify([executables, dataDirectories, dockerfile])).slice(0, 12)}`;
  if (!(await execa({ reject: false })`docker image inspect ${tag}`).failed) return tag;

  using buildContext = mkdtempDisposableSync(join(tmpdir(), "warren-image-"));
  const rootDirectory = join(buildContext.path, "root");
  for (const [program, executable] of Object.entries(programs)) {
    await copyProgram(rootDirectory, program, executable);
  }
  for (const directory of dataDirectories) {
    cpSync(directory, join(rootDirectory, directory), { recursive: true, dereference: true });
  }
  writeFileSync(join(buildContext.path, "Dockerfile"), dockerfile);
  await execa`docker build --network none --tag ${tag} ${buildContext.path}`;
  return tag;
}

/** As in the official images, the server is the entry point, and runs as `nobody` with its own data directory. */
const getServerInstructions = (name: string) => [
  `RUN mkdir -p /${name} /etc/${name} && chown nobody /${name}`,
  "USER nobody",
  `VOLUME /${name}`,
  `ENTRYPOINT ["/usr/local/bin/${name}"]`,
];

export function buildPrometheusImage() {
  skipUnlessAvailable("prometheus");
  return buildImage("prometheus", {
    programs: { prometheus: "/usr/bin/prometheus", promtool: "/usr/bin/promtool" },
    instructions: getServerInstructions("prometheus"),
  });
}

export function buildAlertmanagerImage() {
  skipUnlessAvailable("prometheus-alertmanager");
  return buildImage("alertmanager", {
    programs: { alertmanager: "/usr/bin/prometheus-alertmanager", amtool: "/usr/bin/amtool" },
    dataDirectories: ["/usr/share/prometheus/alertmanager"],
    instructions: getServerInstructions("alertmanager"),
  });
}

/** Node, running as a user other than root. Mount the program to run. */
export const buildNodeImage = () =>
  buildImage("node", {
    programs: { node: process.execPath },
    instructions: ["USER nobody", "ENTRYPOINT []"],
  });
