import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import amqp from "amqplib";
import { execa } from "execa";
import { request } from "undici";
import { withModulePreload } from "../../deployment/module-preload.ts";
import { DEFAULT_BROKER_VERSION } from "./versions.ts";
import { findFreePort, waitUntil } from "./wait.ts";

export const createUniqueName = (prefix: string) => `${prefix}-${randomBytes(4).toString("hex")}`;

export const runDocker = async (...args: string[]) => (await execa("docker", args)).stdout;

type RunOptions = { env?: Record<string, string | undefined>; cwd?: string; input?: string };

const COMMAND = fileURLToPath(new URL("../../dist/warren.js", import.meta.url));

/** Starts the built `warren` command. */
export const startWarren = (args: string[], options: RunOptions = {}) =>
  execa("node", [COMMAND, ...args], { input: "", ...options, reject: false, all: true });

export async function runWarren(args: string[], options: RunOptions = {}) {
  const { exitCode, stdout, stderr } = await startWarren(args, options);
  return { exitCode, stdout, stderr };
}

/**
 * A management client that shares no code with Warren's. `path` is under /api/. It returns the
 * parsed body, and throws an error with a `status` unless the broker answers 2xx.
 */
export function createManagementApi(managementUrl: string) {
  const { origin, username, password } = new URL(managementUrl);
  const authorization = `Basic ${Buffer.from(decodeURIComponent(`${username}:${password}`)).toString("base64")}`;
  return async (method: string, path: string, body?: unknown) => {
    const response = await request(`${origin}/api/${path.replace(/^\//, "")}`, {
      method,
      headers: { authorization, "content-type": "application/json" },
      body: body === undefined ? undefined : JSON.stringify(body),
      reset: true,
      signal: AbortSignal.timeout(120_000),
    });
    const text = await response.body.text();
    const status = response.statusCode;
    if (status >= 300) throw Object.assign(new Error(`${method} ${path}: ${status} ${text}`), { status });
    return text ? JSON.parse(text) : undefined;
  };
}

const BOOT_SCRIPT = `
  printf '%s\\n' "$CONFIG" >/etc/rabbitmq/conf.d/20-test.conf
  printf '[%s].\\n' "$PLUGINS" >/etc/rabbitmq/enabled_plugins
  exec docker-entrypoint.sh rabbitmq-server`;

/** Starts a temporary broker in a container. `config` is rabbitmq.conf text; `plugins` adds to the image's. */
export async function startBroker({
  version = DEFAULT_BROKER_VERSION,
  config = "",
  plugins = [] as string[],
  ports = {} as Record<number, number>,
  nofile = 0,
  environment = [] as string[],
  hostname = "rabbit",
  network = "bridge",
  password = createUniqueName("password"),
} = {}) {
  const container = createUniqueName("warren-test");
  const [amqpPort, managementPort, prometheusPort] = await Promise.all([
    findFreePort(),
    findFreePort(),
    findFreePort(),
  ]);
  const managementUrl = `http://admin:${password}@127.0.0.1:${managementPort}`;
  const amqpUrl = `amqp://admin:${password}@127.0.0.1:${amqpPort}`;
  const api = createManagementApi(managementUrl);

  async function connect(vhost = "/") {
    const connection = await amqp.connect(`${amqpUrl}/${encodeURIComponent(vhost)}`, { timeout: 30_000 });
    // Tests kill brokers and delete vhosts under open connections.
    connection.on("error", () => {});
    return connection;
  }

  async function waitUntilReady() {
    const outcome = await waitUntil(
      async () => {
        try {
          await api("GET", "whoami");
          await (await connect()).close();
          return "ready";
        } catch (error) {
          if ((await runDocker("inspect", "--format={{.State.Running}}", container)) === "true") throw error;
          return "exited";
        }
      },
      { timeout: 240_000, interval: 400 },
    );
    if (outcome === "ready") return;
    const { all } = await execa({ all: true })`docker logs --tail 40 ${container}`;
    throw new Error(`The broker exited while booting:\n${all}`);
  }

  const broker = {
    container,
    version,
    managementUrl,
    amqpUrl,
    prometheusUrl: `http://127.0.0.1:${prometheusPort}`,
    env: { WARREN_URL: managementUrl, WARREN_AMQP_URL: amqpUrl },
    api,
    connect,
    /** Creates an empty vhost with full permissions for `admin`, and returns its name. */
    async vhost() {
      const name = createUniqueName("vhost");
      await api("PUT", `vhosts/${name}`, {});
      await api("PUT", `permissions/${name}/admin`, { configure: ".*", write: ".*", read: ".*" });
      return name;
    },
    inAlarm: () =>
      api("GET", "health/checks/alarms").then(
        () => false,
        ({ status }) => status === 503,
      ),
    ctl: (...args: string[]) => runDocker("exec", container, "rabbitmqctl", ...args),
    restart: () => runDocker("restart", "-t", "60", container).then(waitUntilReady),
    kill: () => runDocker("kill", container),
    start: () => runDocker("start", container).then(waitUntilReady),
    /** Removes the container and its data. */
    async stop() {
      await runDocker("rm", "--force", "--volumes", container);
    },
  };

  try {
    await runDocker(
      ...["run", "--detach", "--name", container, "--hostname", hostname, "--network", network],
      ...["--publish", `127.0.0.1:${amqpPort}:5672`],
      ...["--publish", `127.0.0.1:${managementPort}:15672`],
      ...["--publish", `127.0.0.1:${prometheusPort}:15692`],
      ...Object.entries(ports).flatMap(([port, hostPort]) => ["--publish", `127.0.0.1:${hostPort}:${port}`]),
      ...["--env", `CONFIG=default_user = admin\ndefault_pass = ${password}\n${config}`],
      ...["--env", `PLUGINS=${["rabbitmq_management", "rabbitmq_prometheus", ...plugins]}`],
      ...(nofile ? ["--ulimit", `nofile=${nofile}:${nofile}`] : []),
      ...environment.flatMap((entry) => ["--env", entry]),
      // Idle schedulers spin by default, which starves the tests on a small machine.
      ...["--env", "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none"],
      ...["--env", "RABBITMQ_CTL_ERL_ARGS=+S 1 +sbwt none +sbwtdcpu none +sbwtdio none"],
      ...[`rabbitmq:${version}-management`, ...withModulePreload(["sh", "-c", BOOT_SCRIPT])],
    );
    await waitUntilReady();
  } catch (error) {
    await broker.stop().catch(() => {});
    throw error;
  }
  return broker;
}

export type TestBroker = Awaited<ReturnType<typeof startBroker>>;
