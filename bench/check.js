// Times `warren check` on topologies that load its rules in different ways, and `warren --help`.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { measureWarren, selectMedianRun } from "./timing.js";

const SHAPES = {
  "capped and bound": (index) =>
    `{ maxLength: 1000, maxBytes: 10MiB, bindings: [{ exchange: events, key: "k${index}.#" }] }`,
  "each with dead letters": (index) =>
    `{ maxBytes: 10MiB, ttl: 1h, deadLetter: true, bindings: [{ exchange: events, key: k${index} }] }`,
  "each with its own policy": (index) => `{ settings: policy, maxLength: ${index + 1} }`,
  "each with a warning": () => "{ type: classic }",
};

const directory = mkdtempSync(join(tmpdir(), "warren-bench-"));
const rows = [];
async function recordMeasurement(row, ...args) {
  const { seconds, megabytes } = await selectMedianRun(5, () => measureWarren(args));
  rows.push({ command: args[0], ...row, seconds, megabytes });
}

await recordMeasurement({}, "--help");
for (const [shape, formatQueue] of Object.entries(SHAPES)) {
  for (const queues of [100, 10_000]) {
    const file = join(directory, "topology.yaml");
    const lines = Array.from(
      { length: queues },
      (_, index) => `      service.queue.${index}: ${formatQueue(index)}`,
    );
    writeFileSync(
      file,
      ["vhosts:", "  shop:", "    exchanges: { events: { type: topic } }", "    queues:", ...lines].join(
        "\n",
      ),
    );
    await recordMeasurement({ shape, queues }, "check", file);
  }
}
rmSync(directory, { recursive: true });
console.table(rows);
