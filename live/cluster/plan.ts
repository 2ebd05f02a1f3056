import type { Upload } from "../../deployment/container.ts";
import type { Labels } from "../../deployment/labels.ts";
import type { NodeLayout } from "../../deployment/nodes.ts";
import type { ConnectionConfig } from "../client/connection-config.ts";

export interface PlannedNode extends NodeLayout {
  labels: Labels;
}

/** How the first node boots. */
export interface BootPreflight {
  command: string[];
  envs: string[];
  uploads: Upload[];
}

/** The desired state of the broker. live/steps/stored-inputs.ts defines its stored form. */
export interface BrokerPlan {
  connectionConfig: ConnectionConfig;
  nodes: PlannedNode[];
  version: string;
  image: string;
  nofile: number;
  /** The plugins other than management and Prometheus. */
  plugins: string[];
  /** Present if the settings include some that only a boot can check. */
  bootPreflight?: BootPreflight;
  /** Names the network of a sandbox whose data is in volumes. `destroy` reads it back from state. */
  disposableNetwork?: string;
  /** Set if the stack names no version and Docker was unreachable, so that `version` may be wrong. */
  isVersionAssumed?: boolean;
  /** Changes whenever there is work that the rest of the plan does not show. */
  token: string;
}

/** Where a finished update records its token. */
export const TOKEN_PATH = "global-parameters/warren.broker";
