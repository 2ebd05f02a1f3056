// The phases of journaled operations, and what recovery does in each. Journals store these names.
import type { Mode } from "./types.ts";

export type OperationKind = "rebuild" | "move" | "replace";

/**
 * - `preparing`: routing and the old objects are intact, and temporary objects may be partly declared.
 * - `parking`: messages move to the temporary queues. Each queue may be old, missing or new.
 * - `restoring`: a rebuild deletes no more queues and copies messages back, a move has switched its routing, and
 *   an exchange replacement has recorded its bindings and may have deleted its exchanges.
 */
export type Phase = "preparing" | "parking" | "restoring";

/**
 * - `roll-back`: restore the original bindings and delete the temporary objects.
 * - `resume-draining`: copy the rest of each old queue to its stash, then roll forward.
 * - `roll-forward`: declare what is missing, copy messages back, and create the final bindings.
 */
export type RecoveryAction = "roll-back" | "resume-draining" | "roll-forward";

interface PhaseDefinition {
  nextPhase?: Phase;
  recoveryAction: RecoveryAction;
}

export const INITIAL_PHASE = "preparing" satisfies Phase;

const PHASE_TABLE: Record<OperationKind, Partial<Record<Phase, PhaseDefinition>>> = {
  rebuild: {
    preparing: { nextPhase: "parking", recoveryAction: "roll-back" },
    parking: { nextPhase: "restoring", recoveryAction: "resume-draining" },
    restoring: { recoveryAction: "roll-forward" },
  },
  move: {
    preparing: { nextPhase: "restoring", recoveryAction: "roll-back" },
    restoring: { recoveryAction: "roll-forward" },
  },
  replace: {
    preparing: { nextPhase: "restoring", recoveryAction: "roll-back" },
    restoring: { recoveryAction: "roll-forward" },
  },
};

/** A rebuild in Unused mode copies nothing, so it has no `restoring` phase. */
const UNUSED_REBUILD_PHASES: Partial<Record<Phase, PhaseDefinition>> = {
  preparing: { nextPhase: "parking", recoveryAction: "roll-back" },
  parking: { recoveryAction: "roll-forward" },
};

export interface OperationState {
  kind: OperationKind;
  mode: Mode;
  phase: Phase;
}

function getPhaseDefinition({ kind, mode, phase }: OperationState): PhaseDefinition {
  const definition = (mode === "unused" ? UNUSED_REBUILD_PHASES : PHASE_TABLE[kind])[phase];
  if (!definition) throw new Error(`A ${kind} operation in ${mode} mode has no phase "${phase}".`);
  return definition;
}

export function assertTransitionAllowed(state: OperationState, nextPhase: Phase): void {
  if (getPhaseDefinition(state).nextPhase === nextPhase) return;
  throw new Error(
    `A ${state.kind} operation in ${state.mode} mode cannot change from phase "${state.phase}" to "${nextPhase}".`,
  );
}

export const getRecoveryAction = (state: OperationState): RecoveryAction =>
  getPhaseDefinition(state).recoveryAction;
