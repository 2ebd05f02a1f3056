// Compares this build with another built checkout, in interleaved runs. Each build has brokers of its own.
//   npm run bench -- --baseline DIRECTORY [--version 4.2.5] [--sizes 10,1000,10000] [--runs 9]
import { existsSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { root } from "../scripts/project.js";
import { startBroker } from "../test/support/broker.ts";
import { installBuild, PACKAGE_PROGRAM } from "../test/support/released-build.ts";
import { createStack } from "../test/support/stack.ts";
import { DEFAULT_BROKER_VERSION } from "../test/support/versions.ts";
import { findFreePort } from "../test/support/wait.ts";
import { buildWarrenTopology } from "./peers.js";
import { computeMedian, measureCommand, measureInterleaved, measureWarren } from "./timing.js";

const STACK_QUEUE_COUNT = 10;

const { values: options } = parseArgs({
  options: {
    baseline: { type: "string", default: "" },
    version: { type: "string", default: DEFAULT_BROKER_VERSION },
    sizes: { type: "string", default: "10,1000,10000" },
    runs: { type: "string", default: "9" },
  },
});
const baseline = resolve(process.env.INIT_CWD ?? ".", options.baseline);
if (!options.baseline || !existsSync(join(baseline, "dist/warren.js"))) {
  console.error("--baseline must name a checkout in which `npm ci` has built dist/warren.js.");
  process.exit(2);
}
const rows = [];

/** `prepare(checkout, cleanup)` returns a function that measures one run in seconds. Its first run is discarded. */
async function compareBuilds(command, prepare) {
  await using cleanup = new AsyncDisposableStack();
  const measurers = [await prepare(baseline, cleanup), await prepare(root, cleanup)];
  for (const measure of measurers) await measure();
  const results = await measureInterleaved(measurers, Number(options.runs), (measure) => measure());
  const [baselineSeconds, currentSeconds] = results.values().map(computeMedian);
  const ratio = Number((currentSeconds / baselineSeconds).toFixed(2));
  rows.push({ command, "baseline s": baselineSeconds, "this build s": currentSeconds, ratio });
}

await compareBuilds(
  "warren --help",
  (checkout) => async () => (await measureWarren(["--help"], { checkout })).seconds,
);

for (const queueCount of options.sizes.split(",").map(Number)) {
  using directory = mkdtempDisposableSync(join(tmpdir(), "warren-bench-"));
  const file = join(directory.path, "topology.yaml");
  writeFileSync(file, buildWarrenTopology(queueCount, { quorumQueues: false }));
  await compareBuilds(`warren plan, ${queueCount} classic queues`, async (checkout, cleanup) => {
    const { env, stop } = await startBroker({ version: options.version });
    cleanup.defer(stop);
    await measureWarren(["apply", file], { checkout, env });
    return async () => (await measureWarren(["plan", file], { checkout, env })).seconds;
  });
}

await compareBuilds(`idle pulumi up, ${STACK_QUEUE_COUNT} queues`, async (checkout, cleanup) => {
  const ports = { amqp: await findFreePort(), management: await findFreePort() };
  const stack = await createStack({
    config: {
      sandbox: true,
      topology: "topology.yaml",
      broker: { version: options.version, nofile: 16384, ports },
    },
    files: { "topology.yaml": buildWarrenTopology(STACK_QUEUE_COUNT) },
    program: PACKAGE_PROGRAM,
  });
  cleanup.defer(stack.cleanup);
  installBuild(stack, checkout);
  await measureCommand(stack.up);
  return () => measureCommand(() => stack.up("--expect-no-changes"));
});

console.log(
  `Medians of ${options.runs} runs on RabbitMQ ${options.version} and Node ${process.version}, against ${baseline}`,
);
console.table(rows);
