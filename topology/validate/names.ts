import type { TopologyConfig } from "../../config/topology.ts";
import { quoteName } from "../../util/text.ts";
import { type Model, TEMPORARY_PREFIX } from "../model/objects.ts";
import { createFinding, type Findings, type RuleContext } from "./context.ts";

export function* checkNames({ objects, retiredVhosts }: Model, { vhosts }: TopologyConfig): Findings {
  for (const object of objects) {
    if (object.origin.generated || !("name" in object)) continue;
    const { kind, name, origin } = object;
    if (name.startsWith("amq.") && (kind === "queue" || kind === "exchange")) {
      yield createFinding(
        "name-refused",
        origin.path,
        "the broker refuses names that start with amq.",
        "Rename it.",
      );
    } else if (name.startsWith(TEMPORARY_PREFIX)) {
      const message = `Warren treats names that start with ${TEMPORARY_PREFIX} as leftovers of its own runs`;
      yield createFinding("name-refused", origin.path, message, "Rename it.");
    } else if (name.startsWith("warren.") && kind !== "user" && kind !== "vhost") {
      yield createFinding(
        "name-reserved",
        origin.path,
        "Warren generates names that start with warren., and may need this one",
        "Rename it.",
      );
    }
  }
  for (const name of retiredVhosts.filter((name) => Object.hasOwn(vhosts, name))) {
    yield createFinding(
      "retired",
      ["retired", name],
      "this vhost is still declared",
      "Remove it from `vhosts`, or from `retired`.",
    );
  }
}

export function* checkVhost(context: RuleContext): Findings {
  const { view, config } = context;
  const limit = config.limits?.maxQueues;
  if (limit !== undefined && view.queues.size > limit) {
    const message = `the vhost needs ${view.queues.size} queues, generated ones included, and the broker refuses those beyond ${limit}`;
    yield createFinding(
      "max-queues",
      ["vhosts", view.name, "limits", "maxQueues"],
      message,
      "Raise the limit.",
    );
  }
  for (const [name, retirement] of Object.entries(config.retired)) {
    const path = ["vhosts", view.name, "retired", name];
    if (view.queues.has(name))
      yield createFinding(
        "retired",
        path,
        "this queue is still declared or generated",
        "Remove the queue, or this entry.",
      );
    if (retirement === "discard") continue;
    const { moveTo } = retirement;
    const moveToPath = [...path, "moveTo"];
    if (Object.hasOwn(config.retired, moveTo)) {
      yield createFinding(
        "retired",
        moveToPath,
        `${quoteName(moveTo)} is retired too`,
        "Name a queue that stays.",
      );
    } else if (!context.hasObject("queue", moveTo)) {
      yield createFinding(
        "retired",
        moveToPath,
        `there is no queue ${quoteName(moveTo)} to take the messages`,
        context.suggestDeclaration("queue", moveTo),
      );
    } else if (view.queues.get(moveTo)?.type === "stream") {
      yield createFinding(
        "retired",
        moveToPath,
        `${quoteName(moveTo)} is a stream, which drops messages by its retention, read or not`,
        "Name a classic or quorum queue.",
      );
    }
  }
}
