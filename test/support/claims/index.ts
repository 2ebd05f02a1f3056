// What each rule claims about the broker, with a topology that triggers the rule and a proof of the claim.
import { expect } from "vitest";
import type { TestBroker } from "../broker.ts";
import { deployValidatedVhost, type VhostInput } from "../validated-vhost.ts";
import { DEAD_LETTER_CLAIMS } from "./dead-letters.ts";
import { POLICY_CLAIMS } from "./policies.ts";
import type { Claim } from "./proofs.ts";
import { QUEUE_CLAIMS } from "./queues.ts";
import { ROUTING_CLAIMS } from "./routing.ts";
import { VERSION_CLAIMS } from "./versions.ts";

export const CLAIMS = [
  ...QUEUE_CLAIMS,
  ...DEAD_LETTER_CLAIMS,
  ...POLICY_CLAIMS,
  ...ROUTING_CLAIMS,
  ...VERSION_CLAIMS,
];

/** The broker's own behaviour, without Warren's defaults. */
export const BROKER_DEFAULTS: VhostInput = {
  defaultQueueType: "classic",
  unroutable: "drop",
  defaults: { safeDefaults: false },
};

export async function verifyClaim(broker: TestBroker, { rule, vhost, access, tags, proof }: Claim) {
  const deployed = await deployValidatedVhost(broker, { ...BROKER_DEFAULTS, ...vhost }, (name) =>
    access ? { [name]: { tags, access: { [name]: access } } } : {},
  );
  expect(deployed.findings.map((finding) => finding.rule)).toContain(rule);
  expect(deployed.refusals.length > 0, deployed.refusals.join()).toBe(!proof);
  await proof?.(deployed, broker);
  await deployed.close();
}
