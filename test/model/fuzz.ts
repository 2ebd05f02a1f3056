// npm run fuzz -- [OPTIONS]: runs any number of generated scenarios, one broker for each worker.
import { randomInt } from "node:crypto";
import { Command } from "commander";
import { DEFAULT_BROKER_VERSION } from "../support/versions.ts";
import { startModelBroker } from "./brokers.ts";
import { checkSeed } from "./check-seed.ts";

const parseList = (text: string) => text.split(",");
const options = new Command("npm run fuzz --")
  .option("--count <number>", "how many scenarios to run", Number, 100)
  .option("--first-seed <number>", "the scenarios have consecutive seeds from this; default: random", Number)
  .option("--seeds <list>", "run exactly these seeds", parseList)
  .option(
    "--brokers <list>",
    "a RabbitMQ version for each worker; 4.2.5x3 is a cluster of three",
    parseList,
    [DEFAULT_BROKER_VERSION],
  )
  .option("--shrink <seconds>", "how long to shrink each failure", Number, 120)
  .option("--verbose", "print Warren's output for every scenario")
  .parse()
  .opts();

const firstSeed = options.firstSeed ?? randomInt(2 ** 30);
const seeds =
  options.seeds?.map(Number) ?? Array.from({ length: options.count }, (_, index) => firstSeed + index);
const pendingSeeds = seeds.values();
const outcomeCounts = { applied: 0, refused: 0, killed: 0, invalid: 0, failed: 0 };

async function runWorker(specification: string): Promise<void> {
  const [version, nodeCount = 1] = specification.split("x");
  const broker = await startModelBroker(version, Number(nodeCount));
  try {
    for (const seed of pendingSeeds) {
      const startedAt = Date.now();
      const { outcome, output } = await checkSeed(broker, seed, options.shrink * 1000);
      outcomeCounts[outcome]++;
      const reason = output.match(/Refused.*|error: .*/)?.[0] ?? "";
      console.log(
        `seed ${seed} on ${specification}: ${outcome} in ${Date.now() - startedAt} ms`,
        outcome === "applied" ? "" : reason,
      );
      if (outcome === "failed" || options.verbose) console.log(output.replace(/^/gm, "    "));
    }
  } finally {
    await broker.stop();
  }
}

await Promise.all(options.brokers.map(runWorker));
console.table(outcomeCounts);
process.exit(outcomeCounts.failed > 0 ? 1 : 0);
