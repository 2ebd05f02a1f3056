import { type LoadedTopology, loadTopology, VERSION_PATTERN } from "../config/load.ts";
import { getStackTarget } from "../deployment/target.ts";
import type { ConnectionConfig } from "../live/client/connection-config.ts";
import type { Target } from "../topology/model/objects.ts";
import { DEFAULT_VERSION } from "../topology/rabbitmq/versions.ts";
import { UserError } from "../util/errors.ts";
import type { LiveOptions, TopologyOptions } from "./options.ts";
import { openStack, readDeployedVersion, readStackSecrets, type Stack, type StackSecrets } from "./stack.ts";

export interface TopologyContext {
  topology: LoadedTopology;
  target: Target;
  stack?: Stack;
}

/** Loads `files`, or else the stack's topology files. The target's version comes from the options or the config. */
export async function openTopology(files: string[], options: TopologyOptions): Promise<TopologyContext> {
  if (options.brokerVersion !== undefined && !VERSION_PATTERN.test(options.brokerVersion)) {
    throw new UserError(
      `--broker-version takes a version such as 4.2 or 3.13.7, not ${options.brokerVersion}`,
    );
  }
  const stack = options.stack || files.length === 0 ? await openStack(options.stack) : undefined;
  const target = stack ? getStackTarget(stack.config) : { version: DEFAULT_VERSION };
  return {
    topology: loadTopology(files.length > 0 ? files : (stack?.config.topology ?? [])),
    target: { ...target, version: options.brokerVersion ?? target.version },
    stack,
  };
}

/** The version in the stack's config, or else the deployed one. Undefined if neither is known. */
export async function resolveStackVersion(stack: Stack): Promise<string | undefined> {
  const { broker, existingBroker } = stack.config;
  if (existingBroker) return existingBroker.version;
  if (broker?.version) return broker.version;
  try {
    return await readDeployedVersion(stack);
  } catch (error) {
    if (!(error instanceof UserError)) throw error;
    console.error(
      `Assuming RabbitMQ ${DEFAULT_VERSION}: stack ${stack.name} sets no \`version\`, and its state cannot be read. ${error.message}`,
    );
    return undefined;
  }
}

/**
 * Like `openTopology`, for commands that cannot ask a broker for its version. They use `--broker-version`, or else
 * the stack's version, or else (unless `ignoreFileVersion`) the version that `warren import` recorded in the file.
 */
export async function openOfflineTopology(
  files: string[],
  options: TopologyOptions,
  { ignoreFileVersion = false } = {},
): Promise<TopologyContext> {
  const context = await openTopology(files, options);
  if (options.brokerVersion !== undefined) return context;
  const { stack, topology, target } = context;
  const fileVersion = ignoreFileVersion ? undefined : topology.brokerVersion;
  const version = stack ? await resolveStackVersion(stack) : fileVersion;
  return { ...context, target: { ...target, version: version ?? target.version } };
}

export interface BrokerContext {
  connectionConfig: ConnectionConfig;
  stack?: Stack;
  stackSecrets?: StackSecrets;
}

function readUrlVariable(variable: string, schemes: string[]): URL | undefined {
  const text = process.env[variable];
  if (!text) return undefined;
  // The value contains a password, so no message includes it.
  const url = URL.parse(text);
  if (!url || !schemes.includes(url.protocol.slice(0, -1)))
    throw new UserError(
      `${variable} must be a valid URL with scheme ${schemes.join(" or ")}. Percent-encode reserved characters in the password.`,
    );
  return url;
}

function decodeCredential(encoded: string): string {
  try {
    return decodeURIComponent(encoded);
  } catch {
    throw new UserError(
      "The credentials in WARREN_URL are not percent-encoded UTF-8. Write a literal % as %25.",
    );
  }
}

function buildConnectionConfig(management: URL, container?: string): ConnectionConfig {
  const amqp = readUrlVariable("WARREN_AMQP_URL", ["amqp", "amqps"]);
  const { username, password } = management;
  if (!username)
    throw new UserError("WARREN_URL needs credentials, as in http://USER:PASSWORD@127.0.0.1:15672");
  return {
    managementUrl: management.origin + management.pathname.replace(/\/(api\/?)?$/, ""),
    // Guessing a port could reach another broker on the same host.
    amqpUrl: amqp ? `${amqp.protocol}//${amqp.host}` : "",
    username: decodeCredential(username),
    password: decodeCredential(password),
    nodes: container ? [{ container }] : [],
  };
}

/** For commands that connect: the broker of `--stack`, or else of WARREN_URL, or else of the selected stack. */
export async function openBroker(options: LiveOptions): Promise<BrokerContext> {
  const management = options.stack ? undefined : readUrlVariable("WARREN_URL", ["http", "https"]);
  if (management) return { connectionConfig: buildConnectionConfig(management, options.container) };
  const stack = await openStack(options.stack);
  const stackSecrets = await readStackSecrets(stack);
  return { connectionConfig: stackSecrets.access, stack, stackSecrets };
}
