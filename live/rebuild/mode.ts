import type { Mode } from "../../topology/plan/rebuild/types.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import type { Session } from "../client/session.ts";
import { type ProbeResult, probeCluster } from "./agent/probe.ts";

export type ModeSelection = {
  mode: Exclude<Mode, "unused">;
  /** Set with Disconnect mode: a clause that completes "Pause mode is unavailable because". */
  reason?: string;
};

const probeResults = new WeakMap<Session, Promise<ProbeResult>>();

/** Returns why `result` rules out Pause mode in `vhost`, or undefined if it does not. */
function findUnavailableReason(result: ProbeResult, vhost: string): string | undefined {
  if ("error" in result)
    return `Warren's plugin could not be compiled or run in the broker (${result.error})`;
  const node = result.nodes.find(({ missingFunctions }) => missingFunctions.length > 0);
  if (node) return `node ${node.name} does not export ${formatTruncatedList(node.missingFunctions)}`;
  const client = result.nodes.flatMap((each) => each.unpausableClients).find((each) => each.vhost === vhost);
  return client && `a client is connected to vhost ${quoteName(vhost)} over ${client.protocol}`;
}

/**
 * Selects how the clients of `vhost` are stopped during a rebuild. The broker is probed once per session, so
 * a session applies the mode that it planned.
 */
export async function selectRebuildMode(session: Session, vhost: string): Promise<ModeSelection> {
  const [node] = session.connectionConfig.nodes;
  if (!node) return { mode: "disconnect", reason: "Warren has no access to the broker's containers" };
  const result = await probeResults.getOrInsertComputed(session, () => probeCluster(node));
  const reason = findUnavailableReason(result, vhost);
  return reason ? { mode: "disconnect", reason } : { mode: "pause" };
}
