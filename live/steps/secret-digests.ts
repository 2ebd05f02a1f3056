// Pulumi's preview hides secret inputs, so the program reports a keyed digest of each secret to `warren preview`.
import { createHmac } from "node:crypto";
import { appendFileSync } from "node:fs";
import { getOwnProperty } from "../../util/collections.ts";
import { quoteName } from "../../util/text.ts";
import type { TopologyStepInput } from "./topology-input.ts";

/** Its value is a `DigestRequest` as JSON. */
export const DIGEST_REQUEST_VARIABLE = "WARREN_SECRET_DIGESTS";

export interface DigestRequest {
  /** Receives one line of `SecretDigests` as JSON for each topology. */
  file: string;
  /** Never written to disk, so that `file` reveals nothing about a weak password. */
  key: string;
}

export interface SecretDigests {
  owner: string;
  /** By a label such as `password of user "billing"`. */
  digests: Record<string, string>;
}

export function computeSecretDigests(
  { owner, access, intent }: TopologyStepInput,
  key: string,
): SecretDigests {
  const { passwords = {}, passwordHashes = {}, uris = {} } = intent?.secrets ?? {};
  const userPasswords = Object.entries(intent?.generatedPasswords ?? {}).map(([user, generated]) => [
    user,
    getOwnProperty(passwords, user) ?? getOwnProperty(passwordHashes, user) ?? generated,
  ]);
  const secrets = [
    ...[...userPasswords, [access.username, access.password]].map(([user, password]) => [
      `password of user ${quoteName(user as string)}`,
      password,
    ]),
    ...Object.entries(uris).map(([name, uri]) => [`URI ${quoteName(name)}`, uri]),
    ["TLS settings of Warren's connection", JSON.stringify(access.tls ?? {})],
  ] as [label: string, value: string][];
  const computeDigest = (text: string) => createHmac("sha256", key).update(text).digest("hex");
  return {
    owner,
    digests: Object.fromEntries(secrets.map(([label, value]) => [label, computeDigest(label + value)])),
  };
}

/** Does nothing unless `warren preview` started the program. */
export function reportSecretDigests(input: TopologyStepInput): void {
  const request = process.env[DIGEST_REQUEST_VARIABLE];
  if (!request) return;
  const { file, key }: DigestRequest = JSON.parse(request);
  appendFileSync(file, `${JSON.stringify(computeSecretDigests(input, key))}\n`);
}

/** The labels of the secrets whose value changes. A new user or link is a change of the plan, and is not listed. */
export function listChangedSecrets(deployed: SecretDigests[], pending: SecretDigests[]): string[] {
  const labels = pending.flatMap(({ owner, digests }) => {
    const previous = deployed.find((entry) => entry.owner === owner)?.digests ?? {};
    return Object.keys(digests).filter((label) => label in previous && previous[label] !== digests[label]);
  });
  return [...new Set(labels)].sort();
}
