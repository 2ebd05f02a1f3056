import { getForwardingExchangeName } from "../expand/forwarding.ts";
import {
  getDestinationId,
  getExchangeId,
  getObjectId,
  getQueueId,
  getSourceId,
  indexById,
} from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  type Exchange,
  filterByKind,
  type Queue,
} from "../model/objects.ts";
import type { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import type { Update } from "./changes.ts";
import type { Diff } from "./diff.ts";
import type { OverridePolicies } from "./override-policies.ts";
import type { Removals } from "./removals.ts";

interface ReplacementInput {
  live: Map<string, BrokerObject>;
  after: Map<string, BrokerObject>;
  policiesAfter: PolicyIndex;
  overrides: OverridePolicies;
  /** By queue id. Queues switch in ascending order of level, and the default is 0. */
  levels: Map<string, number>;
  /** The exchanges to which queues dead-letter until they switch. */
  oldDeadLetterExchangeIds: Set<string>;
}

const redirectBinding = (binding: Binding, { name }: Queue): Binding => ({
  ...binding,
  destination: name,
});

/**
 * Assigns each new binding of a move's target to one of the moves into it. Until that move, the binding leads to
 * the old queue: bound to both queues, it could duplicate a message or let it overtake the backlog.
 */
function planMoves(
  { create }: Diff,
  removals: Removals,
  { live, after, policiesAfter, overrides }: ReplacementInput,
) {
  if (removals.moves.length === 0) return [];
  const oldBindings = Map.groupBy(filterByKind([...live.values()], "binding"), getDestinationId);
  const moves = removals.moves.map(({ from, moveTo }) => {
    const to = after.get(getQueueId(from.vhost, moveTo)) as Queue;
    return {
      from,
      to,
      settings: policiesAfter.getSettings(to),
      settingsPolicy: overrides.untilRebuilt.get(getObjectId(from))?.name,
      bindings: [] as Binding[],
      carry: oldBindings.get(getObjectId(from)) ?? [],
    };
  });
  const movesByTarget = Map.groupBy(moves, ({ to }) => getObjectId(to));
  for (const binding of filterByKind(create, "binding")) {
    const candidates = movesByTarget.get(getDestinationId(binding)) ?? [];
    const sharingSource = candidates.filter(({ carry }) =>
      carry.some(({ source }) => source === binding.source),
    );
    // A plugin's exchange may distribute messages differently after each change of its bindings.
    const isPluginSource = (after.get(getSourceId(binding)) as Exchange | undefined)?.type.startsWith("x-");
    const isForwarding = candidates.some(({ from }) => getForwardingExchangeName(from) === binding.source);
    const move =
      sharingSource.find(({ from }) => live.has(getObjectId(redirectBinding(binding, from)))) ??
      sharingSource[0] ??
      (isPluginSource || isForwarding ? undefined : candidates[0]);
    move?.bindings.push(binding);
  }
  return moves;
}

/** The exchanges that new bindings lead to, so that their own are written first: new ones, and those of new queues' dead letters. */
function findDownstreamSourceIds({ create }: Diff, { live, policiesAfter }: ReplacementInput): Set<string> {
  const sourceIds = new Set(filterByKind(create, "exchange").map(getObjectId));
  if (!filterByKind(create, "binding").some((binding) => live.has(getSourceId(binding)))) return sourceIds;
  for (const queue of filterByKind(create, "queue")) {
    const name = policiesAfter.getSettings(queue)["dead-letter-exchange"];
    if (typeof name === "string") sourceIds.add(getExchangeId(queue.vhost, name));
  }
  return sourceIds;
}

/** The changes that cannot be made in place, each with the bindings that must switch atomically with it. */
export function planReplacements(diff: Diff, removals: Removals, input: ReplacementInput) {
  const { live, after, policiesAfter, overrides, levels } = input;
  const moves = planMoves(diff, removals, input);
  /** For each new binding that a move creates, the equal binding of the old queue. */
  const interimBindings = new Map<BrokerObject, Binding>(
    moves.flatMap(({ from, bindings }) =>
      bindings.map((binding) => [binding, redirectBinding(binding, from)]),
    ),
  );
  const interimById = indexById([...interimBindings.values()]);
  const newBindings = filterByKind(diff.create, "binding").map(
    (binding) => interimBindings.get(binding) ?? binding,
  );
  const droppedBindings = filterByKind(removals.remove, "binding");

  const exchangeUpdates = diff.update.filter(
    (change): change is Update<Exchange> => change.to.kind === "exchange",
  );
  const groupBySource = (bindings: Binding[]) =>
    Map.groupBy(exchangeUpdates.length > 0 ? bindings : [], getSourceId);
  const [added, dropped] = [groupBySource(newBindings), groupBySource(droppedBindings)];
  const exchanges = exchangeUpdates.map(({ from, to }) => {
    const id = getObjectId(to);
    // Dead letters still need the dropped bindings, which the final removals delete.
    const removable = input.oldDeadLetterExchangeIds.has(id) ? [] : (dropped.get(id) ?? []);
    const remove = removable.filter((binding) => !interimById.has(getObjectId(binding)));
    return { from, to, add: added.get(id) ?? [], remove };
  });
  const withExchange = new Set<Binding>(exchanges.flatMap(({ add, remove }) => [...add, ...remove]));
  for (const move of moves) move.carry = move.carry.filter((binding) => !withExchange.has(binding));

  const rebuilds = diff.update
    .filter((change): change is Update<Queue> => change.to.kind === "queue")
    .map(({ from, to }) => ({
      from,
      to,
      settings: policiesAfter.getSettings(to),
      settingsPolicy: overrides.untilRebuilt.get(getObjectId(to))?.name,
    }));

  const droppedIds = new Set(
    moves.length > 0 ? [...droppedBindings, ...removals.draining].map(getObjectId) : [],
  );
  /** By the id of a moved queue's dropped binding, the copy that leads to the target until the final removals. */
  const inheritedBindings = new Map(
    moves
      .flatMap(({ to, carry }) =>
        carry.map((binding) => [getObjectId(binding), redirectBinding(binding, to)] as const),
      )
      .filter(([id, copy]) => droppedIds.has(id) && !after.has(getObjectId(copy))),
  );

  const downstreamSourceIds = findDownstreamSourceIds(diff, input);
  const { downstream = [], upstream = [] } = Object.groupBy(
    newBindings.filter(
      (binding) => !withExchange.has(binding) && !(moves.length > 0 && live.has(getObjectId(binding))),
    ),
    (binding) => (downstreamSourceIds.has(getSourceId(binding)) ? "downstream" : "upstream"),
  );
  return {
    exchanges,
    rebuilds,
    moves,
    levels,
    /** The bindings that are written outside a replacement, in order. */
    bindingBatches: [downstream, upstream] as Binding[][],
    interimBindings,
    inheritedBindings,
  };
}

export type Replacements = ReturnType<typeof planReplacements>;
