// Selects the Pulumi CLI: the one on PATH if it is recent enough, otherwise the version of the SDK.
import { homedir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import semver from "semver";
import which from "which";
import { manifest } from "./project.js";

/** Earlier versions cannot open a `file:///C:/…` backend. */
const MINIMUM_WINDOWS_VERSION = "3.264.0";

export const getMinimumPulumiVersion = (platform) =>
  platform === "win32"
    ? MINIMUM_WINDOWS_VERSION
    : semver.minVersion(manifest.peerDependencies["@pulumi/pulumi"]).version;

async function isPulumiOnPathSupported() {
  const executable = await which("pulumi", { nothrow: true });
  if (!executable) return false;
  const { stdout } = await execa({
    reject: false,
    env: { PULUMI_SKIP_UPDATE_CHECK: "true" },
  })`${executable} version`;
  const version = semver.clean(stdout ?? "");
  const minimumVersion = getMinimumPulumiVersion(process.platform);
  if (version && semver.gte(version, minimumVersion)) return true;
  console.error(
    `Ignoring ${executable}: its version is ${version ?? "unknown"}, and Warren requires ${minimumVersion} or later.`,
  );
  return false;
}

/** Returns the directories to prepend to PATH so that `pulumi` is a supported version, which it installs if needed. */
export async function ensurePulumiCli() {
  if (await isPulumiOnPathSupported()) return [];
  const version = manifest.devDependencies["@pulumi/pulumi"];
  const installDirectory = join(homedir(), ".pulumi", "versions", version);
  const binDirectory = join(installDirectory, "bin");
  if (!(await which(join(binDirectory, "pulumi"), { nothrow: true }))) {
    console.error(`Installing Pulumi ${version} in ${installDirectory}`);
    const { PulumiCommand } = await import("@pulumi/pulumi/automation/index.js");
    // With no version given, the SDK installs its own.
    await PulumiCommand.install({ root: installDirectory }).catch((cause) => {
      throw new Error(
        `Could not install Pulumi ${version}: ${cause.message}\nInstall it yourself: https://www.pulumi.com/docs/install/`,
        { cause },
      );
    });
  }
  return [binDirectory];
}
