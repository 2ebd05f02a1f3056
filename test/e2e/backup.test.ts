import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import amqp from "amqplib";
import { execa } from "execa";
import { afterAll, expect, test } from "vitest";
import { createAmqpClient } from "../support/apply.ts";
import { expectSuccess } from "../support/outcome.ts";
import { createStack } from "../support/stack.ts";
import { findFreePort, waitUntil } from "../support/wait.ts";

const readProjectFile = (file) => readFileSync(new URL(`../../${file}`, import.meta.url), "utf8");
const stacks = [];
afterAll(() => Promise.all(stacks.map((stack) => stack.cleanup())));

async function createOrdersStack(config = {}) {
  const ports = { amqp: await findFreePort(), management: await findFreePort() };
  const stack = await createStack({
    config: { topology: ["orders.yaml", "more.yaml"], broker: { nofile: 16384, ports }, ...config },
    files: {
      "orders.yaml": readProjectFile("config/topologies/orders.yaml"),
      "more.yaml": "vhosts: { shop: { queues: { replicated: { type: quorum, alerts: { depth: 2 } } } } }",
    },
  });
  stacks.push(stack);
  return stack;
}

async function connect(stack, user) {
  const connection = await amqp.connect((await stack.outputs()).connectionUris[user].shop);
  return createAmqpClient(connection.on("error", () => {}));
}

test("the documented backup restores into a new stack, where status, dlq and drill find everything", async () => {
  const old = await createOrdersStack();
  expectSuccess(await old.up());
  const app = await connect(old, "admin");
  for (let n = 0; n < 1006; n++)
    app.channel.publish("orders", "order.created", Buffer.from(String(n)), { persistent: true });
  await app.publish("", "replicated", 3);
  await app.reaches("dead_letter_queue", 6);

  const restored = await createOrdersStack({ sandbox: true, takeOver: ["*"] });
  const page = readProjectFile("docs/backup.md");
  const [setNames, ...steps] = page.matchAll(/```sh\n(.*?)```/gs).map(([, commands]) => commands);
  // Only the example's stack names are replaced.
  const script = setNames
    .replace("warren-prod-", `warren-${old.name}-`)
    .replace("warren-restored-", `warren-${restored.name}-`);
  await execa("sh", ["-ec", script + steps.join("")], { cwd: restored.dir });
  expect(page).toContain('warren:takeOver: ["*"]');
  expect(statSync(join(restored.dir, "backup.tar")).mode & 0o077).toBe(0);
  await old.cleanup();
  stacks.shift();
  expectSuccess(await restored.up());

  const billing = await connect(restored, "billing");
  expect((await billing.channel.get("order_queue", { noAck: true })).content.toString()).toBe("6");
  const runJson = async (...args) => JSON.parse((await restored.warren(...args, "--json")).stdout);
  await waitUntil(async () => {
    expect(
      (await runJson("status")).findings.map(({ rule, message }) => `${rule} ${/\d+/.exec(message)}`),
    ).toEqual(["no-consumer 999", "no-consumer 3", "dead-letters 6", "depth 3"]);
  });
  expect((await runJson("dlq")).queues[0].groups).toMatchObject([
    { source: { name: "order_queue" }, reason: "maxlen", messages: 6 },
  ]);
  // A sandbox needs no consent.
  expect(await runJson("drill", "alarm", "--hold", "1s")).toMatchObject({ passed: true });
});
