// Everything that the lab installs or builds.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { manifest } from "../../scripts/project.js";
import { defaultBrokerImage, testBrokerImages } from "./broker-images.js";
import { getCachePath } from "./cache.js";
import { defineCachedFile, defineCondaProgram, defineDebianPackages, dockerEngine } from "./installers.js";
import { TEST_PACKAGE_MARKERS } from "./programs.js";

const goArchitecture = process.arch === "x64" ? "amd64" : process.arch;
const getSdkVersion = (name) => manifest.devDependencies[`@pulumi/${name}`];

/** Pulumi looks for its language host in its own directory, so all Go programs share one. */
export const goBinDirectory = getCachePath("go", getSdkVersion("pulumi"));

const defineGoProgram = (name, fileName, ...packages) =>
  defineCachedFile({
    name,
    path: join(goBinDirectory, fileName),
    writeOutput: (outputPath, runCommand) =>
      runCommand(join(import.meta.dirname, "build-go-program.sh"), [outputPath, ...packages]),
    lockName: fileName,
  });

/** A shim in Pulumi's plugin directory, which runs the plugin's code from the invoking checkout. */
function definePlugin(name) {
  const shim = `#!/bin/sh\nexec node "$LAB_PLUGINS/${name}.js" "$@"\n`;
  return defineCachedFile({
    name: `${name} plugin`,
    path: getCachePath(
      "home",
      "plugins",
      `resource-${name}-v${getSdkVersion(name)}`,
      `pulumi-resource-${name}`,
    ),
    writeOutput: (outputPath) => writeFileSync(outputPath, shim, { mode: 0o755 }),
    lockName: "plugins",
  });
}

const goPrograms = [
  defineGoProgram(
    "Pulumi engine",
    "pulumi",
    `github.com/pulumi/pulumi/pkg/v3/cmd/pulumi@v${getSdkVersion("pulumi")}`,
  ),
  // Later language hosts are not published as Go modules.
  defineGoProgram(
    "Pulumi's Node host",
    "node-host",
    "github.com/pulumi/pulumi/sdk/v3/nodejs/cmd/pulumi-language-nodejs@v3.68.0",
  ),
  defineGoProgram(
    "Pulumi's Terraform bridge",
    "terraform-bridge",
    "github.com/pulumi/pulumi-terraform-bridge/v3/dynamic@v3.133.0",
    "github.com/hashicorp/terraform-plugin-sdk/v2@v2.40.0",
  ),
];

/** That language host expects a project's runtime options as flags, which the engine no longer passes. */
const HOST_WRAPPER_SCRIPT = `#!/bin/sh
if grep -qs 'typescript: false' Pulumi.yaml; then set -- -typescript=false "$@"; fi
exec "$(dirname "$0")/node-host" "$@"
`;
const hostWrapperPath = join(goBinDirectory, "pulumi-language-nodejs");
const hostWrapper = {
  name: "the Node host's wrapper script",
  lockName: "plugins",
  isReady: () => existsSync(hostWrapperPath) && readFileSync(hostWrapperPath, "utf8") === HOST_WRAPPER_SCRIPT,
  install() {
    mkdirSync(goBinDirectory, { recursive: true });
    writeFileSync(hostWrapperPath, HOST_WRAPPER_SCRIPT, { mode: 0o755 });
  },
};

/** What `pulumi up` needs. */
export const coreDependencies = [
  ...goPrograms,
  hostWrapper,
  dockerEngine,
  defaultBrokerImage,
  defineCondaProgram(
    "Docker provider",
    "terraform-provider-docker=4.2.0",
    `plugins/registry.terraform.io/hashicorp/docker/4.2.0/linux_${goArchitecture}/terraform-provider-docker_v4.2.0`,
    "terraform-provider-docker",
  ),
  ...["docker", "rabbitmq", "command"].map(definePlugin),
];

export const testDependencies = [
  defineDebianPackages(TEST_PACKAGE_MARKERS),
  defineCondaProgram("actionlint", "actionlint", "bin/actionlint"),
  ...testBrokerImages,
];

export const optionalDependencies = [
  defineCondaProgram("opentofu", "opentofu", "bin/tofu"),
  defineCondaProgram("node-latest", "nodejs", "bin/node", "node-latest"),
];
