import * as pulumi from "@pulumi/pulumi";
import { type ExistingBrokerConfig, existingBrokerSchema } from "../../config/existing-broker.ts";
import { parseInput } from "../../config/issues.ts";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import type { Target } from "../../topology/model/objects.ts";
import { withRunErrors } from "../errors.ts";

/** A broker that Warren does not run. Changing an address leaves the old broker as it is. */
export type ExistingBroker = {
  [Field in keyof Omit<ExistingBrokerConfig, "version">]: pulumi.Input<
    NonNullable<ExistingBrokerConfig[Field]>
  >;
};

/** What a Topology needs of its broker. The Broker component is one. */
export interface BrokerConnection {
  access: pulumi.Output<ConnectionConfig>;
  /** Where applications connect, which with TLS is not where Warren does. */
  amqpUrl: pulumi.Input<string>;
  target?: Target;
  /** With `addVersionCheck`, for a broker whose version is known only once Docker has been read. */
  version?: pulumi.Output<string>;
  hasStatedVersion?: boolean;
  addVersionCheck?(check: (target: Target) => unknown): void;
  sandbox?: boolean;
  remote?: boolean;
  ready?: pulumi.Resource;
  instance?: pulumi.Output<string>;
}

export function toBrokerConnection(broker: BrokerConnection | ExistingBroker): BrokerConnection {
  if ("access" in broker) return broker;
  const access = pulumi.secret(broker).apply((fields): ConnectionConfig => {
    const { managementUrl, amqpUrl, username, password, ca, cert, key } = withRunErrors(() =>
      parseInput(existingBrokerSchema, fields, ["existingBroker"]),
    );
    return {
      managementUrl,
      amqpUrl,
      username,
      password,
      tls: ca || cert ? { ca, cert, key } : undefined,
      nodes: [],
    };
  });
  return { access, amqpUrl: broker.amqpUrl };
}
