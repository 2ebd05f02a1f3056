import { createHmac } from "node:crypto";
import * as pulumi from "@pulumi/pulumi";
import { parseInput } from "../../config/issues.ts";
import { type Secrets, secretsSchema } from "../../config/secrets.ts";
import { getUserId } from "../../topology/model/identity.ts";
import { getOwnProperty } from "../../util/collections.ts";
import { generateSecret } from "../stash.ts";

type SecretInputs = { [Section in keyof Secrets]?: pulumi.Input<Record<string, pulumi.Input<string>>> };

export interface PasswordArgs extends SecretInputs {
  /** By user, any label. A new label gives that user a new generated password, in place; open connections stay. */
  rotate?: Record<string, string>;
}

export interface Passwords {
  secrets: Secrets;
  generatedPasswords: Record<string, string>;
}

/** Every resource slows every update, so one stored seed generates all the passwords that were never rotated. */
export function resolvePasswords(
  name: string,
  users: string[],
  args: PasswordArgs,
  parent: pulumi.Resource,
): pulumi.Output<Passwords> {
  // A protected one could never be rotated away.
  const options = { parent, protect: false };
  const seed = users.length > 0 ? generateSecret(`${name}-passwords`, options) : "";
  const rotated = Object.entries(args.rotate ?? {})
    .filter(([user]) => users.includes(user))
    .map(
      ([user, label]) =>
        [
          user,
          generateSecret(
            `${name}-password-${encodeURIComponent(user)}-${encodeURIComponent(label)}`,
            options,
          ),
        ] as const,
    );
  const { passwords, passwordHashes, uris } = args;
  const inputs = pulumi.output({
    seed,
    rotated: Object.fromEntries(rotated),
    stated: { passwords, passwordHashes, uris },
  });
  return pulumi.secret(inputs).apply(({ seed, rotated, stated }) => {
    const secrets = parseInput(secretsSchema, stated);
    const derivePassword = (user: string) =>
      createHmac("sha256", seed).update(user).digest("hex").slice(0, 32);
    return {
      secrets: { ...secrets, passwords: { ...rotated, ...secrets.passwords } },
      generatedPasswords: Object.fromEntries(users.map((user) => [user, derivePassword(user)])),
    };
  });
}

/** The passwords that are known to work: not those of users that came with a hash, or were adopted with their own. */
export function getKnownPasswords(
  { secrets, generatedPasswords }: Passwords,
  adopted: Set<string>,
): Record<string, string> {
  return Object.fromEntries(
    Object.entries(generatedPasswords).flatMap(([user, generated]) => {
      const keepsOwn =
        getOwnProperty(secrets.passwordHashes, user) !== undefined || adopted.has(getUserId(user));
      const password = getOwnProperty(secrets.passwords, user) ?? (keepsOwn ? undefined : generated);
      return password === undefined ? [] : [[user, password]];
    }),
  );
}
