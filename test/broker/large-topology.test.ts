import { expect, onTestFinished, test } from "vitest";
import { createOwnerClient } from "../support/apply.ts";
import { startBroker } from "../support/broker.ts";
import { peakMemory } from "../support/peak-memory.ts";
import { skipUnlessAvailable } from "../support/requirements.ts";

const QUEUE_COUNT = 10_000;

test("10,000 queues are created within 260 MB, and their ownership record fits 128 KiB parameters", async () => {
  skipUnlessAvailable("linux");
  const broker = await startBroker();
  onTestFinished(() => broker.stop());
  const createQueueEntry = (_, index) => [
    `queue.${index}`,
    { maxLength: 1000, bindings: [{ exchange: "events", key: `${index}` }] },
  ];
  const vhost = {
    defaultQueueType: "classic",
    exchanges: { events: { type: "topic" } },
    queues: Object.fromEntries(Array.from({ length: QUEUE_COUNT }, createQueueEntry)),
  };
  const topology = { vhosts: { large: vhost } };
  const owner = createOwnerClient(broker);
  const { output } = await owner.apply(topology, { env: peakMemory.env });
  const names = await broker.api("GET", "queues/large?disable_stats=true&columns=name");
  expect(names.filter(({ name }) => name.startsWith("queue."))).toHaveLength(QUEUE_COUNT);
  expect(peakMemory.of(output)).toBeLessThan(260e6);

  // The same measure as the limit of RabbitMQ 4.4.
  const sizes =
    "[erlang:external_size(proplists:get_value(value, P)) || P <- rabbit_runtime_parameters:list_global()]";
  expect(Number(await broker.ctl("eval", `lists:max(${sizes}).`))).toBeLessThanOrEqual(128 * 1024);
  expect(await owner.plan(topology)).toMatchObject({ changes: [], exitCode: 0 });
});
