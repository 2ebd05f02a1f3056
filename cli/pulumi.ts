import manifest from "../package.json" with { type: "json" };
import { isVersionAtLeast } from "../topology/rabbitmq/versions.ts";
import { UserError } from "../util/errors.ts";

/** The CLI must be at least as new as the oldest SDK that Warren accepts. */
export const MIN_PULUMI_VERSION = manifest.peerDependencies["@pulumi/pulumi"].replace(
  /^\D*([\d.]+).*$/,
  "$1",
);

async function spawnPulumi(args: string[], input = "") {
  const { execa } = await import("execa");
  return execa("pulumi", args, { reject: false, input, env: { PULUMI_SKIP_UPDATE_CHECK: "true" } });
}

/** Throws if the Pulumi CLI is missing or older than MIN_PULUMI_VERSION. Starts one process. */
export async function assertPulumiVersion(): Promise<void> {
  const { code, stdout } = await spawnPulumi(["version"]);
  const requirement = `Warren requires the Pulumi CLI ${MIN_PULUMI_VERSION} or later`;
  const fix = "See https://www.pulumi.com/docs/install/";
  if (code === "ENOENT") throw new UserError(`${requirement}, but PATH has no \`pulumi\`. ${fix}`);
  const version = /^v?(\d+\.\d+\.\d+)/.exec(stdout)?.[1];
  if (version && !isVersionAtLeast(version, MIN_PULUMI_VERSION))
    throw new UserError(`${requirement}, but found ${version}. ${fix}`);
}

/** Returns the command's standard output. The CLI's version is checked only after a failure, which saves a process. */
export async function runPulumi(args: string[], input = ""): Promise<string> {
  const result = await spawnPulumi([...args, "--non-interactive"], input);
  if (!result.failed) return result.stdout;
  await assertPulumiVersion();
  throw new UserError(`pulumi ${args.join(" ")} failed: ${result.stderr || result.originalMessage}`);
}
