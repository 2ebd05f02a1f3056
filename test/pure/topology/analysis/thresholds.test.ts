import { expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { classifyQueues } from "../../../../topology/analysis/queue-purposes.ts";
import { listQueueThresholds } from "../../../../topology/analysis/thresholds.ts";
import { expandTopology } from "../../../../topology/expand/index.ts";
import { getQueueId } from "../../../../topology/model/identity.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";

const version = DEFAULT_VERSION;
const { model } = expandTopology(
  loadTopology([], {
    alerts: { queues: { depth: 50_000, deadLetters: 5 } },
    vhosts: {
      v: {
        exchanges: { events: { type: "topic" }, dlx: { type: "fanout" }, later: { delays: ["5s"] } },
        queues: {
          mail: { ttl: "24h", deadLetter: { exchange: "dlx", queue: "failed" }, alerts: { depth: 10 } },
          jobs: { retry: ["5s"], sheddable: true, alerts: { noConsumer: false } },
          direct: { deadLetter: { exchange: "", queue: "direct.failed" } },
          looped: {
            bindings: [{ exchange: "events", key: "live" }],
            deadLetter: { exchange: "events", routingKey: "dead", queue: "looped.failed" },
          },
          sibling: { bindings: [{ exchange: "events", key: "other" }] },
          order_delay: { delay: "5m", deadLetter: { exchange: "process", queue: "due" } },
          reminders: { bindings: [{ exchange: "later", key: "k" }] },
          log: { type: "stream" },
        },
      },
    },
  }).config,
  { version },
);
const thresholds = Object.fromEntries(
  listQueueThresholds(model, version).map((entry) => [entry.name, entry]),
);
const purposes = {
  mail: "work",
  failed: "deadLetter",
  jobs: "work",
  "jobs.dead": "deadLetter",
  "warren.wait.jobs.1": "wait",
  direct: "work",
  "direct.failed": "deadLetter",
  looped: "work",
  "looped.failed": "deadLetter",
  sibling: "work",
  order_delay: "wait",
  due: "work",
  reminders: "work",
  "later.undeclared": "deadLetter",
  log: "stream",
  unroutable: "unroutable",
};

test.each(Object.entries(purposes))("%s is a %s queue, with or without its topology", (name, purpose) => {
  expect(thresholds[name]?.purpose).toBe(purpose);
  const asOnBroker = model.objects.map(({ origin: _, ...object }) => object);
  expect(classifyQueues(asOnBroker, version).get(getQueueId("v", name))).toBe(purpose);
});

test("a queue's thresholds override the shared ones, which leave waiting messages alone", () => {
  expect(thresholds.mail).toMatchObject({ depth: 10, noConsumer: true, sheddable: false });
  expect(thresholds.jobs).toMatchObject({ depth: 50_000, noConsumer: false, sheddable: true });
  expect(thresholds.failed).toMatchObject({ depth: undefined, deadLetters: 5, noConsumer: false });
  expect(thresholds.unroutable).toMatchObject({ deadLetters: 0, noConsumer: false });
  expect(thresholds.order_delay).toMatchObject({ depth: undefined, noConsumer: false });
});
