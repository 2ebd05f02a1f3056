import * as fc from "fast-check";
import { expect, test } from "vitest";
import { listPlanSteps } from "../../../../topology/plan/safety.ts";
import { analyzeSafety } from "../../../../topology/safety/index.ts";
import { renderVhost } from "../../../model/design.ts";
import { scenarioArbitrary } from "../../../model/scenario.ts";
import { buildTopology, formatErrors, planChange } from "../../../support/planner.ts";

const SETTINGS = { seed: 15, numRuns: 200 };

const planScenario = ({ before, after }, settings = {}) =>
  planChange(buildTopology(renderVhost(before)), buildTopology(renderVhost(after, before)), settings);

test("no update of an empty broker is refused, so every path holds after each step", async () => {
  await fc.assert(
    fc.property(scenarioArbitrary, (scenario) => {
      expect(formatErrors(planScenario(scenario))).toEqual([]);
    }),
    SETTINGS,
  );
});

/** Every queue dead-letters to an unlimited queue of its own before and after, so some order keeps every message. */
const withOwnDeadLetterQueues = (design) => ({
  ...design,
  queues: design.queues.map((queue) => ({
    ...queue,
    deadLetter: "own",
    state: undefined,
    expiresMs: undefined,
  })),
});

test("a backlog with a dead-letter queue survives every step of any update", async () => {
  const counts = Object.fromEntries(
    ["q0", "q1", "q2", "q0.dead"].map((name) => [name, { messages: 100, bytes: 1000, heldDeadLetters: 0 }]),
  );
  await fc.assert(
    fc.property(scenarioArbitrary, ({ before, after }) => {
      const scenario = { before: withOwnDeadLetterQueues(before), after: withOwnDeadLetterQueues(after) };
      expect(formatErrors(planScenario(scenario, { counts }))).toEqual([]);
    }),
    SETTINGS,
  );
});

test("the same steps are refused if the removals come first", () => {
  const build = (exchange, key) =>
    buildTopology({
      exchanges: { events: { type: "topic" } },
      queues: {
        jobs: {
          settings: "policy",
          deadLetter: { exchange, routingKey: "k", queue: "dead" },
          bindings: [{ exchange: "events", key }],
        },
      },
    });
  const plan = planChange(build("old", "a.*"), build("new", "a.#"));
  const broker = { version: "4.3.6", objects: [...plan.live.values()] };
  const steps = listPlanSteps(plan, broker);
  const getReasons = (ordered) =>
    analyzeSafety(broker, ordered)
      .findViolations(new Map())
      .map(({ kind, object, reason }) => [kind, object.name ?? object.key, reason]);
  expect(getReasons(steps)).toEqual([]);
  expect(getReasons([{ action: "delete", objects: plan.removals.remove }, ...steps])).toEqual([
    ["step-order", "jobs", "its dead letters would have no destination during a part of the update"],
    ["step-order", "a.*", "its messages would have no destination during a part of the update"],
  ]);
});
