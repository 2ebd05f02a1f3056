// Defines dependencies by how they are installed. A dependency has a `name`, `isReady()`, `install(runCommand)`,
// the `prerequisites` to install first, and the `lockName` to install under.
import { existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { getCachePath } from "./cache.js";
import { isEngineReady, startEngine } from "./engine.js";
import { isInstalled } from "./programs.js";

/** `markers` maps each Debian package to a program name or an absolute path that the package installs. */
export function defineDebianPackages(markers) {
  const findMissingPackages = () =>
    Object.entries(markers)
      .filter(([, marker]) => !isInstalled(marker))
      .map(([packageName]) => packageName);
  return {
    get name() {
      return findMissingPackages().join(", ");
    },
    lockName: "apt",
    isReady: () => findMissingPackages().length === 0,
    async install(runCommand) {
      await runCommand("apt-get", ["update"]);
      // At run level 1, no package starts its service.
      await runCommand("apt-get", ["install", "--yes", "--no-install-recommends", ...findMissingPackages()], {
        DEBIAN_FRONTEND: "noninteractive",
        RUNLEVEL: "1",
      });
    },
  };
}

/** The program at `programPath` in the conda-forge package `spec`, linked into the lab's PATH as `linkName`. */
export function defineCondaProgram(name, spec, programPath, linkName = basename(programPath)) {
  const prefix = getCachePath("conda", spec);
  return {
    name,
    lockName: "conda",
    isReady: () => existsSync(getCachePath("bin", linkName)) || isInstalled(linkName),
    async install(runCommand) {
      rmSync(prefix, { recursive: true, force: true });
      await runCommand("micromamba", [
        "create",
        "--yes",
        "--channel",
        "conda-forge",
        "--prefix",
        prefix,
        spec,
      ]);
      mkdirSync(getCachePath("bin"), { recursive: true });
      symlinkSync(join(prefix, programPath), getCachePath("bin", linkName));
    },
  };
}

/** A single file in the cache. `path` exists only after `writeOutput(temporaryPath, runCommand)` has succeeded. */
export function defineCachedFile({ path, writeOutput, ...properties }) {
  return {
    isReady: () => existsSync(path),
    async install(runCommand) {
      mkdirSync(dirname(path), { recursive: true });
      await writeOutput(`${path}.partial`, runCommand);
      renameSync(`${path}.partial`, path);
    },
    ...properties,
  };
}

export const dockerEngine = {
  name: "Docker engine",
  lockName: "engine",
  prerequisites: [
    defineDebianPackages({
      "docker.io": "dockerd",
      iproute2: "ip",
      iptables: "iptables",
      debootstrap: "debootstrap",
    }),
  ],
  isReady: isEngineReady,
  install: startEngine,
};
