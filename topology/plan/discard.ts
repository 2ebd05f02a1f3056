import type { Consent } from "../safety/types.ts";

/** The message loss that the user accepts for one run. `all` also covers `destroy`, but no change of a queue's settings. */
export type DiscardConsent = Omit<Consent, "objectIds">;

/** Parses the value of WARREN_DISCARD: `all`, or a comma-separated list of queue names. */
export const parseDiscardConsent = (value = ""): DiscardConsent => ({
  all: value === "all",
  queueNames: new Set(value.split(",").filter((name) => name !== "")),
});

export const NO_DISCARD_CONSENT = parseDiscardConsent();
