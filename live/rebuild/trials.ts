// Tests whether the broker accepts what a plan writes, by writing equivalent objects in the lock's vhost. That vhost
// has no application, so a trial routes no message and counts towards no limit of the plan's vhosts.

import { getObjectId, getSourceId, indexById } from "../../topology/model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  createExchange,
  type Exchange,
  filterByKind,
  getBuiltInExchange,
  type Policy,
  type Queue,
  type Table,
} from "../../topology/model/objects.ts";
import type { PlanError } from "../../topology/plan/changes.ts";
import type { Diff } from "../../topology/plan/diff.ts";
import type { Plan } from "../../topology/plan/plan.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { computeDigest } from "../../util/hash.ts";
import { ApiError, encodePath, type ManagementClient } from "../client/management.ts";
import { deleteObject, putObject } from "../client/objects.ts";
import { readBindings } from "../state/bindings.ts";
import { LOCK_VHOST } from "../state/lock.ts";
import { createDisposableName } from "./names.ts";

/** The broker's response to an invalid object. */
const BAD_REQUEST = 400;
/** The broker accepts every integer from 1 to this value for `RANGE_SETTINGS`. */
const MAX_RANGE_VALUE = 315_360_000_000;
const RANGE_SETTINGS = /^(x-)?(max-length|max-length-bytes|message-ttl|expires|delivery-limit)$/;
const NAME_SETTINGS = /^(x-)?(dead-letter-exchange|dead-letter-routing-key|alternate-exchange)$/;

/** `objects` stand for `original`, and are written in order. Trials with equal `shape`s have the same result. */
interface Trial {
  original: BrokerObject;
  shape: unknown;
  buildObjects(name: string): BrokerObject[];
}

export const listWrittenObjects = ({ create, update }: Pick<Diff, "create" | "update">): BrokerObject[] => [
  ...create,
  ...update.map(({ to }) => to),
];

/** Replaces the values that cannot affect validity, so that a thousand similar queues need one trial. */
function getSettingsShape(settings: Table): Table {
  const entries = Object.entries(settings).map(([key, value]) => {
    const isInRange = Number.isInteger(value) && Number(value) > 0 && Number(value) <= MAX_RANGE_VALUE;
    if (RANGE_SETTINGS.test(key) && isInRange) return [key, 1];
    return [key, NAME_SETTINGS.test(key) && typeof value === "string" ? "" : value];
  });
  return Object.fromEntries(entries);
}

function buildDeclarationTrial(original: Queue | Exchange): Trial {
  const { kind, type, durable, autoDelete } = original;
  return {
    original,
    shape: [kind, type, durable, autoDelete, getSettingsShape(original.arguments)],
    buildObjects: (name) => [{ ...original, vhost: LOCK_VHOST, name }],
  };
}

/** The trial applies to streams only, so that it cannot expire the lock's queue. */
function buildPolicyTrial(original: Policy): Trial {
  const isLiteralPattern = /^\^?([\w -]|\\\W)*\$?$/.test(original.pattern);
  return {
    original,
    shape: [original.kind, isLiteralPattern || original.pattern, getSettingsShape(original.definition)],
    buildObjects: (name) => [{ ...original, vhost: LOCK_VHOST, name, applyTo: "streams" }],
  };
}

/** What an exchange of `type` validates in a binding, or undefined if it accepts `binding` for certain. */
function getBindingShape(type: string, { key, arguments: table, destinationType }: Binding): unknown {
  if (type === "direct" || type === "fanout") return undefined;
  if (type === "topic") return key.split("#").length > 2 ? key : undefined;
  if (type === "headers") return table["x-match"];
  return [key, table, destinationType];
}

function buildBindingTrial(original: Binding, source: Exchange): Trial | undefined {
  const shape = getBindingShape(source.type, original);
  if (shape === undefined) return undefined;
  const vhost = LOCK_VHOST;
  const buildDestination = (name: string): BrokerObject =>
    original.destinationType === "exchange"
      ? createExchange(vhost, name, "fanout")
      : { kind: "queue", vhost, name, type: "classic", durable: true, autoDelete: false, arguments: {} };
  return {
    original,
    shape: ["binding", source.type, shape],
    buildObjects: (name) => [
      { ...source, vhost, name },
      buildDestination(`${name}.destination`),
      { ...original, vhost, source: name, destination: `${name}.destination` },
    ],
  };
}

/** The new bindings, and every binding that a replaced exchange keeps, including those of applications. */
async function listBindingTrials(api: ManagementClient, { diff, live, exchanges }: Plan): Promise<Trial[]> {
  const writtenExchanges = indexById(filterByKind(listWrittenObjects(diff), "exchange"));
  const removedBindings = indexById(exchanges.flatMap(({ remove }) => remove));
  const vhosts = new Set(exchanges.map(({ to }) => to.vhost));
  const keptBindings = (await mapConcurrently(vhosts, (vhost) => readBindings(api, vhost)))
    .flat()
    .filter(
      (binding) => writtenExchanges.has(getSourceId(binding)) && !removedBindings.has(getObjectId(binding)),
    );
  return [...filterByKind(diff.create, "binding"), ...keptBindings].flatMap((binding) => {
    const id = getSourceId(binding);
    const source =
      writtenExchanges.get(id) ??
      (live.get(id) as Exchange | undefined) ??
      getBuiltInExchange(binding.vhost, binding.source);
    return (source && buildBindingTrial(binding, source)) ?? [];
  });
}

/** Runs one of each distinct trial, and reports those that the broker refuses. */
async function runDistinctTrials(api: ManagementClient, trials: Trial[]): Promise<PlanError[]> {
  const distinctTrials = new Map(trials.map((trial) => [computeDigest(trial.shape), trial]));
  const errors = await mapConcurrently(distinctTrials.values(), async ({ original, buildObjects }) => {
    const writtenObjects: BrokerObject[] = [];
    try {
      for (const object of buildObjects(createDisposableName())) {
        await putObject(api, object);
        if (object.kind !== "binding") writtenObjects.push(object);
      }
      return [];
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // Any other status says nothing about the object: an external backend may restrict names in the lock's vhost.
      if (error.status !== BAD_REQUEST) return [];
      const reason = error.message.slice(error.message.indexOf(`${BAD_REQUEST}: `)).replace(/^\d+: /, "");
      return {
        object: original,
        reason: `the broker does not accept it, so nothing was changed: ${reason}`,
        fix: "Correct it, or enable the plugin or feature that it needs.",
      };
    } finally {
      for (const object of writtenObjects) await deleteObject(api, object);
    }
  });
  return errors.flat();
}

/** Reports the queues, exchanges, policies and bindings of `plan` that the broker refuses. Needs the broker lock. */
export async function runTrials(api: ManagementClient, plan: Plan): Promise<PlanError[]> {
  const trials = listWrittenObjects(plan.diff).flatMap((object) => {
    if (object.kind === "queue" || object.kind === "exchange") return buildDeclarationTrial(object);
    return object.kind === "policy" || object.kind === "operatorPolicy" ? buildPolicyTrial(object) : [];
  });
  // `default_limits` in the broker's configuration applies to the lock's vhost too.
  if (trials.length > 0) await api.delete(encodePath`vhost-limits/${LOCK_VHOST}/max-queues`);
  const errors = await runDistinctTrials(api, trials);
  return errors.length > 0 ? errors : runDistinctTrials(api, await listBindingTrials(api, plan));
}
