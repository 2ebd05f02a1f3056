import { expect, test } from "vitest";
import { deleteUnreferencedChunks } from "../../../../live/state/global-parameters.ts";
import { readOwnershipRecords, writeOwnershipRecord } from "../../../../live/state/ownership.ts";
import { computeDigest } from "../../../../util/hash.ts";
import releasedRecord from "../../../fixtures/0.1.0/ownership-record.json" with { type: "json" };
import { createClaims } from "../../../support/planner.ts";
import { SAMPLE_OBJECTS } from "../../../support/sample-objects.ts";

const NAME = "warren.owner.test";

/** Stands in for the management API. Every write after the first `writeLimit` fails, as if the process had been killed. */
function createStore(globalParameters = new Map(), writeLimit = Infinity) {
  let writeCount = 0;
  function beginWrite(path) {
    if (++writeCount > writeLimit) throw new Error("killed");
    return decodeURIComponent(path.split("/")[1]);
  }
  return {
    globalParameters,
    getWriteCount: () => writeCount,
    get: async () => [...globalParameters.keys()].map((name) => ({ name })),
    put: async (path, { value }) =>
      void globalParameters.set(beginWrite(path), JSON.parse(JSON.stringify(value))),
    delete: async (path) => void globalParameters.delete(beginWrite(path)),
  };
}

function createLargeRecord(queueCount, seed = "") {
  const queues = Array.from({ length: queueCount }, (_, index) => ({
    kind: "queue",
    vhost: "v",
    name: computeDigest(seed + index),
  }));
  const bindings = queues.map(({ name }) => ({ ...SAMPLE_OBJECTS[6], destination: name }));
  return { ...createClaims([...queues, ...bindings]), removedBindings: bindings };
}

const readRecord = (store) => readOwnershipRecords(store, "test").own;
/** Comparing text is much faster than comparing large sets. */
const computeRecordDigest = ({ created, removedBindings }) =>
  computeDigest([[...created], JSON.stringify(removedBindings)]);

test("a small record is stored in one request, exactly as release 0.1.0 stored it", async () => {
  const record = {
    ...createClaims(SAMPLE_OBJECTS.slice(1), SAMPLE_OBJECTS.slice(0, 1)),
    token: "bulk:1",
    removedBindings: SAMPLE_OBJECTS.filter(({ kind }) => kind === "binding"),
    superseded: ["9699af40e68b"],
  };
  expect(readRecord(createStore(new Map([[NAME, releasedRecord]])))).toEqual(record);
  const store = createStore();
  await writeOwnershipRecord(store, "test", record);
  expect([store.getWriteCount(), store.globalParameters]).toEqual([1, new Map([[NAME, releasedRecord]])]);
});

test("a record in a later format is refused", () => {
  expect(() => readRecord(createStore(new Map([[NAME, { format: 3 }]])))).toThrow(
    "has format 3, which needs a newer Warren",
  );
});

test("a chunked record with a fixed encoding is read", () => {
  const globalParameters = new Map([
    [
      NAME,
      {
        format: 2,
        encoding: "gzip+base64",
        sha256: "ff9ce2a0a7d01bfcbc3b0ccd78546da6acbc86421dc25d1debe32196bffd370e",
        chunkCount: 2,
      },
    ],
    ["warren.chunk.d834a173adb1.ff9ce2a0a7d01bfc.0", { data: "H4sIAAAAAAAAA6tWSssvyk0sUbIy1FHKTUxJVbKK" }],
    ["warren.chunk.d834a173adb1.ff9ce2a0a7d01bfc.1", { data: "VkpUitVRSkzJLyhJTQHxk5RiawFZpsv1KQAAAA==" }],
  ]);
  expect(readRecord({ globalParameters })).toEqual({ created: new Set(["a"]), adopted: new Set(["b"]) });
  globalParameters.delete("warren.chunk.d834a173adb1.ff9ce2a0a7d01bfc.1");
  expect(() => readRecord({ globalParameters })).toThrow("is missing or modified");
});

test.each([10_000, 100_000])(
  "a record of %i queues fits parameters of 128 KiB, and is not format 1",
  async (queueCount) => {
    const [store, record] = [createStore(), createLargeRecord(queueCount)];
    await writeOwnershipRecord(store, "test", record);
    expect(
      Math.max(...store.globalParameters.values().map((value) => JSON.stringify(value).length)),
    ).toBeLessThan(127 * 1024);
    expect(store.globalParameters.get(NAME).format).toBe(2);
    expect(computeRecordDigest(readRecord(store))).toBe(computeRecordDigest(record));
  },
);

test("a write that is killed at any request leaves the old or the new record, and its chunks are collected", async () => {
  const [oldRecord, ...newRecords] = [
    createLargeRecord(5000, "old"),
    createLargeRecord(5000, "new"),
    createLargeRecord(1),
    createClaims(),
  ];
  const initial = createStore();
  await writeOwnershipRecord(initial, "test", oldRecord);
  expect(initial.globalParameters.size).toBeGreaterThan(2);
  for (const newRecord of newRecords) {
    const complete = createStore(new Map(initial.globalParameters));
    await writeOwnershipRecord(complete, "test", newRecord);
    for (let writeLimit = 0; writeLimit <= complete.getWriteCount(); writeLimit++) {
      const store = createStore(new Map(initial.globalParameters), writeLimit);
      await writeOwnershipRecord(store, "test", newRecord).catch((error) =>
        expect(error.message).toBe("killed"),
      );
      await deleteUnreferencedChunks(createStore(store.globalParameters), store);
      expect([oldRecord, newRecord].map(computeRecordDigest)).toContain(
        computeRecordDigest(readRecord(store)),
      );
      const chunkNames = [...store.globalParameters.keys()].filter((name) => name !== NAME);
      expect(chunkNames).toHaveLength(store.globalParameters.get(NAME)?.chunkCount ?? 0);
    }
  }
});
