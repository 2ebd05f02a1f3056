import * as pulumi from "@pulumi/pulumi";
import { type BrokerConfig, type BrokerInput, brokerSchema } from "../../config/broker.ts";
import { InvalidConfig } from "../../config/findings.ts";
import { parseInput } from "../../config/issues.ts";
import { buildNodeLayouts, type NodeLayout } from "../../deployment/nodes.ts";
import { validateBroker } from "../../deployment/validate-broker.ts";
import { loadTls } from "../../live/cluster/local-files.ts";
import { withResourceErrors } from "../errors.ts";

type Inputs<Fields> = { [Key in keyof Fields]: pulumi.Input<Fields[Key]> };

export interface BrokerArgs extends Omit<BrokerInput, "hosts" | "tls"> {
  /** Remote Docker hosts: one for all nodes, or one for each. Default: your own Docker engine. */
  hosts?: Inputs<NonNullable<BrokerInput["hosts"]>[number]>[];
  /** TLS for AMQP, management and traffic between nodes. A change restarts. */
  tls?: Inputs<NonNullable<BrokerInput["tls"]>>;
  /** Whether `destroy` deletes the data too. Default: false. */
  sandbox?: boolean;
  /** The password of `admin`, changed in place. Default: generated, and kept encrypted in state. */
  adminPassword?: pulumi.Input<string>;
  /** Any label. A new label generates a new password for `admin`. */
  rotateAdmin?: string;
}

type Settings = Omit<BrokerArgs, "sandbox" | "adminPassword" | "rotateAdmin">;

function parseSettings(input: unknown): BrokerConfig {
  const config = parseInput(brokerSchema, input, ["broker"]);
  const errors = validateBroker(config).filter(({ severity }) => severity === "error");
  if (errors.length > 0) throw new InvalidConfig(errors);
  return config;
}

/** The settings that decide which resources there are. They never wait for another resource's outputs. */
export const parseStaticSettings = ({ hosts, tls, listen, ...plain }: Settings): BrokerConfig =>
  parseSettings(tls ? plain : { ...plain, listen });

export interface BrokerLayout {
  /** With PEM text in `tls`. */
  config: BrokerConfig;
  nodes: NodeLayout[];
  network: string;
}

/** Validates all the settings once their outputs resolve. `defaultHost` is the engine of nodes with no remote host. */
export function resolveLayout(
  settings: Settings,
  name: string,
  defaultHost: pulumi.Input<string | undefined>,
  broker: pulumi.Resource,
): pulumi.Output<BrokerLayout> {
  const { hosts, tls } = settings;
  return pulumi.output({ hosts, tls, defaultHost }).apply(
    withResourceErrors(broker, ({ defaultHost, ...resolved }) => {
      const config = parseSettings({ ...settings, ...resolved });
      const nodes = buildNodeLayouts(config, name).map((node) => ({
        ...node,
        dockerHost: node.dockerHost ?? defaultHost,
      }));
      return { config: { ...config, tls: config.tls && loadTls(config.tls) }, nodes, network: name };
    }),
  );
}
