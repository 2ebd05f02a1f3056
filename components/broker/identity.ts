import * as pulumi from "@pulumi/pulumi";
import { generateRandomSecret, storeInitialValue } from "../stash.ts";

/** What a broker keeps in state from its first update. */
export interface BrokerIdentity {
  /** The Erlang cookie. */
  cookie: string;
  /** The version to assume if the stack names none and no container or data records one. */
  initialVersion: string;
}

/** Release 0.1.0 stored the cookie alone, and its default version was 4.2.5. */
export const parseBrokerIdentity = (stored: string | BrokerIdentity): BrokerIdentity =>
  typeof stored === "string" ? { cookie: stored, initialVersion: "4.2.5" } : stored;

export function storeBrokerIdentity(name: string, initialVersion: string, parent: pulumi.Resource) {
  const identity = pulumi.secret({ cookie: generateRandomSecret(), initialVersion });
  return storeInitialValue<string | BrokerIdentity>(`${name}-cookie`, identity, { parent }).apply(
    parseBrokerIdentity,
  );
}
