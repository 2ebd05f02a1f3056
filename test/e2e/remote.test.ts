import { once } from "node:events";
import { connect } from "node:net";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { createManagementApi } from "../support/broker.ts";
import { createCertificates } from "../support/certificates.ts";
import { DEAD_LETTERING_QUEUES, expectCommandsToWork, runJsonCommand } from "../support/commands.ts";
import { DeliveryTracker, NO_DELIVERY_ERRORS } from "../support/delivery-tracker.ts";
import { startHosts } from "../support/hosts.ts";
import { buildAlertmanagerImage, buildNodeImage, buildPrometheusImage } from "../support/images.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { waitUntil } from "../support/wait.ts";

const renderTopology = (maxLength) =>
  stringify({
    vhosts: { shop: { queues: { orders: { maxLength }, ...DEAD_LETTERING_QUEUES } } },
    users: { packer: { access: { shop: { consume: ["orders"] } } } },
  });
/** Logs the broker's greeting from the address in AMQP_URL_FILE, and keeps running. */
const WORKER = `const url = new URL(fs.readFileSync(process.env.AMQP_URL_FILE, "utf8"));
  net.connect(url.port, url.hostname).on("data", (bytes) => console.log(url.username, /RabbitMQ/.exec(bytes)[0]))
    .on("error", () => {}).write("AMQP\\0\\0\\t\\x01");
  process.on("SIGTERM", process.exit.bind(process, 0));
  setInterval(() => {}, 1e6);`;

let tls;
let lab;
let hosts;
let stack;
let password;
let services;
const getContainerName = (index) => `warren-${stack.name}-broker${index === 0 ? "" : `-${index + 1}`}`;
const createNodeApi = (index) =>
  createManagementApi(`http://admin:${password}@${hosts[index].address}:15672`);
const createTracker = (index) => new DeliveryTracker(`amqp://admin:${password}@${hosts[index].address}/shop`);
const listQueues = (index = 0) => createNodeApi(index)("GET", "queues/shop?disable_stats=true");
const getOrdersQueue = async (index = 0) => (await listQueues(index)).find(({ name }) => name === "orders");

function configure(nodes, broker = {}, rest = {}) {
  const used = hosts.slice(0, nodes).map(({ url, address }) => ({ url, address }));
  return stack.setConfig({
    sandbox: true,
    topology: ["shop.yaml"],
    broker: { nofile: 16384, nodes, hosts: used, ...broker },
    ...rest,
  });
}

/** Rebuilds `orders` with a backlog, calls `injectFault` while its messages move, and finishes the rebuild with `up`. */
async function interruptRebuild(maxLength, injectFault) {
  const tracker = createTracker(0);
  try {
    await tracker.fill({ key: "orders", count: 5000 });
    stack.write("shop.yaml", renderTopology(maxLength));
    const applying = stack.startWarren("apply");
    const isRebuilding = async () =>
      (await listQueues()).some(({ name }) => name.startsWith("warren.tmp.rebuild."));
    await waitUntil(isRebuilding, { interval: 20, timeout: 180_000 });
    await injectFault(applying);
    expectSuccess(await stack.up());
    await applying;
    expect((await getOrdersQueue()).arguments["x-max-length"]).toBe(maxLength);
    expect(await isRebuilding()).toBe(false);
    await tracker.consume("orders");
    return await tracker.close(60_000);
  } finally {
    await tracker.stop();
  }
}

beforeAll(async () => {
  [tls] = createCertificates("mq.test");
  const [image, prometheus, alertmanager] = [
    await buildNodeImage(),
    await buildPrometheusImage(),
    await buildAlertmanagerImage(),
  ];
  services = {
    workers: { packer: { image, command: ["node", "--eval", WORKER], user: "packer" } },
    monitoring: { interval: "2s", grafana: false, images: { prometheus, alertmanager } },
  };
  lab = await startHosts(3, `rabbitmq:${DEFAULT_VERSION}-management`, [image, prometheus, alertmanager]);
  hosts = lab.hosts;
  stack = await createStack({ files: { "shop.yaml": renderTopology(100_000) }, env: lab.env });
});
afterAll(async () => {
  await stack?.cleanup();
  await lab?.stop();
});

describe("a remote Docker host", () => {
  test("is refused when its host key is not the known one", async () => {
    await configure(1);
    lab.setHostKeyTrusted(false);
    const result = await stack.up();
    lab.setHostKeyTrusted(true);
    expect(expectFailure(result)).toContain("Host key verification failed");
  });

  test("is refused while DOCKER_CONTEXT would redirect its provider", async () => {
    stack.env.DOCKER_CONTEXT = "default";
    const result = await stack.up();
    delete stack.env.DOCKER_CONTEXT;
    expect(expectFailure(result)).toContain("Unset DOCKER_CONTEXT");
  });

  test("gets the broker and its topology, with ports on its own loopback", async () => {
    expectSuccess(await stack.up());
    password = (await stack.outputs()).credentials.admin;
    expect(await hosts[0].runDocker("port", getContainerName(0), "5672")).toBe("127.0.0.1:5672");
    await expect(once(connect(15672, hosts[0].address), "connect")).rejects.toThrow("ECONNREFUSED");
    expectSuccess(await stack.preview("--expect-no-changes"));
    expect(await stack.warren("plan")).toMatchObject({ exitCode: 0, stdout: "No changes." });
  });

  test("is reached through `warren tunnel`, until that is interrupted", async () => {
    const tunnel = stack.startWarren("tunnel", "--json");
    const { managementUrl } = JSON.parse((await once(tunnel.stdout, "data"))[0]);
    const api = createManagementApi(managementUrl.replace("//", `//admin:${password}@`));
    expect(await api("GET", "queues/shop/orders")).toMatchObject({ type: "quorum" });
    tunnel.kill("SIGINT");
    expect((await tunnel).exitCode).toBe(0);
    await expect(api("GET", "whoami")).rejects.toThrow("ECONNREFUSED");
  });
});

describe("one node on each of three hosts", () => {
  // The plain ports are opened for the test's clients.
  const getOpenSettings = () => ({ tls, listen: "0.0.0.0", allowPlaintext: true });

  test("forms a cluster over TLS, on the private addresses only", async () => {
    await configure(3, getOpenSettings(), services);
    expectSuccess(await stack.up());
    expect((await getOrdersQueue()).members).toHaveLength(3);
    expect(await hosts[1].runDocker("port", getContainerName(1), "25672")).toBe(`${hosts[1].address}:25672`);
    const protocol = "{ok, Info} = net_kernel:node_info(hd(nodes())), proplists:get_value(address, Info).";
    expect(await hosts[1].runDocker("exec", getContainerName(1), "rabbitmqctl", "eval", protocol)).toContain(
      "tls",
    );
  });

  test("runs workers and monitoring on the first host, and scrapes every node over TLS", async () => {
    await waitUntil(async () =>
      expect(await hosts[0].runDocker("logs", `warren-${stack.name}-workers-packer-1`)).toBe(
        "packer RabbitMQ",
      ),
    );
    expect(await hosts[2].runDocker("port", getContainerName(2), "15691")).toBe(`${hosts[2].address}:15691`);
    await waitUntil(
      async () => {
        const { stdout } = await hosts[0].runCommand(
          "promtool",
          "query",
          "instant",
          "http://127.0.0.1:9090",
          "sum by (instance) (up)",
        );
        expect(stdout.match(/rabbit\S*15691"} => 2/g)).toHaveLength(3);
      },
      { interval: 1000 },
    );
  });

  test("serves the operator's commands, and passes both drills", async () => {
    await expectCommandsToWork(stack, createNodeApi(1), "orders");
    expect(await runJsonCommand(stack, "drill", "alarm", "--hold", "1s")).toMatchObject({ passed: true });

    const drill = stack.startWarren("drill", "restart", "--json");
    for await (const line of drill.iterable({ from: "stderr" })) {
      if (!line.includes(getContainerName(1))) continue;
      expect((await stack.warren("apply")).stderr).toContain("Another Warren run");
    }
    const { stdout, all } = await drill;
    expect(all).toContain(`Restarting ${getContainerName(1)}`);
    expect(JSON.parse(stdout), all).toMatchObject({ passed: true });
  });

  test("rebuilds a queue while clients of another node notice nothing", async () => {
    const tracker = createTracker(2);
    try {
      await tracker.consume("orders");
      await tracker.publish({ key: "orders", rate: 200 });
      stack.write("shop.yaml", renderTopology(150_000));
      expect(expectSuccess(await stack.up())).toMatch(/rebuild queue "orders"[\s\S]*pause/);
      expect(await tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
    } finally {
      await tracker.stop();
    }
    expect(await getOrdersQueue()).toMatchObject({
      members: { length: 3 },
      arguments: { "x-max-length": 150_000 },
    });
  });

  test("loses no confirmed message when the leader's host is cut off", async () => {
    expect((await getOrdersQueue()).node).toBe("rabbit@rabbit");
    const tracker = createTracker(1);
    try {
      await tracker.consume("orders");
      await tracker.publish({ key: "orders", rate: 50 });
      await hosts[0].setLinkDown();
      const readLeader = () =>
        hosts[1].runDocker(
          "exec",
          getContainerName(1),
          "rabbitmqctl",
          "eval",
          `ra_leaderboard:lookup_leader(shop_orders).`,
        );
      await waitUntil(async () => /rabbit-[23]/.test(await readLeader()), { timeout: 180_000 });
      const { stdout } = await stack.warren("status", "--json");
      expect(JSON.parse(stdout).findings).toContainEqual(
        expect.objectContaining({ rule: "node-down", node: "rabbit@rabbit" }),
      );
      await hosts[0].setLinkUp();
      expect(await tracker.close(120_000)).toMatchObject({ lost: 0 });
    } finally {
      await Promise.all([hosts[0].setLinkUp(), tracker.stop()]);
    }
    await waitUntil(async () => (await createNodeApi(0)("GET", "nodes")).every(({ running }) => running));
  });

  test("loses nothing when the SSH connection drops during a rebuild", async () => {
    const counts = await interruptRebuild(200_000, async (applying) => {
      await hosts[0].killSshSessions();
      expect((await applying).exitCode).not.toBe(0);
    });
    expect(counts).toMatchObject({ lost: 0, confirmed: 5000 });
  });

  test("loses nothing when a node is killed during a rebuild", async () => {
    const counts = await interruptRebuild(300_000, async (applying) => {
      await hosts[2].runDocker("kill", getContainerName(2));
      await applying;
    });
    expect(counts).toMatchObject({ lost: 0, confirmed: 5000 });
  });

  test("shrinks to one host with its messages, and a destroy leaves nothing", async () => {
    await createTracker(0).fill({ key: "orders", count: 10 });
    await configure(1, getOpenSettings());
    expectSuccess(await stack.up());
    expect((await getOrdersQueue()).members).toEqual(["rabbit@rabbit"]);
    await waitUntil(async () => (await createNodeApi(0)("GET", "queues/shop/orders")).messages === 10);
    expectSuccess(await stack.destroy());
    for (const host of hosts)
      expect([
        await host.runDocker("ps", "--all", "--quiet"),
        await host.runDocker("volume", "ls", "--quiet"),
      ]).toEqual(["", ""]);
  });
});
