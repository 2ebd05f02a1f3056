import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { createAmqpClient } from "../support/apply.ts";
import { createManagementApi } from "../support/broker.ts";
import { findFreePorts } from "../support/broker-stack.ts";
import { DeliveryTracker, NO_DELIVERY_ERRORS } from "../support/delivery-tracker.ts";
import { expectFailure, expectSuccess } from "../support/outcome.ts";
import { buildQueueConfig, ROUTE } from "../support/rebuild-fixture.ts";
import { createStack } from "../support/stack.ts";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

const [INITIAL_TYPE, ...LATER_TYPES] = ["classic", "quorum", "classic"];

/** Returns `root` and its descendants, from a single `ps` call so that the rebuild cannot finish meanwhile. */
async function listProcessTree(root) {
  const { stdout } = await execa("ps", ["-e", "-o", "pid=,ppid="]);
  const rows = stdout.split("\n").map((row) => row.trim().split(/\s+/).map(Number));
  const listSubtree = (parent) => [
    parent,
    ...rows.filter(([, ppid]) => ppid === parent).flatMap(([pid]) => listSubtree(pid)),
  ];
  return listSubtree(root);
}

describe("pulumi up", () => {
  let stack;
  let tracker;
  let api;
  let uri;
  let config;

  function writeTopology(type, revision) {
    const shop = {
      exchanges: { orders: { type: "topic" } },
      queues: { work: buildQueueConfig(type, revision) },
    };
    const billing = { access: { shop: { publish: ["orders", "work"], consume: ["work"] } } };
    stack.write("topology.yaml", stringify({ vhosts: { shop }, users: { billing } }));
  }

  beforeAll(async () => {
    const [amqpPort, management] = await findFreePorts(2);
    const broker = { version: DEFAULT_BROKER_VERSION, nofile: 16384, ports: { amqp: amqpPort, management } };
    config = { sandbox: true, topology: ["topology.yaml"], broker };
    stack = await createStack({ config });
    writeTopology(INITIAL_TYPE, 0);
    expectSuccess(await stack.up());
    const { connectionUris, credentials } = await stack.outputs();
    api = createManagementApi(
      `http://admin:${encodeURIComponent(credentials.admin)}@127.0.0.1:${management}`,
    );
    uri = connectionUris.billing.shop;
    tracker = new DeliveryTracker(uri);
  });
  afterAll(async () => {
    await tracker?.stop();
    await stack?.cleanup();
  });

  test("rebuilds a queue in Pause mode, with no effect on a least-privileged application", async () => {
    await tracker.consume("work", "pika");
    await Promise.all([tracker.publish(ROUTE), tracker.publish({ key: "work" })]);
    for (const [index, type] of LATER_TYPES.entries()) {
      writeTopology(type, index + 1);
      expect(expectSuccess(await stack.up())).toMatch(/rebuild queue "work"[\s\S]*pause/i);
      expect(await api("GET", "queues/shop/work?disable_stats=true")).toMatchObject({
        type,
        arguments: { "x-max-length": 5_000_001 + index },
      });
    }
    expect(await tracker.close()).toMatchObject(NO_DELIVERY_ERRORS);
  });

  test("after Pulumi is killed mid-rebuild, plan names it and the next up finishes", async () => {
    tracker = new DeliveryTracker(uri);
    await tracker.fill({ key: "work", count: 5000, bytes: 1024 });
    writeTopology("classic", 9);
    const update = stack.spawn("up", "--yes", "--skip-preview");
    const isParking = async () => JSON.stringify(await api("GET", "global-parameters")).includes("parking");
    await waitUntil(isParking, { interval: 20, timeout: 240_000 });
    // Pulumi starts each plugin in its own process group.
    const tree = await listProcessTree(update.pid);
    await execa("kill", ["-KILL", ...tree.map(String)], { reject: false });
    await update;

    expect((await stack.warren("plan")).stdout).toContain('rebuild of queue "work"');
    expectSuccess(await stack.pulumi("cancel", "--yes"));
    expectSuccess(await stack.up());
    expect(JSON.stringify(await api("GET", "definitions"))).not.toMatch(
      /warren\.(tmp|journal)|max-connections/,
    );
    await tracker.consume("work");
    expect(await tracker.close()).toMatchObject({ lost: 0 });
  });

  test("a restart that would drop transient messages is refused", async () => {
    const app = await createAmqpClient(amqp.connect(uri));
    await app.publish("", "work", 3, { persistent: false });
    await app.connection.close();
    await stack.setConfig({ ...config, broker: { ...config.broker, heartbeat: "30s" } });
    expect(expectFailure(await stack.up())).toContain("would drop 3 transient messages");
  });
});
