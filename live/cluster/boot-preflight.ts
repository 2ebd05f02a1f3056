import { readFileSync } from "node:fs";
import { posix } from "node:path";
import { join, quote } from "shlex";
import { IS_SERVING } from "../../deployment/container.ts";
import { UserError } from "../../util/errors.ts";
import type { BrokerContainer } from "../client/connection-config.ts";
import { DockerError, runDocker } from "../client/docker.ts";
import { extractBootErrors } from "./boot.ts";
import type { BootPreflight, BrokerPlan } from "./plan.ts";

export const ACTIVE_PLUGINS = "rabbit_plugins:active().";
const TIMEOUT_SECONDS = 600;

/** The broker boots without a plugin that it cannot find. `listing` is the result of ACTIVE_PLUGINS. */
export function assertPluginsActive(plugins: string[], listing: string): void {
  const active: string[] = listing.match(/\w+/g) ?? [];
  const missing = plugins.filter((plugin) => !active.includes(plugin));
  if (missing.length === 0) return;
  throw new UserError(
    `The broker has no plugin ${missing.join(", ")}. Check the name, or install it with broker.pluginFiles or broker.image.`,
  );
}

function renderScript({ uploads, command }: BootPreflight): string {
  const copies = uploads.map((upload) => {
    const content = "source" in upload ? readFileSync(upload.source) : Buffer.from(upload.content);
    return `mkdir -p ${quote(posix.dirname(upload.file))}; echo ${content.toString("base64")} | base64 -d >${quote(upload.file)}`;
  });
  return `${copies.join("\n")}
    ${join(command)} </dev/null >&2 &
    until ${join(IS_SERVING)} 2>/dev/null; do kill -0 $! 2>/dev/null || exit 1; sleep 0.3; done
    rabbitmqctl eval ${quote(ACTIVE_PLUGINS)}\n`;
}

/** Boots a temporary node with the new files, with no data and no network, before a working one is stopped. */
export async function runBootPreflight(
  node: BrokerContainer,
  preflight: BootPreflight,
  { image, plugins }: BrokerPlan,
): Promise<void> {
  const isolation = [
    "--network=none",
    "--hostname=preflight",
    "--add-host=preflight:127.0.0.1",
    "--log-driver=none",
  ];
  const flags = [
    "--rm",
    "--interactive",
    ...isolation,
    ...preflight.envs.map((env) => `--env=${env}`),
    "--entrypoint=sh",
  ];
  // The `timeout` of coreutils 9.10 exits with 125 when it is process 1, so the shell stays as its parent.
  const command = `timeout ${TIMEOUT_SECONDS} bash; exit $?`;
  const result = runDocker(node, ["run", ...flags, image, "-c", command], renderScript(preflight));
  const listing = await result.catch((error) => {
    if (!(error instanceof DockerError)) throw error;
    throw new UserError(
      `RabbitMQ does not boot with the new settings, so the running broker was left alone:\n${extractBootErrors(error.stderr)}`,
    );
  });
  assertPluginsActive(plugins, listing);
}
