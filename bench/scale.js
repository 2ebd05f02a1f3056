// Times `warren apply`, `plan` and the offline commands on topologies of different shapes.
//   scale.js [SHAPE...]
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { stringify } from "yaml";
import { startBroker } from "../test/support/broker.ts";
import { measureSeconds, measureWarren, selectMedianRun } from "./timing.js";

const buildMapping = (count, entry) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => entry(index)));
const buildBindings = (index) => [{ exchange: "events", key: `key.${index}` }];
const buildVhost = (queues) => ({
  defaultQueueType: "classic",
  exchanges: { events: { type: "topic" } },
  queues,
});
const buildQueues = (count, fields = () => ({})) =>
  buildMapping(count, (index) => [
    `queue.${index}`,
    { maxLength: 1000, bindings: buildBindings(index), ...fields(index) },
  ]);

const SHAPES = {
  "10-queues": () => ({ vhosts: { v: buildVhost(buildQueues(10)) } }),
  "1000-queues": () => ({ vhosts: { v: buildVhost(buildQueues(1000)) } }),
  "10000-queues": () => ({ vhosts: { v: buildVhost(buildQueues(10_000)) } }),
  "200-vhosts": () => ({ vhosts: buildMapping(200, (index) => [`v${index}`, buildVhost(buildQueues(5))]) }),
  "1000-users": () => ({
    vhosts: { v: buildVhost(buildQueues(1)) },
    users: buildMapping(1000, (index) => [`u${index}`, { access: { v: { consume: ["queue.0"] } } }]),
  }),
  "1000-by-policy": () => ({
    vhosts: {
      v: buildVhost(buildQueues(1000, (index) => ({ settings: "policy", maxLength: 1000 + (index % 50) }))),
    },
  }),
  "3000-bindings": () => ({
    vhosts: {
      v: buildVhost(
        buildQueues(1, () => ({
          bindings: Array.from({ length: 3000 }, (_, index) => buildBindings(index)).flat(),
        })),
      ),
    },
  }),
};

async function withNewBroker(useBroker) {
  const broker = await startBroker();
  await useBroker(broker).finally(broker.stop);
}

const directory = mkdtempSync(join(tmpdir(), "warren-bench-"));
const [file, definitions] = [join(directory, "topology.yaml"), join(directory, "definitions.json")];
const rows = [];
for (const shape of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SHAPES)) {
  const topology = SHAPES[shape]();
  writeFileSync(file, stringify(topology, { aliasDuplicateObjects: false }));
  const row = { shape, megabytes: 0 };
  async function recordWarren(runCount, args, env) {
    const { seconds, megabytes, stdout } = await selectMedianRun(runCount, () =>
      measureWarren(args, { env }),
    );
    Object.assign(row, { [args[0]]: seconds, megabytes: Math.max(row.megabytes, megabytes) });
    return stdout;
  }
  await withNewBroker(async ({ env }) => {
    await recordWarren(1, ["apply", file], env);
    await recordWarren(3, ["plan", file], env);
  });
  const exported = await recordWarren(3, ["export", file]);
  await withNewBroker(async ({ api }) => {
    row["broker's import"] = await measureSeconds(() => api("POST", "definitions", JSON.parse(exported)));
    row["broker's export"] = await measureSeconds(() => api("GET", "definitions"));
  });
  writeFileSync(definitions, exported);
  await recordWarren(3, ["import", definitions]);
  const [firstVhost] = Object.keys(topology.vhosts);
  await recordWarren(3, ["route", file, "--vhost", firstVhost, "--exchange", "events", "--key", "key.0"]);
  await recordWarren(3, ["graph", file]);
  rows.push(row);
}
rmSync(directory, { recursive: true });
console.table(rows);
