// The violations that depend only on definitions: they affect the messages that can arrive at any time.
import { formatCount, quoteName } from "../../util/text.ts";
import { formatObjectLabel } from "../model/identity.ts";
import {
  type BrokerObject,
  type Exchange,
  filterByKind,
  type Parameter,
  type Table,
} from "../model/objects.ts";
import { getLimit } from "../rabbitmq/queue-limits.ts";
import { createProbe, isWorking, type RouteFinder } from "./routes.ts";
import type { Timeline } from "./timeline.ts";
import type { Violation } from "./types.ts";
import { updateBindings, type VhostState } from "./vhost-state.ts";

const LOCAL_SHOVEL_FIX =
  "Set the shovel's `dest-protocol` to `amqp091` first, or delete the shovel for this update.";
const STEP_ORDER_FIX =
  "Make the change in two updates: first add the new queues, exchanges and bindings, then change what uses them.";

/** Reports each queue whose dead letters have a destination after the last step, and lose it at an earlier one. */
function checkDeadLetterContinuity(timeline: Timeline, routes: RouteFinder): Violation[] {
  const { initial, final, transitions } = timeline;
  const violations = new Map<string, Violation>();
  for (const { before, after: state } of transitions) {
    if (state === final || state === before) continue;
    for (const name of state.hasFewerRoutes ? initial.queues.keys() : state.changedQueueNames) {
      const original = initial.queues.get(name);
      const [current, last] = [timeline.findSuccessor(state, name), timeline.findSuccessor(final, name)];
      if (!original || !current || !last || isWorking(routes.findDeadLetterRoute(state, current))) continue;
      const expiresSooner =
        getLimit(current.settings, "message-ttl") < getLimit(original.settings, "message-ttl");
      if (!expiresSooner && !isWorking(routes.findDeadLetterRoute(initial, original))) continue;
      if (!isWorking(routes.findDeadLetterRoute(final, last))) continue;
      const reason = "its dead letters would have no destination during a part of the update";
      violations.set(name, { kind: "step-order", object: original.queue, reason, fix: STEP_ORDER_FIX });
    }
  }
  return [...violations.values()];
}

/** Reports each binding that is deleted before its replacement exists. */
function checkBindingContinuity({ initial, final, transitions }: Timeline, routes: RouteFinder): Violation[] {
  return transitions.flatMap(({ step, after }) => {
    if (step.action !== "delete" || after === final) return [];
    return filterByKind(step.objects, "binding").flatMap((binding): Violation[] => {
      const probes = [createProbe(initial, binding)];
      if (routes.routeProbes(final, probes).isBroken || !routes.routeProbes(after, probes).isBroken)
        return [];
      const reason = "its messages would have no destination during a part of the update";
      return [{ kind: "step-order", object: binding, reason, fix: STEP_ORDER_FIX }];
    });
  });
}

/** The queue or exchange that a shovel uses at `end`, if that end is in the shovel's own vhost. */
function findLocalEndpoint({ component, vhost, value }: Parameter, end: "src" | "dest") {
  if (component !== "shovel") return undefined;
  const fields = value as Table;
  const isLocal = [fields[`${end}-uri`]].flat().some((uri) => {
    const url = URL.parse(String(uri));
    return (
      url?.host === "" &&
      URL.parse(`amqp:///${encodeURIComponent(vhost)}`)?.pathname === (url.pathname || "/%2F")
    );
  });
  if (!isLocal) return undefined;
  const kind = fields[`${end}-queue`] === undefined ? "exchange" : "queue";
  return { kind, name: fields[`${end}-${kind}`] } as const;
}

/** The retained objects that use each queue or exchange, by its kind and name. */
function indexDependents({ initial, final, transitions }: Timeline) {
  const dependents = {
    queue: new Map<unknown, BrokerObject[]>(),
    exchange: new Map<unknown, BrokerObject[]>(),
  };
  const addExchangeUse = (name: unknown, dependent: BrokerObject) =>
    dependents.exchange.getOrInsertComputed(name, () => []).push(dependent);
  for (const { queue, settings } of final.queues.values())
    addExchangeUse(settings["dead-letter-exchange"], queue);
  for (const exchange of final.exchanges.values())
    addExchangeUse(final.getAlternateExchange(exchange.name), exchange);
  for (const parameter of final.parameters.values()) {
    for (const end of ["src", "dest"] as const) {
      const endpoint = findLocalEndpoint(parameter, end);
      if (endpoint) dependents[endpoint.kind].getOrInsertComputed(endpoint.name, () => []).push(parameter);
    }
  }
  // The broker deletes an exchange's bindings with it, so those that no step deletes are computed separately.
  const deleted = transitions.flatMap(({ step }) => {
    if (step.action === "delete")
      return step.objects.filter(({ kind }) => kind === "binding" || kind === "queue");
    if (step.action === "replaceExchanges") return step.objects.flatMap(({ remove }) => remove);
    return step.action === "moveQueues" ? step.objects.map(({ from }) => from) : [];
  });
  const carried = transitions.flatMap(({ step }) =>
    step.action === "moveQueues"
      ? step.objects.flatMap(({ to, carry }) =>
          carry.map((binding) => ({ ...binding, destination: to.name })),
        )
      : [],
  );
  const bindingsFrom = updateBindings(updateBindings(initial.bindingsFrom, carried, []), [], deleted);
  for (const binding of [...bindingsFrom.values()].flat()) {
    addExchangeUse(binding.source, binding);
    if (binding.destinationType === "exchange") addExchangeUse(binding.destination, binding);
  }
  return dependents;
}

/** Reports each removed queue or exchange that a retained binding, queue, exchange or shovel still uses. */
function checkDependents(timeline: Timeline): Violation[] {
  if (timeline.listDeleted("vhost").length > 0) return [];
  const removedQueues = [
    ...timeline.listDeleted("queue"),
    ...timeline.listSteps("moveQueues").flatMap(({ objects }) => objects.map(({ from }) => from)),
  ];
  // Only a shovel depends on a queue in this way.
  const removed = [
    ...timeline.listDeleted("exchange"),
    ...(timeline.final.parameters.size > 0 ? removedQueues : []),
  ];
  if (removed.length === 0) return [];
  const dependents = indexDependents(timeline);
  return removed.flatMap((object): Violation[] => {
    const [first, ...rest] = dependents[object.kind].get(object.name) ?? [];
    if (!first) return [];
    const others = rest.length > 0 ? ` and ${formatCount(rest.length, "other object")}` : "";
    const reason = `${formatObjectLabel(first)}${others} would be stranded without it`;
    const fix = `Keep ${quoteName(object.name)} in the topology until nothing uses it.`;
    return [{ kind: "stranded", object, reason, fix }];
  });
}

function isFederated({ policyIndex }: VhostState, exchange: Exchange): boolean {
  const definition = policyIndex.getAppliedPolicy(exchange)?.definition ?? {};
  return "federation-upstream" in definition || "federation-upstream-set" in definition;
}

/** A shovel with the `local` protocol has no connection, so it cannot be stopped while its destination is missing. */
function listLocalShovels({ parameters }: VhostState) {
  return [...parameters.values()].flatMap((shovel) => {
    const endpoint = findLocalEndpoint(shovel, "dest");
    return endpoint && (shovel.value as Table)["dest-protocol"] === "local" ? [{ shovel, endpoint }] : [];
  });
}

const describeLocalShovel = ({ name }: Parameter) =>
  `the shovel ${quoteName(name)} publishes into it with the local protocol, which cannot be paused`;

function checkLinkedExchanges({ transitions }: Timeline): Violation[] {
  return transitions.flatMap(({ step, before }) =>
    (step.action === "replaceExchanges" ? step.objects : []).flatMap(({ from }): Violation[] => {
      const fix = "Use an exchange with a new name, and remove this one in a later update.";
      if (isFederated(before, from)) {
        const reason = "it is federated, and deleting it would delete the upstream's queue with its messages";
        return [{ kind: "link", object: from, reason, fix }];
      }
      return listLocalShovels(before)
        .filter(
          ({ endpoint: { kind, name } }) =>
            kind === "exchange" && before.listReachableExchanges(String(name)).has(from.name),
        )
        .map(({ shovel }) => ({
          kind: "link",
          object: from,
          reason: describeLocalShovel(shovel),
          fix: LOCAL_SHOVEL_FIX,
        }));
    }),
  );
}

/** Reports each rebuilt or moved queue that a local shovel addresses by name, which bypasses the diversion. */
function checkLinkedQueues({ transitions }: Timeline): Violation[] {
  return transitions.flatMap(({ step, before }) => {
    if (step.action !== "rebuildQueues" && step.action !== "moveQueues") return [];
    return listLocalShovels(before).flatMap(({ shovel, endpoint }): Violation[] => {
      if (endpoint.kind === "exchange" && endpoint.name !== "") return [];
      // With the default exchange and no key of its own, a shovel keeps each message's routing key.
      const name = endpoint.kind === "queue" ? endpoint.name : (shovel.value as Table)["dest-exchange-key"];
      return step.objects
        .filter(({ from }) => name === undefined || from.name === name)
        .map(({ from }) => ({
          kind: "link",
          object: from,
          reason: describeLocalShovel(shovel),
          fix: LOCAL_SHOVEL_FIX,
        }));
    });
  });
}

export const checkPaths = (timeline: Timeline, routes: RouteFinder): Violation[] => [
  ...checkDeadLetterContinuity(timeline, routes),
  ...checkBindingContinuity(timeline, routes),
  ...checkDependents(timeline),
  ...checkLinkedExchanges(timeline),
  ...checkLinkedQueues(timeline),
];
