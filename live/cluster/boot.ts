import { stripVTControlCharacters } from "node:util";
import { PORTS } from "../../deployment/nodes.ts";
import { hashPassword } from "../../topology/rabbitmq/passwords.ts";
import { UserError } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { waitUntil } from "../../util/polling.ts";
import type { BrokerContainer, ConnectionConfig } from "../client/connection-config.ts";
import { buildExecArguments, runDocker } from "../client/docker.ts";
import { ApiError, type ManagementClient, UnreachableError } from "../client/management.ts";
import { withSession } from "../client/session.ts";
import { type Container, inspectContainers, isServing } from "./containers.ts";

/** A node with a large backlog takes minutes to recover it. */
const BOOT_TIMEOUT_MS = 15 * 60_000;
const POLL_INTERVAL_MS = 100;
const INSPECT_INTERVAL_MS = 1500;
const REPORT_INTERVAL_MS = 30_000;
const UNAUTHORIZED = 401;

const formatBootCondition = ({ container }: BrokerContainer) =>
  `${container} to boot; see \`docker logs ${container}\``;

/** Polls `predicate` until it returns true, and logs `condition` every 30 s. Throws after BOOT_TIMEOUT_MS. */
export async function waitForCondition(
  condition: string,
  { log, signal }: ExecutionContext,
  predicate: () => Promise<boolean>,
  intervalMs = POLL_INTERVAL_MS,
): Promise<void> {
  const options = { timeoutMs: REPORT_INTERVAL_MS, signal, minIntervalMs: intervalMs };
  const startedAt = Date.now();
  while (!(await waitUntil(predicate, options))) {
    const elapsedMs = Date.now() - startedAt;
    if (elapsedMs > BOOT_TIMEOUT_MS)
      throw new UserError(`Timed out after ${BOOT_TIMEOUT_MS / 1000} s waiting for ${condition}.`);
    log(`Waiting for ${condition} (${Math.round(elapsedMs / 1000)} s)`);
  }
}

/** Returns the lines of `log` that say why a boot failed. */
export function extractBootErrors(log: string): string {
  const lines = stripVTControlCharacters(log)
    .split("\n")
    .map((line) => line.trimEnd())
    .filter(Boolean);
  const errors = lines.flatMap(
    (line) => /\[(?:error|critical)\] (?:<[\d.]+>)? *(\S.*)/.exec(line)?.[1] ?? [],
  );
  return (errors.length > 0 ? [...new Set(errors)].slice(0, 15) : lines.slice(-15))
    .map((line) => `  ${line.slice(0, 400)}`)
    .join("\n");
}

async function createBootError(node: BrokerContainer, container: Container | undefined): Promise<UserError> {
  if (!container)
    return new UserError(`${node.container} was removed while it booted. Run the update again.`);
  if (container.outOfMemory)
    return new UserError(`${node.container} ran out of memory while booting. Raise broker.memory.`);
  const log = await runDocker(node, ["logs", "--tail=300", node.container], undefined, { all: true });
  return new UserError(`${node.container} failed to boot:\n${extractBootErrors(log)}`);
}

/** Returns a check that throws the broker's own error once the node has exited. */
function createCrashCheck(node: BrokerContainer): () => Promise<void> {
  let inspectedAt = Date.now();
  let restartCount: number | undefined;
  return async () => {
    if (Date.now() - inspectedAt < INSPECT_INTERVAL_MS) return;
    const [container] = await inspectContainers([node]);
    inspectedAt = Date.now();
    restartCount ??= container?.restartCount;
    if (container?.state !== "running" || container.restartCount !== restartCount)
      throw await createBootError(node, container);
  };
}

/** Returns a check that throws once the node has served inside its container for a while, with no answer outside. */
function createReachabilityCheck(
  node: BrokerContainer,
  { managementUrl }: ConnectionConfig,
): () => Promise<void> {
  let checkedAt = Date.now();
  let served = false;
  return async () => {
    if (Date.now() - checkedAt < REPORT_INTERVAL_MS) return;
    if (served) {
      throw new UnreachableError(
        `${node.container} runs, but ${managementUrl} does not answer. If its Docker engine is on another machine, name that in broker.hosts; if it is named, check the connection.`,
      );
    }
    served = await isServing(node);
    checkedAt = Date.now();
  };
}

/** The status of a GET, or 0 if nothing answers. */
const getHttpStatus = (api: ManagementClient, path: string): Promise<number> =>
  api.request("GET", path, undefined, 5000).then(
    () => 200,
    (error) => {
      if (error instanceof ApiError) return error.status;
      if (error instanceof UnreachableError) return 0;
      throw error;
    },
  );

/** Creates the administrator, or sets its password. The hash goes by standard input, and nothing restarts. */
function setAdministrator(node: BrokerContainer, { username, password }: ConnectionConfig) {
  const user = {
    name: username,
    password_hash: hashPassword(password, "sha256").replace("sha256:", ""),
    hashing_algorithm: "rabbit_password_hashing_sha256",
    tags: ["administrator", "impersonator"],
  };
  // Asked to read standard input itself, the rabbitmqctl of 3.13 waits for ever.
  const script = `file=$(mktemp); trap 'rm "$file"' EXIT; cat >"$file"; rabbitmqctl import_definitions "$file"`;
  return runDocker(node, buildExecArguments(node, ["sh", "-c", script]), JSON.stringify({ users: [user] }));
}

/** Waits until a node listens for clients, whatever its ports on the host and its passwords. */
export function waitForListener(node: BrokerContainer, context: ExecutionContext): Promise<void> {
  const checkAlive = createCrashCheck(node);
  return waitForCondition(
    formatBootCondition(node),
    context,
    async () => (await isServing(node)) || checkAlive().then(() => false),
    500,
  );
}

/** Waits until a node serves clients and accepts the password in `connectionConfig`, which it sets if need be. */
export function waitForReadiness(
  node: BrokerContainer,
  connectionConfig: ConnectionConfig,
  context: ExecutionContext,
): Promise<void> {
  const checkAlive = createCrashCheck(node);
  const checkReachability = createReachabilityCheck(node, connectionConfig);
  let passwordSetAt = 0;
  return withSession(connectionConfig, ({ api }) =>
    waitForCondition(formatBootCondition(node), context, async () => {
      const listening = await getHttpStatus(api, `health/checks/port-listener/${PORTS.amqp}`);
      // Only 4.x has the second check, which passes a moment after the first.
      if (
        listening === 200 &&
        [200, 404].includes(await getHttpStatus(api, "health/checks/ready-to-serve-clients"))
      )
        return true;
      if (listening === UNAUTHORIZED && Date.now() - passwordSetAt > 5000) {
        try {
          await setAdministrator(node, connectionConfig);
          passwordSetAt = Date.now();
        } catch (error) {
          if (!/requires the 'rabbit' app to be running/.test(String(error))) throw error;
        }
      }
      await checkAlive();
      if (listening === 0) await checkReachability();
      return false;
    }),
  );
}
