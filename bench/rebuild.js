// Changes a queue under traffic by Warren and by the two usual procedures, and counts lost, duplicated and reordered messages.
//   rebuild.js [--versions VERSION,...] [--cases PATTERN] [--methods PATTERN]
import { parseArgs } from "node:util";
import { Publisher, WINDOW } from "../live/amqp/publisher.ts";
import { PERSISTENT } from "../live/amqp/raw.ts";
import { createOwnerClient } from "../test/support/apply.ts";
import { createUniqueName, startBroker } from "../test/support/broker.ts";
import { DeliveryTracker } from "../test/support/delivery-tracker.ts";
import { peakMemory } from "../test/support/peak-memory.ts";
import { DEFAULT_BROKER_VERSION } from "../test/support/versions.ts";
import { waitUntil } from "../test/support/wait.ts";
import { computeMedian, measureInterleaved, measureSeconds } from "./timing.js";

const { values } = parseArgs({
  options: {
    versions: { type: "string", default: DEFAULT_BROKER_VERSION },
    cases: { type: "string", default: "" },
    methods: { type: "string", default: "" },
  },
});
const METHODS = ["Warren, Pause", "Warren, Disconnect", "Delete and recreate", "Temporary queue and shovel"];
const LOWER_BOUND = "Lower bound";
const PAUSE = METHODS.slice(0, 1);
const CASES = [
  { name: "busy, classic to quorum", methods: METHODS, runs: 3 },
  { name: "busy, quorum to quorum", methods: PAUSE, runs: 3, from: "quorum" },
  { name: "busy, quorum to classic", methods: PAUSE, runs: 3, from: "quorum", to: "classic" },
  { name: "50 busy queues", methods: PAUSE, queues: 50 },
  {
    name: "100,000 x 1 KiB, no consumer",
    methods: [...METHODS, LOWER_BOUND],
    runs: 5,
    backlog: { count: 100_000, bytes: 1024 },
  },
  { name: "1,000,000 x 256 B, no consumer", methods: PAUSE, backlog: { count: 1_000_000, bytes: 256 } },
  { name: "30 x 16 MiB, no consumer", methods: PAUSE, to: "classic", backlog: { count: 30, bytes: 2 ** 24 } },
];

/** The steps that an operator would take over the management API. */
function createManualProcedure({ api }, vhost, channel) {
  const getBindingPath = (queue) => `bindings/${vhost}/e/orders/q/${queue}`;
  const steps = {
    async declare(queue, type) {
      await api("PUT", `queues/${vhost}/${queue}`, { durable: true, arguments: { "x-queue-type": type } });
      await api("POST", getBindingPath(queue), { routing_key: "work0" });
    },
    remove: (queue) => api("DELETE", `queues/${vhost}/${queue}`),
    unbind: (queue) => api("DELETE", `${getBindingPath(queue)}/work0`),
    async shovel(from, to) {
      await steps.unbind(from);
      const [uri, parameter] = [`amqp:///${vhost}`, `parameters/shovel/${vhost}/${from}`];
      await api("PUT", parameter, {
        value: { "src-uri": uri, "src-queue": from, "dest-uri": uri, "dest-queue": to },
      });
      const isDrained = async () => (await channel.checkQueue(from)).messageCount === 0;
      await waitUntil(isDrained, { timeout: 600_000, interval: 20 });
      await api("DELETE", parameter);
      await steps.remove(from);
    },
  };
  return steps;
}

/** Takes `count` messages in whole batches. `forward` gets a function that acknowledges the batch. */
async function consumeBatches(connection, queue, { count, batch, prefetch = WINDOW.messages }, forward) {
  const channel = await connection.createChannel();
  await channel.prefetch(prefetch);
  const last = count - (count % batch);
  let work = Promise.resolve();
  await new Promise((done) =>
    channel.consume(queue, (message) => {
      const { deliveryTag } = message.fields;
      if (deliveryTag % batch > 0 || deliveryTag > last) return;
      work = work.then(() =>
        forward(() => {
          channel.ack(message, true);
          if (deliveryTag === last) done();
        }),
      );
    }),
  );
  await channel.close();
}

/**
 * The broker's share of any safe copy over AMQP: the backlog is read, kept in a queue as large messages, and written
 * to a new queue, followed by what was diverted meanwhile. The bodies are zero-filled, so the client does almost no work.
 */
async function copyZeroFilledMessages([consumerConnection, publisherConnection], { count, bytes }, type) {
  const publisher = await Publisher.open(publisherConnection);
  for (const name of ["kept", "copy"])
    await publisher.channel.assertQueue(name, { arguments: { "x-queue-type": type } });
  const createBatchWriter = (queue, times, size) => {
    const message = { properties: PERSISTENT, content: Buffer.alloc(size) };
    return async (confirmed) => {
      for (let remaining = times; remaining > 0; remaining--)
        await publisher.send("", queue, message, remaining === 1 ? confirmed : undefined);
    };
  };
  const batch = 50;
  await consumeBatches(
    consumerConnection,
    "work0",
    { count, batch },
    createBatchWriter("kept", 1, batch * bytes),
  );
  await consumeBatches(
    consumerConnection,
    "kept",
    { count: count / batch, batch: 1, prefetch: 80 },
    createBatchWriter("copy", batch, bytes),
  );
  const { messageCount } = await publisher.channel.checkQueue("temporary");
  await consumeBatches(
    consumerConnection,
    "temporary",
    { count: messageCount, batch },
    createBatchWriter("copy", batch, 0),
  );
}

async function measureRebuild(broker, method, { from = "classic", to = "quorum", queues = 1, backlog }) {
  const vhost = createUniqueName("bench");
  const names = Array.from({ length: queues }, (_, index) => `work${index}`);
  const buildTopology = (type, maxLength) => {
    const queue = (key) => [key, { type, maxLength, bindings: [{ exchange: "orders", key }] }];
    const exchanges = { orders: { type: "topic" } };
    return { vhosts: { [vhost]: { exchanges, queues: Object.fromEntries(names.map(queue)) } } };
  };
  const ownerClient = createOwnerClient(broker);
  await ownerClient.apply(buildTopology(from, 5e6));
  const tracker = new DeliveryTracker(`${broker.amqpUrl}/${vhost}`);
  await (backlog ? tracker.fill({ key: "work0", ...backlog }) : tracker.consume(names));
  await Promise.all([tracker.publish({ exchange: "orders", key: names }), tracker.publish({ key: names })]);
  const connection = await broker.connect(vhost);
  const { declare, unbind, remove, shovel } = createManualProcedure(
    broker,
    vhost,
    await connection.createChannel(),
  );

  tracker.resetStall();
  let peakBytes;
  const seconds = await measureSeconds(async () => {
    if (method.startsWith("Warren")) {
      const flags = method.endsWith("Pause") ? ["--container", broker.container] : [];
      peakBytes = peakMemory.of(
        (await ownerClient.apply(buildTopology(to, 6e6), { flags, env: peakMemory.env })).output,
      );
    } else if (method === LOWER_BOUND) {
      await declare("temporary", to);
      await unbind("work0");
      await copyZeroFilledMessages([connection, await broker.connect(vhost)], backlog, to);
    } else if (method.startsWith("Delete")) {
      await remove("work0");
      await declare("work0", to);
    } else {
      await declare("temporary", to);
      await shovel("work0", "temporary");
      await declare("work0", to);
      await shovel("temporary", "work0");
    }
  });

  await tracker.stopPublishing();
  // The usual procedures cancel the consumer, so it is restarted: only what is really gone counts as lost.
  if (backlog || !method.startsWith("Warren")) await tracker.consume(names);
  const deliveryCounts = await tracker.close(3000);
  await broker.api("DELETE", `vhosts/${vhost}`);
  return { ...deliveryCounts, seconds, peak: peakBytes };
}

console.log(
  "| RabbitMQ | Case | Method | Time | Longest stall | Lost | Duplicated | Reordered | Warren's memory |",
);
console.log("|---|---|---|--:|--:|--:|--:|--:|--:|");
for (const version of values.versions.split(",")) {
  const broker = await startBroker({ version, plugins: ["rabbitmq_shovel"] });
  try {
    for (const { name, methods, runs = 1, ...shape } of CASES.filter(({ name }) =>
      name.match(values.cases),
    )) {
      const selectedMethods = methods.filter((name) => name.match(values.methods));
      for (const [method, results] of await measureInterleaved(selectedMethods, runs, (method) =>
        measureRebuild(broker, method, shape),
      )) {
        const listValues = (field) => results.map((result) => result[field]);
        const maxCounts = ["lost", "duplicated", "reordered"].map((field) =>
          method === LOWER_BOUND ? "" : Math.max(...listValues(field)),
        );
        const times = [
          `${computeMedian(listValues("seconds")).toFixed(1)} s`,
          `${computeMedian(listValues("longestStallMs"))} ms`,
        ];
        const memory = results[0].peak ? `${Math.round(Math.max(...listValues("peak")) / 1e6)} MB` : "";
        console.log(`| ${[version, name, method, ...times, ...maxCounts, memory].join(" | ")} |`);
      }
    }
  } finally {
    await broker.stop();
  }
}
