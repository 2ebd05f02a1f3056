// The input of the topology steps. Pulumi stores it, and `destroy` reads what any earlier release stored.
import type { DesiredState } from "../../topology/plan/desired-state.ts";
import type { ConnectionConfig } from "../client/connection-config.ts";
import { serializeConnectionConfig } from "./stored-inputs.ts";

export interface TopologyStepParameters {
  connectionConfig: ConnectionConfig;
  owner: string;
  sandbox: boolean;
  /** Absent if the step only guards a later `destroy`. */
  desiredState?: Omit<DesiredState, "owner">;
}

/** The stored format. Its field names must not change. */
export interface TopologyStepInput {
  access: ReturnType<typeof serializeConnectionConfig>;
  owner: string;
  sandbox: boolean;
  intent?: {
    /** Has the documented fields of a topology file. */
    config: DesiredState["config"];
    takeOver: string[];
    secrets: Record<"passwords" | "passwordHashes" | "uris", Record<string, string>>;
    generatedPasswords: Record<string, string>;
  };
}

export function toTopologyStepInput({
  connectionConfig,
  owner,
  sandbox,
  desiredState,
}: TopologyStepParameters): TopologyStepInput {
  return {
    access: serializeConnectionConfig(connectionConfig),
    owner,
    sandbox,
    intent: desiredState && {
      config: desiredState.config,
      takeOver: desiredState.takeOver,
      secrets: {
        passwords: desiredState.secrets.passwords,
        passwordHashes: desiredState.secrets.passwordHashes,
        uris: desiredState.secrets.uris,
      },
      generatedPasswords: desiredState.generatedPasswords,
    },
  };
}

export const fromTopologyStepInput = ({
  access,
  owner,
  sandbox,
  intent,
}: TopologyStepInput): TopologyStepParameters => ({
  connectionConfig: access,
  owner,
  sandbox,
  desiredState: intent,
});
