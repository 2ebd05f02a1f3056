import { expect, test } from "vitest";
import { loadTopology } from "../../../../config/load.ts";
import { expandTopology } from "../../../../topology/expand/index.ts";
import { DEFAULT_VERSION } from "../../../../topology/rabbitmq/versions.ts";
import { downgradeExistingErrors } from "../../../../topology/validate/existing-errors.ts";
import { validateTopology } from "../../../../topology/validate/index.ts";

const target = { version: DEFAULT_VERSION };
const loadQueues = (queues) =>
  loadTopology([], { vhosts: { v: { silence: { "no-cap": "not the subject" }, queues } } });

function listSeverities(liveQueues, desiredQueues) {
  const { objects } = expandTopology(loadQueues(liveQueues).config, target).model;
  const topology = loadQueues(desiredQueues);
  const liveObjects = objects.map(({ origin, ...object }) => object);
  return downgradeExistingErrors(
    validateTopology(topology, target),
    topology.config,
    target,
    liveObjects,
  ).map(({ rule, severity }) => `${severity} ${rule}`);
}

const buildExpiringQueue = (routingKey, ttl = "1s") => ({ ttl, deadLetter: { exchange: "", routingKey } });
const CYCLE = { jobs: buildExpiringQueue("wait"), wait: buildExpiringQueue("jobs") };

test("an error that the broker already has is a warning, also beside a new queue", () => {
  expect(listSeverities(CYCLE, { ...CYCLE, other: {} })).toEqual(["warning dead-letter-cycle"]);
});

test("an error on a new or changed object stays an error", () => {
  expect(listSeverities({}, CYCLE)).toEqual(["error dead-letter-cycle"]);
  expect(listSeverities(CYCLE, { ...CYCLE, jobs: buildExpiringQueue("wait", "2s") })).toEqual([
    "error dead-letter-cycle",
  ]);
});

test("an error that the update would cause on an unchanged object stays an error", () => {
  expect(listSeverities({ jobs: CYCLE.jobs, wait: {} }, { jobs: CYCLE.jobs })).toEqual([
    "error dead-letter-nowhere",
  ]);
});

test("the order in which the broker lists a cycle's queues does not matter", () => {
  expect(listSeverities({ wait: CYCLE.wait, jobs: CYCLE.jobs }, CYCLE)).toEqual([
    "warning dead-letter-cycle",
  ]);
});
