import type { GetMessage } from "amqplib";
import * as fc from "fast-check";
import pMap from "p-map";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { estimateCapacity } from "../../topology/analysis/capacity.ts";
import { Router } from "../../topology/analysis/router.ts";
import { createVhostViews, type VhostView } from "../../topology/analysis/vhost-view.ts";
import { runDocker, startBroker, type TestBroker } from "../support/broker.ts";
import { BROKER_DEFAULTS, CLAIMS, verifyClaim } from "../support/claims/index.ts";
import { randomMessage, randomVhost } from "../support/random-routing.ts";
import { deployValidatedVhost } from "../support/validated-vhost.ts";
import { DEFAULT_BROKER_VERSION, getBrokerVersion } from "../support/versions.ts";
import { waitUntil } from "../support/wait.ts";

describe("the default RabbitMQ version", () => {
  const version = DEFAULT_BROKER_VERSION;
  let broker: TestBroker;
  beforeAll(async () => {
    broker = await startBroker({ version });
  });
  afterAll(() => broker?.stop());

  test.concurrent.for(CLAIMS.filter(({ appliesTo }) => !appliesTo))("$rule: $about", (claim) =>
    verifyClaim(broker, claim),
  );

  test("random messages reach, and are dead-lettered to, the queues that the simulator names", async () => {
    const seen = { reached: 0, deadLettered: 0 };
    const property = fc.asyncProperty(
      randomVhost,
      fc.array(randomMessage, { minLength: 30, maxLength: 30 }),
      async (vhostInput, messages) => {
        const { model, vhost, channel, publish, refusals, close } = await deployValidatedVhost(broker, {
          ...vhostInput,
          defaultQueueType: "classic",
        });
        expect(refusals).toEqual([]);
        const view = createVhostViews(model, version).get(vhost) as VhostView;
        const router = new Router(view);
        const routed = messages.map((message) => router.routeMessage(message).arrivals);
        const dead = routed.map((arrivals) =>
          arrivals.flatMap((arrival) => router.routeDeadLetter(arrival, "rejected")?.arrivals ?? []),
        );
        /** Gets every message, and expects each to be in the `expected` queues. */
        const collectMessages = async (expected: typeof routed) => {
          const received: GetMessage[] = [];
          const actualLocations: string[] = [];
          const expectedLocations = expected.flatMap((arrivals, index) =>
            arrivals.map(({ name }) => `${index} in ${name}`),
          );
          await waitUntil(
            async () => {
              for (const queue of view.queues.keys()) {
                for (let message = await channel.get(queue); message; message = await channel.get(queue)) {
                  received.push(message);
                  actualLocations.push(`${message.content} in ${queue}`);
                }
              }
              expect(actualLocations.sort()).toEqual(expectedLocations.sort());
            },
            { timeout: 15_000 },
          );
          return received;
        };
        await Promise.all(
          messages.map(({ exchange, key, headers }, index) =>
            publish(exchange, key, { headers }, String(index)),
          ),
        );
        const first = await collectMessages(routed);
        for (const message of first) channel.reject(message, false);
        seen.reached += first.length;
        seen.deadLettered += (await collectMessages(dead)).length;
        await close();
      },
    );
    await fc.assert(property, {
      seed: Number(process.env.SEED ?? 5),
      numRuns: Number(process.env.RUNS ?? 12),
      endOnFailure: true,
    });
    expect(seen.reached).toBeGreaterThan(100);
    expect(seen.deadLettered).toBeGreaterThan(20);
  });

  test.for([
    ["classic", 1024],
    ["quorum", 1024],
    ["classic", 200],
    ["quorum", 200],
    ["classic", 20_000],
    ["quorum", 20_000],
    ["stream", 1024],
  ] as const)(
    "the disk estimate of a full %s queue of %i-byte messages is within a fifth",
    async ([type, messageSize]) => {
      const maxBytes = Math.min(4000 * messageSize, 20e6);
      const segments = type === "stream" ? { "x-stream-max-segment-size-bytes": maxBytes / 20 } : undefined;
      const queue = { type, maxBytes, traffic: { messageSize }, arguments: segments };
      const { model, publish } = await deployValidatedVhost(broker, {
        unroutable: "drop",
        queues: { "orders.created": queue },
      });
      const [estimate] = estimateCapacity([...createVhostViews(model, version).values()], { version }).queues;
      // Only message files: the metadata store compacts its own at unpredictable times.
      const script =
        "cd /var/lib/rabbitmq/mnesia/rabbit@rabbit && du -sbc msg_stores quorum stream | tail -1";
      const getUsedBytes = async () =>
        Number.parseInt(await runDocker("exec", broker.container, "sh", "-c", script), 10);
      const before = await getUsedBytes();
      const body = "x".repeat(messageSize);
      const count = (type === "stream" ? 2 : 1) * (maxBytes / messageSize);
      await pMap(
        Array.from({ length: count }),
        () => publish("", "orders.created", { persistent: true }, body),
        { concurrency: type === "stream" ? 50 : 200 },
      );
      // A stream's retention runs a little after its writes.
      await waitUntil(async () => {
        const ratio = Number(estimate?.disk) / ((await getUsedBytes()) - before);
        expect(ratio).toBeGreaterThan(0.8);
        expect(ratio).toBeLessThan(1.2);
      });
    },
  );
});

test("before 4.3, a restart removes a transient queue", async ({ onTestFinished }) => {
  const broker = await startBroker({ version: getBrokerVersion("4.2") });
  onTestFinished(() => broker.stop());
  const { findings, vhost } = await deployValidatedVhost(broker, {
    ...BROKER_DEFAULTS,
    queues: { q: { durable: false }, kept: {} },
  });
  expect(findings.map(({ rule }) => rule)).toContain("transient");
  await broker.ctl("eval", "rabbit:stop(), rabbit:start().");
  await waitUntil(async () =>
    expect(await broker.api("GET", `queues/${vhost}?disable_stats=true`)).toMatchObject([{ name: "kept" }]),
  );
});
