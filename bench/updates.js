// Times a topology's lifecycle under Warren and under its peers, as whole processes.
//   updates.js [--sizes 1,10,100,1000] [--runs 3] [--tools NAME,...]
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { execa } from "execa";
import { runWarren, startBroker } from "../test/support/broker.ts";
import { createStack } from "../test/support/stack.ts";
import { findFreePort } from "../test/support/wait.ts";
import { buildBareBrokerProgram, buildPulumiProgram, buildTofuConfig, buildWarrenTopology } from "./peers.js";
import { computeMedian, measureCommand, measureInterleaved } from "./timing.js";

const providerBinary = process.env.LAB_RABBITMQ_PROVIDER;
const findFreePorts = async () => ({ amqp: await findFreePort(), management: await findFreePort() });
const toPulumiTool = (stack, resize) => ({ resize, ...stack });

async function startToolWithBroker(createTool) {
  const broker = await startBroker();
  const directory = mkdtempSync(join(tmpdir(), "warren-bench-"));
  const cleanup = () => broker.stop().finally(() => rmSync(directory, { recursive: true }));
  return { ...createTool(broker, directory), cleanup };
}

/** Each returns `resize(queues)`, `up()`, `preview()`, `destroy()` and `cleanup()`. */
const TOOLS = {
  async "warren-pulumi"() {
    const broker = { nofile: 16384, ports: await findFreePorts() };
    const stack = await createStack({ config: { sandbox: true, topology: "topology.yaml", broker } });
    return toPulumiTool(stack, (count) => stack.write("topology.yaml", buildWarrenTopology(count)));
  },
  async pulumi() {
    const project = {
      "Pulumi.yaml": "name: peer\nruntime: nodejs",
      "package.json": "{}",
      "tsconfig.json": "{}",
    };
    const [stack, ports] = [await createStack({ files: project }), await findFreePorts()];
    return toPulumiTool(stack, (count) =>
      stack.write("index.ts", buildPulumiProgram(count, stack.name, ports)),
    );
  },
  "warren-cli": () =>
    startToolWithBroker(({ env }, directory) => {
      const file = join(directory, "topology.yaml");
      return {
        resize: (count) => writeFileSync(file, buildWarrenTopology(count)),
        up: () => runWarren(["apply", file], { env }),
        preview: () => runWarren(["plan", file], { env }),
        destroy() {
          writeFileSync(file, "retired: { bench: discard }");
          return runWarren(["apply", file], { env });
        },
      };
    }),
  opentofu: () =>
    startToolWithBroker(({ managementUrl }, cwd) => {
      symlinkSync(providerBinary, join(cwd, "terraform-provider-rabbitmq"));
      const overrides = `provider_installation {\n  dev_overrides { "cyrilgdn/rabbitmq" = ${JSON.stringify(cwd)} }\n}`;
      writeFileSync(join(cwd, "tofurc"), overrides);
      const runTofu = (...args) =>
        execa("tofu", args, { cwd, env: { TF_CLI_CONFIG_FILE: join(cwd, "tofurc") } });
      return {
        resize: (count) => writeFileSync(join(cwd, "main.tf"), buildTofuConfig(count, managementUrl)),
        up: () => runTofu("apply", "-auto-approve"),
        preview: () => runTofu("plan"),
        destroy: () => runTofu("destroy", "-auto-approve"),
      };
    }),
};

/** What the engine costs before Warren does anything, and with a broker to boot. They ignore the size. */
const LOWER_BOUNDS = {
  "empty program": async () => toPulumiTool(await createStack({ program: "" }), () => {}),
  async "bare broker"() {
    const [stack, ports] = [await createStack(), await findFreePorts()];
    return toPulumiTool(stack, () => stack.write("launch.js", buildBareBrokerProgram(stack.name, ports)));
  },
};

async function measureLifecycle(startTool, count) {
  const tool = await startTool();
  try {
    tool.resize(count);
    const times = {
      create: await measureCommand(tool.up),
      preview: await measureCommand(tool.preview),
      "no change": await measureCommand(tool.up),
    };
    tool.resize(count + 1);
    return {
      ...times,
      "one change": await measureCommand(tool.up),
      destroy: await measureCommand(tool.destroy),
    };
  } finally {
    await tool.cleanup();
  }
}

async function compareTools(tools, queues) {
  const lifecycles = await measureInterleaved(tools, Number(values.runs), ([, startTool]) =>
    measureLifecycle(startTool, queues),
  );
  const computeMedians = (runs) =>
    Object.keys(runs[0]).map((operation) => [
      operation,
      computeMedian(runs.map((times) => times[operation])),
    ]);
  console.table(
    [...lifecycles].map(([[tool], runs]) => ({ queues, tool, ...Object.fromEntries(computeMedians(runs)) })),
  );
}

const buildStringOption = (fallback) => ({ type: "string", default: fallback });
const { values } = parseArgs({
  options: {
    sizes: buildStringOption("1,10,100,1000"),
    runs: buildStringOption("3"),
    tools: buildStringOption(Object.keys({ ...LOWER_BOUNDS, ...TOOLS }).join()),
  },
});
// The lab's substitute provider must never be reported as the real one.
if (!providerBinary)
  console.error("LAB_RABBITMQ_PROVIDER names no provider binary, so the peers are left out.");
const isSelected = ([name]) =>
  values.tools.split(",").includes(name) && (providerBinary || !["pulumi", "opentofu"].includes(name));

for (const queues of values.sizes.split(","))
  await compareTools(Object.entries({ ...LOWER_BOUNDS, ...TOOLS }).filter(isSelected), Number(queues));
