import { UserError } from "../../../util/errors.ts";
import type { BrokerContainer } from "../../client/connection-config.ts";
import { runDocker } from "../../client/docker.ts";
import { buildLaunchCommand, REPLY_PREFIX } from "./launch.ts";

export interface NodeReport {
  name: string;
  /** Functions that the plugin calls and the node does not export, as "module:function/arity". */
  missingFunctions: string[];
  unpausableClients: { vhost: string; protocol: string }[];
}

export type ProbeResult = { nodes: NodeReport[] } | { error: string };

/** Compiles the plugin in `node` and reports on every running node. Affects no client and no rebuild in progress. */
export async function probeCluster(node: BrokerContainer, sources?: string[]): Promise<ProbeResult> {
  const { args, input } = buildLaunchCommand(node, "probe", sources);
  try {
    const output = await runDocker(node, args, input);
    const reply = output.split("\n").find((line) => line.startsWith(REPLY_PREFIX));
    return reply ? JSON.parse(reply.slice(REPLY_PREFIX.length)) : { error: `Unexpected output: ${output}` };
  } catch (error) {
    if (error instanceof UserError) return { error: error.message };
    throw error;
  }
}
