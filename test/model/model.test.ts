import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { DEFAULT_BROKER_VERSION, getBrokerVersion } from "../support/versions.ts";
import { startModelBroker } from "./brokers.ts";
import { checkSeed } from "./check-seed.ts";

const SHRINK_TIMEOUT_MS = 60_000;

// `npm run fuzz` runs any number of other seeds.
describe.concurrent.each([
  { version: DEFAULT_BROKER_VERSION, firstSeed: 1000, seedCount: 14 },
  { version: getBrokerVersion("3.13"), firstSeed: 1014, seedCount: 8 },
])("generated updates on $version", ({ version, firstSeed, seedCount }) => {
  let broker;
  beforeAll(async () => {
    broker = await startModelBroker(version);
  });
  afterAll(() => broker?.stop());

  const seeds = Array.from({ length: seedCount }, (_, index) => firstSeed + index);
  test.each(seeds)(
    "seed %i loses no message, and blocks no later update",
    { concurrent: false },
    async (seed) => {
      const { outcome, output } = await checkSeed(broker, seed, SHRINK_TIMEOUT_MS);
      expect(["applied", "refused", "killed"], output).toContain(outcome);
    },
  );
});
