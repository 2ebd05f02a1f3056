import { describe, expect, test } from "vitest";
import { assertTransitionAllowed, getRecoveryAction } from "../../../../../topology/plan/rebuild/phases.ts";

const PHASES = ["preparing", "parking", "restoring"];
const TWO_PHASE_TRANSITIONS = ["preparing to restoring"];
const TWO_PHASE_ACTIONS = { preparing: "roll-back", restoring: "roll-forward" };

describe.each([
  ...["pause", "disconnect"].flatMap((mode) => [
    [
      "rebuild",
      mode,
      ["preparing to parking", "parking to restoring"],
      { preparing: "roll-back", parking: "resume-draining", restoring: "roll-forward" },
    ],
    ["move", mode, TWO_PHASE_TRANSITIONS, TWO_PHASE_ACTIONS],
    ["replace", mode, TWO_PHASE_TRANSITIONS, TWO_PHASE_ACTIONS],
  ]),
  ["rebuild", "unused", ["preparing to parking"], { preparing: "roll-back", parking: "roll-forward" }],
])("a %s in %s mode", (kind, mode, allowedTransitions, recoveryActions) => {
  test.each(PHASES.flatMap((phase) => PHASES.map((nextPhase) => [phase, nextPhase])))(
    "transition from %s to %s",
    (phase, nextPhase) => {
      const checkTransition = () => assertTransitionAllowed({ kind, mode, phase }, nextPhase);
      if (allowedTransitions.includes(`${phase} to ${nextPhase}`)) expect(checkTransition).not.toThrow();
      else expect(checkTransition).toThrow(`phase "${phase}"`);
    },
  );

  test.each(PHASES)("recovery from %s", (phase) => {
    if (phase in recoveryActions)
      expect(getRecoveryAction({ kind, mode, phase })).toBe(recoveryActions[phase]);
    else expect(() => getRecoveryAction({ kind, mode, phase })).toThrow(`has no phase "${phase}"`);
  });
});
