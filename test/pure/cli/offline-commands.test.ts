import { readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { runWarren } from "../../support/broker.ts";
import { writeScratchFile } from "../../support/topology.ts";

const getShippedPath = (name: string) => `config/topologies/${name}.yaml`;
const runJson = async (...args: string[]) => JSON.parse((await runWarren([...args, "--json"])).stdout);

describe("check", () => {
  test("exits 0 for warnings, 1 for errors and 2 for a missing file", async () => {
    const warned = writeScratchFile("vhosts: { v: { queues: { q: {} } } }");
    const runs = [[warned], [warned, "--strict"], [writeScratchFile("vhost: {}")], ["absent.yaml"]];
    const results = await Promise.all(runs.map((args) => runWarren(["check", ...args])));
    expect(results.map(({ exitCode }) => exitCode)).toEqual([0, 1, 1, 2]);
    expect(results[0]?.stdout).toContain(`${warned}:1: warning: vhosts.v.queues.q: has no cap`);
  });

  test("fails the pipeline's binding with a missing *", async () => {
    const file = writeScratchFile(
      readFileSync(getShippedPath("pipeline"), "utf8").replace('key: "*.order.*"', 'key: "*.order"'),
    );
    const { findings } = await runJson("check", file);
    expect(findings).toContainEqual(
      expect.objectContaining({
        severity: "error",
        rule: "expect",
        file,
        message: expect.stringContaining('does not reach "data.warehouse"'),
      }),
    );
  });

  test("reports a stack's broker and topology together", async () => {
    const cwd = dirname(writeScratchFile("vhosts: { v: { queues: { q: { replicas: 3, maxLength: 1 } } } }"));
    writeFileSync(join(cwd, "Pulumi.yaml"), "name: warren");
    writeFileSync(
      join(cwd, "Pulumi.dev.yaml"),
      "config:\n  warren:topology: [topology.yaml]\n  warren:broker:\n    memory: 1GiB\n    memoryWatermark: 2GiB\n",
    );
    const { stdout, exitCode } = await runWarren(["check", "--stack", "dev", "--json"], { cwd });
    expect(JSON.parse(stdout).findings).toMatchObject([
      { rule: "replicas-above-nodes", file: "topology.yaml", line: 1 },
      { rule: "watermark-above-memory", file: "Pulumi.dev.yaml", line: 5 },
    ]);
    expect(exitCode).toBe(1);
  });
});

describe("route", () => {
  test("shows the path, and where dead letters go", async () => {
    const { stdout } = await runWarren([
      "route",
      getShippedPath("orders"),
      "--exchange",
      "orders",
      "--key",
      "order.paid",
    ]);
    expect(stdout).toBe(
      'order_queue\n  orders -["order.#"]-> order_queue\n  its dead letters: dead_letter_queue',
    );
  });

  test.concurrent.for([
    ["orders", "--exchange orders --key other", ["unroutable"]],
    ["orders", "--exchange amq.default --key order_queue --dead-letter maxlen", ["dead_letter_queue"]],
    ["timeouts", "--exchange reminders --key order.1 --header x-delay=30000", ["reminder_queue"]],
    ["timeouts", "--exchange reminders --key order.1 --header x-delay=7", ["reminders.undeclared"]],
    [
      "timeouts",
      "--exchange order_process_exchange --key order_process --dead-letter rejected",
      ["order_process_queue"],
    ],
    [
      "timeouts",
      "--exchange order_process_exchange --key order_process --dead-letter expired",
      ["order_process_queue.dead"],
    ],
  ] as const)("%s %s", async ([name, args, queues], { expect }) => {
    expect((await runJson("route", getShippedPath(name), ...args.split(" "))).queues).toEqual(queues);
  });

  test("reports exchanges whose routing is undecidable", async () => {
    const file = writeScratchFile(
      "vhosts: { v: { exchanges: { x: { type: x-random } }, queues: { q: { bindings: [{ exchange: x }] } } } }",
    );
    expect(await runJson("route", file, "--exchange", "x")).toMatchObject({ queues: [], undecided: ["x"] });
    expect(await runWarren(["route", getShippedPath("orders"), "--exchange", "order"])).toMatchObject({
      exitCode: 2,
      stderr: 'The topology has no exchange "order". Did you mean "orders"?',
    });
  });
});

describe("graph", () => {
  test("hides generated objects, and narrows to a name", async () => {
    const { boxes, arrows } = await runJson(
      "graph",
      getShippedPath("timeouts"),
      "--around",
      "order_process_queue",
    );
    const names = new Map(boxes.map(({ id, name }: Record<string, string>) => [id, name]));
    expect(
      arrows
        .map(({ from, to, kind }: Record<string, string>) => `${names.get(from)} ${kind} ${names.get(to)}`)
        .sort(),
    ).toEqual([
      "order_delay_exchange binding order_delay_queue",
      "order_delay_queue deadLetter order_process_exchange",
      "order_process_exchange binding order_process_queue",
      "order_process_queue deadLetter order_process_queue.dead",
    ]);
  });

  test("names stay text", async () => {
    const name = '<b>"&amp;\\N]#`\u0001';
    const file = writeScratchFile(
      JSON.stringify({
        vhosts: { [name]: { queues: { [name]: { bindings: [{ exchange: "amq.topic", key: name }] } } } },
      }),
    );
    const [mermaid, svg] = await Promise.all(
      ["mermaid", "svg"].map(async (format) => (await runWarren(["graph", file, "--format", format])).stdout),
    );
    expect(mermaid?.split("#60;b#62;#34;#38;amp#59;#92;N#93;#35;#96;U#43;0001")).toHaveLength(4);
    expect(svg?.split("&lt;b&gt;&quot;&amp;amp;\\N]#`U+0001")).toHaveLength(4);
  });
});

test("capacity adds up caps, replicas and rates", async () => {
  const file = writeScratchFile(`vhosts: { v: { queues: {
    firehose: { maxLength: 1000000, traffic: { rate: 100000, messageSize: 2KB } },
    brief: { type: classic, ttl: 10s, traffic: { rate: 0.5, messageSize: 0 } },
    open: {} } } }`);
  const { queues, network, disk } = await runJson("capacity", file, "--nodes", "3", "--disk", "2GB");
  expect(queues).toMatchObject([
    { replicas: 3, messages: 1e6 },
    { replicas: 1, messages: 5 },
    { messages: null },
  ]);
  expect([network.publish, network.replication]).toEqual([1.6e9 + 4, 3.2e9]);
  expect(disk.messages / 1e9).toBeCloseTo(2.3, 1);
  expect((await runWarren(["capacity", file, "--disk", "2GB"])).stdout).toMatch(
    /Disk .* of 2 GB: DOES NOT FIT/,
  );
});
