import type { DesiredState } from "../../topology/plan/desired-state.ts";
import { parseDiscardConsent } from "../../topology/plan/discard.ts";
import { assertNoPlanErrors } from "../../topology/plan/refusals.ts";
import { listDataLossErrors } from "../../topology/plan/safety.ts";
import { Refusal } from "../../util/errors.ts";
import type { ExecutionContext } from "../../util/execution-context.ts";
import { limitHeapGrowth } from "../../util/memory.ts";
import { ApiError, UnreachableError } from "../client/management.ts";
import { withSession } from "../client/session.ts";
import { previewTopology, type ReconcileOptions, reconcileTopology } from "../reconcile/index.ts";
import { isSandboxInStackFile } from "./sandbox.ts";
import { fromTopologyStepInput, type TopologyStepInput } from "./topology-input.ts";

/** Returns the ids of the adopted objects, which the program cannot know if the broker was down when it ran. */
async function runUpdateStep(
  input: TopologyStepInput,
  context: ExecutionContext,
  options: ReconcileOptions,
): Promise<string[]> {
  const { connectionConfig, owner, desiredState } = fromTopologyStepInput(input);
  if (!desiredState) return [];
  limitHeapGrowth();
  const discardConsent = parseDiscardConsent(process.env.WARREN_DISCARD);
  const { diff } = await withSession(connectionConfig, (session) =>
    reconcileTopology(session, { ...desiredState, owner }, context, { ...options, discardConsent }),
  );
  return [...diff.claims.adopted];
}

export const runPrepareStep = (input: TopologyStepInput, context: ExecutionContext) =>
  runUpdateStep(input, context, { keepDropped: true });

export const runFinishStep = (input: TopologyStepInput, context: ExecutionContext) =>
  runUpdateStep(input, context, { token: process.env.WARREN_TOKEN });

const createEmptyState = (owner: string): DesiredState => ({
  config: { vhosts: {}, users: {}, retired: {}, alerts: {} },
  owner,
  secrets: { passwords: {}, passwordHashes: {}, uris: {} },
  generatedPasswords: {},
  takeOver: [],
});

/** On an existing broker, removes what the stack created. On Warren's own broker, whose container is deleted next, only checks that no queue is in use. */
export async function runDestroyStep(input: TopologyStepInput, context: ExecutionContext): Promise<void> {
  const { connectionConfig, owner, sandbox } = fromTopologyStepInput(input);
  const discardConsent = parseDiscardConsent(process.env.WARREN_DISCARD);
  const discard = discardConsent.all || (sandbox && isSandboxInStackFile(owner));
  const options = { discardConsent, destroy: { discard } };
  const isOwnBroker = connectionConfig.nodes.length > 0;
  if (isOwnBroker && options.destroy.discard) return;
  try {
    await withSession(connectionConfig, async (session) => {
      if (isOwnBroker)
        assertNoPlanErrors(
          listDataLossErrors(await previewTopology(session, createEmptyState(owner), options)),
        );
      else await reconcileTopology(session, createEmptyState(owner), context, options);
    });
  } catch (error) {
    if (!isOwnBroker || !(error instanceof UnreachableError || error instanceof ApiError)) throw error;
    throw new Refusal(
      `Refused: cannot tell whether the queues are empty. ${error.message}\n  Way forward: Run \`pulumi up\` to bring the broker back, or set WARREN_DISCARD=all.`,
    );
  }
}
