import { buildForwardingRoute } from "../topology/expand/forwarding.ts";
import { isGeneratedPolicy } from "../topology/expand/generated-policies.ts";
import { formatObjectLabel, getObjectId } from "../topology/model/identity.ts";
import { getKindDescriptor } from "../topology/model/kinds.ts";
import type { BrokerObject, Kind } from "../topology/model/objects.ts";
import { diffObjects, diffTables } from "../topology/plan/diff.ts";
import type { Plan } from "../topology/plan/plan.ts";
import type { RebuildEstimate } from "../topology/plan/rebuild/types.ts";
import { formatRefusals, type ReportedRefusal, toReportedRefusal } from "../topology/plan/refusals.ts";
import { describeQueueCounts } from "../topology/safety/contents.ts";
import { formatCount, quoteName } from "../util/text.ts";

/** In the order that a reviewer should read them. */
const SIGNS = {
  rebuild: "!",
  move: "!",
  replace: "!",
  remove: "-",
  update: "~",
  create: "+",
  adopt: "=",
  release: "=",
} as const;

export interface ReportedChange {
  action: keyof typeof SIGNS;
  kind: Kind;
  object: string;
  details: string[];
  /** This field and the following ones are set for rebuilds and moves. */
  messages?: number;
  consumers?: number;
  mode?: keyof typeof MODE_DESCRIPTIONS;
  expectedPauseMs?: number;
}

/** The public format of `plan --json` and `apply --json`, and the input of the text view. It contains no secret. */
export interface PlanReport {
  changes: ReportedChange[];
  refusals: ReportedRefusal[];
  notes: string[];
  unfinished: string[];
}

const DISCONNECT_DETAIL = "the broker closes this user's connections to the vhost";

export function toPlanReport(plan: Plan): PlanReport {
  const { diff, removals } = plan;
  const createChange = (
    action: ReportedChange["action"],
    object: BrokerObject,
    details: string[] = [],
  ): ReportedChange => ({
    action,
    kind: object.kind,
    object: formatObjectLabel(object),
    details: plan.disconnectingChanges.has(object) ? [...details, DISCONNECT_DETAIL] : details,
  });
  const queueCopies = [
    ...plan.rebuilds.map(({ from, to }) => createChange("rebuild", to, diffObjects(from, to))),
    ...plan.moves.map(({ from, to }) =>
      createChange("move", from, [`into ${quoteName(to.name)}`, "the old name then forwards to it"]),
    ),
  ].map((copy, index) => {
    const { messages, consumers, mode, expectedPauseMs, notes } = plan.rebuildEstimates[
      index
    ] as RebuildEstimate;
    return { ...copy, messages, consumers, mode, expectedPauseMs, details: [...copy.details, ...notes] };
  });
  const settingChanges = plan.policyChanges.map(({ queue, before, after }) =>
    createChange(
      "update",
      queue,
      diffTables(before, after).map((line) => `${line} (by policy)`),
    ),
  );
  const isDiscarded = (object: BrokerObject) => removals.discarded.has(getObjectId(object));
  const listChanges = (isListed: (object: BrokerObject) => boolean) => [
    ...queueCopies,
    ...plan.exchanges.map(({ from, to }, index) =>
      createChange("replace", to, [
        ...diffObjects(from, to),
        ...(plan.exchangeEstimates[index]?.notes ?? []),
      ]),
    ),
    ...removals.remove
      .filter(isListed)
      .map((object) =>
        createChange("remove", object, isDiscarded(object) ? ["with any messages in it"] : []),
      ),
    ...settingChanges.filter(({ details }) => details.length > 0),
    ...diff.update
      .filter(({ to }) => getKindDescriptor(to).updatesInPlace && isListed(to))
      .map(({ from, to }) => createChange("update", to, diffObjects(from, to))),
    ...[...diff.create, ...plan.grants].filter(isListed).map((object) => createChange("create", object)),
    ...diff.adopt.map((object) => createChange("adopt", object)),
    ...removals.release.map((object) => createChange("release", object, ["stays on the broker"])),
  ];
  // Generated policies are reported by their effect on queues, and by name only if there is no other change.
  // A forwarding route is reported as a part of its move.
  const forwardingIds = new Set(
    plan.moves.flatMap(({ from, to }) => buildForwardingRoute(from, to.name)).map(getObjectId),
  );
  const visibleChanges = listChanges((object) =>
    object.kind === "policy" ? !isGeneratedPolicy(object) : !forwardingIds.has(getObjectId(object)),
  );
  return {
    changes: visibleChanges.length > 0 ? visibleChanges : listChanges(() => true),
    refusals: plan.errors.map(toReportedRefusal),
    notes: [
      ...removals.draining
        .filter(({ kind }) => kind === "queue")
        .map(
          (queue) =>
            `The ${formatObjectLabel(queue)} stays until its messages have left; a later update removes it.`,
        ),
      ...plan.notes,
    ],
    unfinished: plan.unfinished,
  };
}

export const hasWork = ({ changes, refusals, unfinished }: PlanReport): boolean =>
  changes.length + refusals.length + unfinished.length > 0;

const MODE_DESCRIPTIONS = {
  pause: "the vhost's clients pause",
  disconnect: "the vhost's clients are disconnected",
  unused: "unused, so any pause lasts",
};

/** Describes the impact of a rebuild or a move on clients. Empty for other changes. */
export const describeChangeCost = ({
  messages,
  consumers = 0,
  mode,
  expectedPauseMs,
}: ReportedChange): string[] =>
  mode
    ? [
        `${describeQueueCounts({ messages, consumers })}; ${MODE_DESCRIPTIONS[mode]} for about ${expectedPauseMs} ms`,
      ]
    : [];

function formatChange(change: ReportedChange): string[] {
  const { action, object, details } = change;
  return [
    `${SIGNS[action]} ${action} ${object}`,
    ...[...describeChangeCost(change), ...details].map((line) => `    ${line}`),
  ];
}

/** Above this number, creations and adoptions are counted instead of listed. */
const MAX_LISTED_CHANGES = 30;

function formatChanges(changes: ReportedChange[]): string[] {
  return [...Map.groupBy(changes, ({ action }) => action)].flatMap(([action, group]) => {
    if (group.length <= MAX_LISTED_CHANGES || (action !== "create" && action !== "adopt"))
      return group.flatMap(formatChange);
    const kinds = [...Map.groupBy(group, ({ kind }) => kind)].map(
      ([kind, { length }]) => `${kind} ${length.toLocaleString("en")}`,
    );
    return [
      `${SIGNS[action]} ${action} ${formatCount(group.length, "object")} (${kinds.join(", ")})`,
      // A warning is never summarised away.
      ...group.filter(({ details }) => details.length > 0).flatMap(formatChange),
    ];
  });
}

export function formatPlanReport({ changes, refusals, notes, unfinished }: PlanReport): string {
  return [
    ...formatRefusals(refusals),
    ...unfinished.map((line) => `Unfinished, and completed by the next update: ${line}`),
    ...formatChanges(changes),
    ...notes.map((note) => `Note: ${note}`),
  ].join("\n");
}
