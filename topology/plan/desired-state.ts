import type { Secrets } from "../../config/secrets.ts";
import type { TopologyConfig } from "../../config/topology.ts";
import { getOwnProperty } from "../../util/collections.ts";
import { withUris } from "../expand/uris.ts";
import { getObjectId } from "../model/identity.ts";
import type { BrokerObject, Declared, User, Vhost } from "../model/objects.ts";
import { hashPassword, verifyPassword } from "../rabbitmq/passwords.ts";
import { findOtherOwner, type Ownership } from "./ownership.ts";

/** The state that one run must establish. Plain data, because it is serialised in step inputs. */
export interface DesiredState {
  config: TopologyConfig;
  owner: string;
  secrets: Secrets;
  /** For users that the stack creates. Unlike those in `secrets`, they never replace an adopted user's own. */
  generatedPasswords: Record<string, string>;
  takeOver: string[];
}

const NO_PASSWORD = "sha256:";

function resolvePasswordHash(
  user: User,
  existing: User | undefined,
  isExclusivelyOwned: boolean,
  { secrets, generatedPasswords }: DesiredState,
): string {
  const statedHash = getOwnProperty(secrets.passwordHashes, user.name);
  const password =
    getOwnProperty(secrets.passwords, user.name) ??
    (isExclusivelyOwned && !statedHash ? getOwnProperty(generatedPasswords, user.name) : undefined);
  const current = existing?.passwordHash;
  if (password === undefined) return statedHash ?? current ?? NO_PASSWORD;
  return current && verifyPassword(password, current) ? current : hashPassword(password);
}

const NEW_VHOST_DEFAULTS: Omit<Vhost, "kind" | "name"> = {
  description: "",
  tags: [],
  defaultQueueType: "quorum",
  limits: {},
};

/** Resolves what a topology does not specify: secrets, and the settings that an adopted user or vhost keeps. */
export function resolveDesiredObject(
  object: Declared,
  live: Map<string, BrokerObject>,
  ownership: Ownership,
  desiredState: DesiredState,
): Declared {
  if (object.kind === "parameter")
    return { ...object, value: withUris(object.value, desiredState.secrets.uris) };
  if (object.kind !== "user" && object.kind !== "vhost") return object;
  const id = getObjectId(object);
  const existing = live.get(id);
  const isExclusivelyOwned =
    !existing || (ownership.own.created.has(id) && findOtherOwner(ownership, id) === undefined);
  // Tags are a set: a different order is not a difference.
  const sameTags =
    existing && "tags" in existing && `${existing.tags?.toSorted()}` === `${object.tags?.toSorted()}`;
  const tags = sameTags ? existing.tags : object.tags;
  if (object.kind === "user")
    return {
      ...object,
      tags: tags ?? [],
      passwordHash: resolvePasswordHash(object, existing as User, isExclusivelyOwned, desiredState),
    };
  const fallback = isExclusivelyOwned ? NEW_VHOST_DEFAULTS : (existing as Vhost);
  return {
    ...object,
    description: object.description ?? fallback.description,
    tags: tags ?? fallback.tags,
    defaultQueueType: object.defaultQueueType ?? fallback.defaultQueueType,
    limits: object.limits ?? fallback.limits,
  };
}
