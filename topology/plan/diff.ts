import { getOwnProperty } from "../../util/collections.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import { getObjectId } from "../model/identity.ts";
import { getKindDescriptor } from "../model/kinds.ts";
import type { BrokerObject, Declared } from "../model/objects.ts";
import type { PlanError, Update } from "./changes.ts";
import { type Claims, findOtherOwner, isClaimed, type Ownership } from "./ownership.ts";

export interface Diff {
  create: Declared[];
  update: Update[];
  adopt: Declared[];
  /** The stack's claims on the desired objects. */
  claims: Claims;
  errors: PlanError[];
}

/** Their values hold secrets, so a change is reported without them. */
const SECRET_FIELDS = new Map([
  ["passwordHash", "a new password"],
  ["value", "a new value"],
]);

const isTable = (value: unknown): value is Fields =>
  typeof value === "object" && value !== null && !Array.isArray(value);

type Fields = Record<string, unknown>;

const mergeKeys = (from: object, to: object) => [
  ...Object.keys(from),
  ...Object.keys(to).filter((key) => !Object.hasOwn(from, key)),
];

function diffField(key: string, from: object, to: object): string[] {
  const oldValue = getOwnProperty(from as Fields, key);
  const newValue = getOwnProperty(to as Fields, key);
  if (oldValue === newValue) return [];
  if (isTable(oldValue) && isTable(newValue)) return diffTables(oldValue, newValue);
  const [oldText = "none", newText = "none"] = [oldValue, newValue].map(toCanonicalJson);
  if (oldText === newText) return [];
  return [oldText.length + newText.length > 200 ? `${key} changes` : `${key}: ${oldText} -> ${newText}`];
}

/** Lines such as `x-max-length: 1000 -> 5000`; none if the two are equal. */
export const diffTables = (from: object, to: object): string[] =>
  mergeKeys(from, to).flatMap((key) => diffField(key, from, to));

/** Like `diffTables`, for two objects. Ignores the fields that are never written, and omits secret values. */
export function diffObjects(from: BrokerObject, to: BrokerObject): string[] {
  const lines: string[] = [];
  for (const key of mergeKeys(from, to)) {
    const fieldLines = key === "origin" || key === "protectedFromDeletion" ? [] : diffField(key, from, to);
    const secret = SECRET_FIELDS.get(key);
    if (fieldLines.length > 0) lines.push(...(secret ? [secret] : fieldLines));
  }
  return lines;
}

const getTakeOverName = (object: BrokerObject) => getKindDescriptor(object).getTakeOverName(object);

export function hasConsent(takeOver: readonly string[], object: BrokerObject): boolean {
  return takeOver.includes("*") || takeOver.includes(getTakeOverName(object));
}

export function describeTakeOverStep(object: BrokerObject): string {
  return `add ${quoteName(getTakeOverName(object))} to warren:takeOver (or pass --take-over) to let this stack take it over`;
}

/** Compares the `desired` objects with the `live` ones, and determines which this stack may claim. */
export function diffTopology(
  desired: Declared[],
  live: Map<string, BrokerObject>,
  ownership: Ownership,
  takeOver: readonly string[],
): Diff {
  const result: Diff = {
    create: [],
    update: [],
    adopt: [],
    claims: { created: new Set(), adopted: new Set() },
    errors: [],
  };
  for (const object of desired) {
    const id = getObjectId(object);
    const existing = live.get(id);
    if (!existing) {
      result.create.push(object);
      result.claims.created.add(id);
      continue;
    }
    const differences = diffObjects(existing, object);
    const owner = findOtherOwner(ownership, id);
    const shared = object.kind === "vhost" || object.origin.generated !== undefined;
    const isOwned = isClaimed(ownership.own, id) || object.origin.generated === "settings";
    const contested =
      owner === undefined ? !isOwned && differences.length > 0 : shared ? differences.length > 0 : !isOwned;
    if (contested && !hasConsent(takeOver, object)) {
      const ownerDescription =
        owner === undefined ? "was not created by this stack" : `belongs to stack ${quoteName(owner)}`;
      const reason = `it ${ownerDescription}${differences.length > 0 ? `, and differs (${differences.join("; ")})` : ""}`;
      const alternative =
        owner !== undefined && !shared ? "Leave it to that stack" : "Make the topology match it";
      result.errors.push({ object, reason, fix: `${alternative}, or ${describeTakeOverStep(object)}.` });
      continue;
    }
    const wasCreated = isOwned
      ? !ownership.own.adopted.has(id)
      : [...ownership.others.values()].some(({ created }) => created.has(id));
    result.claims[wasCreated ? "created" : "adopted"].add(id);
    if (!isClaimed(ownership.own, id)) result.adopt.push(object);
    if (differences.length > 0) result.update.push({ from: existing, to: object });
  }
  return result;
}
