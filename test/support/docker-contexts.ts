import { join } from "node:path";
import { execa } from "execa";

/**
 * Creates a Docker configuration in `directory` with two contexts: `working`, for the tests' engine, and `absent`,
 * for a socket that does not exist. `working` is the current one. Returns the value for DOCKER_CONFIG and the host.
 */
export async function createDockerContexts(directory: string) {
  const { stdout: host } = await execa("docker", [
    "context",
    "inspect",
    "--format={{.Endpoints.docker.Host}}",
  ]);
  const configDirectory = join(directory, "docker-config");
  const $ = execa({ env: { DOCKER_CONFIG: configDirectory } });
  await $`docker context create working --docker host=${host}`;
  await $`docker context create absent --docker host=unix://${join(directory, "absent.sock")}`;
  await $`docker context use working`;
  return { configDirectory, host };
}
