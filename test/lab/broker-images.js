// The RabbitMQ images. Outside the lab Docker pulls the official ones, so these dependencies are `isLabOnly`.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { getCachePath } from "./cache.js";
import { dockerHost } from "./engine.js";
import { defineCachedFile, dockerEngine } from "./installers.js";

/** The file that records an image's RabbitMQ version. `key` is a Debian suite or the version in the image's tag. */
const getVersionFile = (key) => getCachePath("docker", "images", key);

const readImageVersion = (key) =>
  existsSync(getVersionFile(key)) ? readFileSync(getVersionFile(key), "utf8") : undefined;

const defineImage = (name, packageSource, key) =>
  defineCachedFile({
    name,
    path: getVersionFile(key),
    writeOutput: (versionFile, runCommand) =>
      runCommand(
        join(import.meta.dirname, "build-image.sh"),
        [versionFile, getCachePath(), packageSource, key],
        {
          DOCKER_HOST: dockerHost,
        },
      ),
    lockName: packageSource === "conda" ? "image" : `image-${key}`,
    prerequisites: [dockerEngine],
    isLabOnly: true,
  });

const defineCondaImage = (version) => defineImage(`RabbitMQ ${version} image`, "conda", version);
const defineDebianImage = (suite) => defineImage(`RabbitMQ image from Debian ${suite}`, "debian", suite);

/** Debian unstable's image, also tagged with Warren's default version if the suite has moved to another. */
export const defaultBrokerImage = defineCachedFile({
  name: `the tag rabbitmq:${DEFAULT_VERSION}-management`,
  path: getVersionFile(DEFAULT_VERSION),
  async writeOutput(versionFile, runCommand) {
    const version = readImageVersion("unstable");
    const [sourceTag, targetTag] = [version, DEFAULT_VERSION].map((tag) => `rabbitmq:${tag}-management`);
    await runCommand("docker", ["--host", dockerHost, "tag", sourceTag, targetTag]);
    if (version !== DEFAULT_VERSION) {
      console.error(`Debian unstable has RabbitMQ ${version}, so in the lab ${targetTag} runs ${version}.`);
    }
    writeFileSync(versionFile, version);
  },
  lockName: "image-tag",
  prerequisites: [defineDebianImage("unstable")],
  isLabOnly: true,
});

export const testBrokerImages = [
  ...defaultBrokerImage.prerequisites,
  defineDebianImage("trixie"),
  ...["4.2.5", "4.1.3", "3.13.7"].map(defineCondaImage),
];

/** The environment variables from which test/support/versions.ts reads the versions of Debian's packages. */
export const getImageVersionEnv = () => ({
  LAB_UNSTABLE_BROKER_VERSION: readImageVersion("unstable"),
  LAB_TRIXIE_BROKER_VERSION: readImageVersion("trixie"),
});
