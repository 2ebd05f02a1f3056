import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { advancePhase, deleteJournal, readJournals, writeJournal } from "../../../../live/rebuild/journal.ts";
import { parseJournal, serializeJournal } from "../../../../live/rebuild/journal-format.ts";
import { isUnchanged } from "../../../../live/rebuild/operations/operation.ts";
import { indexById } from "../../../../topology/model/identity.ts";
import { buildBinding, buildExchange, buildQueue, buildRebuild } from "../../../support/rebuild-objects.ts";

const HEADER = { vhost: "v", mode: "pause", phase: "preparing", connectionLimit: 70 };
const ENTRY = {
  ...buildRebuild({ settings: { "max-length": 5 } }),
  settingsPolicy: "p",
  bindings: [buildBinding("x", "q")],
};
const REBUILD_JOURNAL = { kind: "rebuild", ...HEADER, queues: [{ ...ENTRY, holdType: "classic" }] };

const STORED_HEADER = '"vhost":"v","mode":"pause","phase":"preparing","connectionLimit":70';
const STORED_BINDING =
  '{"kind":"binding","vhost":"v","source":"x","destinationType":"queue","destination":"q","key":"k","arguments":{}}';
const STORED_ENTRY =
  '"from":{"kind":"queue","vhost":"v","name":"q","type":"classic","durable":true,"autoDelete":false,"arguments":{}},' +
  '"to":{"kind":"queue","vhost":"v","name":"q","type":"quorum","durable":true,"autoDelete":false,"arguments":{}},' +
  `"settings":{"max-length":5},"pin":"p","bindings":[${STORED_BINDING}]`;
const formatStoredExchange = (type) =>
  `{"kind":"exchange","vhost":"v","name":"x","type":"${type}","durable":true,"autoDelete":false,"internal":false,"arguments":{}}`;

/** A management client that stores global parameters, with the size limit of RabbitMQ 4.4. */
function createParameterStore() {
  const globalParameters = new Map();
  const getName = (path) => decodeURIComponent(path.split("/")[1]);
  return {
    globalParameters,
    get: async () => Array.from(globalParameters.keys(), (name) => ({ name })),
    delete: async (path) => void globalParameters.delete(getName(path)),
    async put(path, { value }) {
      expect(JSON.stringify(value).length).toBeLessThan(128 * 1024);
      globalParameters.set(getName(path), value);
    },
  };
}

test.each([
  [REBUILD_JOURNAL, `{"kind":"rebuild",${STORED_HEADER},"queues":[{${STORED_ENTRY},"holdType":"classic"}]}`],
  [
    { kind: "move", ...HEADER, queues: [{ ...ENTRY, targetBindings: ENTRY.bindings }] },
    `{"kind":"move",${STORED_HEADER},"queues":[{${STORED_ENTRY},"next":[${STORED_BINDING}]}]}`,
  ],
  [
    {
      kind: "replace",
      ...HEADER,
      exchanges: [{ from: buildExchange("x"), to: buildExchange("x", "topic") }],
      bindings: ENTRY.bindings,
      topicPermissions: [
        { kind: "topicPermission", vhost: "v", user: "u", exchange: "x", write: "w", read: "r" },
      ],
    },
    `{"kind":"replace",${STORED_HEADER},"exchanges":[{"from":${formatStoredExchange("direct")},"to":${formatStoredExchange("topic")}}],"bindings":[${STORED_BINDING}],"topicPermissions":[{"user":"u","exchange":"x","write":"w","read":"r"}]}`,
  ],
])("the stored form of a $kind journal is fixed", (journal, text) => {
  expect(serializeJournal(journal)).toEqual({ format: 3, journal: text });
  expect(parseJournal("name", { format: 3, journal: text })).toEqual(journal);
});

test("a declared object's origin is not stored", () => {
  const queues = [{ ...REBUILD_JOURNAL.queues[0], to: { ...ENTRY.to, origin: { path: ["a"] } } }];
  expect(serializeJournal({ ...REBUILD_JOURNAL, queues })).toEqual(serializeJournal(REBUILD_JOURNAL));
});

test("a journal that version 0.1.0 wrote is read, and its hold has the new queue's type", () => {
  const path = new URL("../../../fixtures/0.1.0/killed-rebuild.json", import.meta.url);
  const parameters = JSON.parse(readFileSync(path, "utf8")).global_parameters;
  const buildJobsQueue = (maxLength) =>
    buildQueue("jobs", {
      vhost: "shop",
      arguments: {
        "x-max-length": maxLength,
        "x-dead-letter-exchange": "warren.dead-letters",
        "x-dead-letter-routing-key": "jobs.dead",
      },
    });
  expect(
    readJournals({ globalParameters: new Map(parameters.map(({ name, value }) => [name, value])) }),
  ).toMatchObject([
    {
      kind: "rebuild",
      vhost: "shop",
      mode: "disconnect",
      phase: "parking",
      connectionLimit: null,
      queues: [
        {
          from: buildJobsQueue(100),
          to: buildJobsQueue(200),
          holdType: "classic",
          bindings: [buildBinding("orders", "jobs", { vhost: "shop", key: "order.#" })],
        },
      ],
    },
  ]);
});

test("in format 1, the hold of a quorum queue is a quorum queue", () => {
  const journal = `{"kind":"rebuild",${STORED_HEADER},"queues":[{${STORED_ENTRY}}]}`;
  expect(parseJournal("name", { format: 1, journal }).queues).toEqual([{ ...ENTRY, holdType: "quorum" }]);
});

test("a journal in an unknown format is refused", () => {
  expect(() => parseJournal("warren.journal.x", { format: 4, journal: "{}" })).toThrow(
    '"warren.journal.x" is a journal in format 4, and this Warren reads formats 1 and 3',
  );
});

test("a journal with 20,000 bindings fits the parameter limit, and is deleted whole", async () => {
  const store = createParameterStore();
  const bindings = Array.from({ length: 20_000 }, () => buildBinding("x", "q", { key: randomUUID() }));
  const journal = { ...REBUILD_JOURNAL, queues: [{ ...REBUILD_JOURNAL.queues[0], bindings }] };
  await writeJournal(store, journal);
  expect(readJournals(store)).toEqual([journal]);
  await deleteJournal(store, journal);
  expect(store.globalParameters.size).toBe(0);
});

test("a transition is checked, then stored, then applied", async () => {
  const store = createParameterStore();
  const journal = { ...REBUILD_JOURNAL };
  await expect(advancePhase(store, journal, "restoring")).rejects.toThrow("cannot change");
  expect(store.globalParameters.size).toBe(0);
  await expect(
    advancePhase({ put: () => Promise.reject(new Error("offline")) }, journal, "parking"),
  ).rejects.toThrow("offline");
  expect(journal.phase).toBe("preparing");
  await advancePhase(store, journal, "parking");
  expect([journal.phase, readJournals(store)[0].phase]).toEqual(["parking", "parking"]);
});

test("recovery compares an object by its stored fields only", () => {
  expect(isUnchanged(indexById([{ ...ENTRY.from, addedField: 1 }]), ENTRY.from)).toBe(true);
  expect(isUnchanged(indexById([ENTRY.to]), ENTRY.from)).toBe(false);
  expect(isUnchanged(new Map(), ENTRY.from)).toBe(false);
});
