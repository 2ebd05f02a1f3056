// A user's generated password never changes, so only the broker's record can tell that it was once replaced.
import { getOwnProperty } from "../../util/collections.ts";
import { computeDigest } from "../../util/hash.ts";
import { getUserId } from "../model/identity.ts";
import { type BrokerObject, filterByKind, type User } from "../model/objects.ts";
import { verifyPassword } from "../rabbitmq/passwords.ts";
import type { PlanError } from "./changes.ts";
import type { DesiredState } from "./desired-state.ts";

/** The digest of the user's generated password, if that is its password. */
function getGeneratedPasswordDigest(
  { generatedPasswords }: DesiredState,
  user: User | undefined,
): string | undefined {
  const password = user && getOwnProperty(generatedPasswords, user.name);
  return password && verifyPassword(password, user.passwordHash ?? "") ? computeDigest(password) : undefined;
}

/** Adds the generated passwords that `written` replaces to `recordedDigests`, and reports any that they would restore. */
export function trackSupersededPasswords(
  written: BrokerObject[],
  live: Map<string, BrokerObject>,
  recordedDigests: string[],
  desiredState: DesiredState,
) {
  const superseded = new Set(recordedDigests);
  const errors: PlanError[] = [];
  for (const user of filterByKind(written, "user")) {
    const before = getGeneratedPasswordDigest(
      desiredState,
      live.get(getUserId(user.name)) as User | undefined,
    );
    const after = getGeneratedPasswordDigest(desiredState, user);
    if (before && !after) superseded.add(before);
    if (
      before ||
      !after ||
      !superseded.has(after) ||
      getOwnProperty(desiredState.secrets.passwords, user.name)
    )
      continue;
    errors.push({
      object: user,
      reason: "it would get back a password that was replaced, and may have leaked",
      fix: "Give it an entry under `rotate` or `passwords`.",
    });
  }
  return { superseded: [...superseded], errors };
}
