import * as pulumi from "@pulumi/pulumi";
import { type LoadedTopology, loadTopology } from "../../config/load.ts";
import type { TopologyConfig, TopologyInput } from "../../config/topology.ts";
import { buildConnectionUri, type ConnectionConfig } from "../../live/client/connection-config.ts";
import { serializeConnectionConfig } from "../../live/steps/stored-inputs.ts";
import { DEFAULT_VERSION } from "../../topology/rabbitmq/versions.ts";
import { withRunErrors } from "../errors.ts";
import { checkTopology, checkTopologyForAnyVersion } from "./check.ts";
import { type BrokerConnection, type ExistingBroker, toBrokerConnection } from "./connection.ts";
import { getKnownPasswords, type PasswordArgs, type Passwords, resolvePasswords } from "./passwords.ts";
import { declareUpdate } from "./update.ts";

export interface TopologyArgs extends TopologyInput, PasswordArgs {
  /** A `Broker`, or the address and credentials of one that Warren does not run. */
  broker: BrokerConnection | ExistingBroker;
  /** Topology files, directories and globs, or what `loadTopology` returned for them. Later files override earlier ones, and the inline fields override all. */
  files?: string[] | LoadedTopology;
  /** Lets `destroy` delete messages too. Default: the Broker's, or false. */
  sandbox?: boolean;
  /** Whether each object is also a Pulumi resource; `auto` means up to 100 objects. Changes only Pulumi's state. */
  perObjectResources?: "auto" | "always" | "never";
  /** Names of existing objects that this stack may change and own; "*" for all. */
  takeOver?: string[];
}

/** Loads the topology, and validates it as far as the broker's version is known. */
function loadCheckedTopology(
  { files = [], vhosts, users, retired, alerts }: TopologyArgs,
  broker: BrokerConnection,
) {
  const topology = Array.isArray(files) ? loadTopology(files, { vhosts, users, retired, alerts }) : files;
  if (broker.target && broker.hasStatedVersion === false) {
    checkTopologyForAnyVersion(topology, broker.target);
    broker.addVersionCheck?.((target) => checkTopology(topology, target));
  } else if (broker.target || topology.recovered) {
    checkTopology(topology, broker.target ?? { version: DEFAULT_VERSION });
  }
  return topology;
}

/** Vhosts, users, exchanges, queues, bindings and policies on one broker. No change to it loses a confirmed message. */
export class Topology extends pulumi.ComponentResource {
  /** The topology as read, with its units as numbers. */
  readonly config: TopologyConfig;
  /** Creates and changes objects before the provider's resources record them. */
  readonly prepare: pulumi.CustomResource;
  /** Completes once the broker equals the topology. Depend on it to start clients. */
  readonly ready: pulumi.CustomResource;
  /** The provider's resource for each object; none in a large topology. */
  readonly resources: pulumi.Output<pulumi.Resource[]>;
  /** Secret. By user, except users whose password Warren does not know. */
  readonly passwords: pulumi.Output<Record<string, string>>;
  /** Secret. By user, then by vhost. */
  readonly connectionUris: pulumi.Output<Record<string, Record<string, string>>>;
  /** Secret. Export it as the stack output `warren`, and the `warren` command can work on the stack. */
  readonly commandLine: pulumi.Output<object>;

  constructor(name: string, args: TopologyArgs, options?: pulumi.ComponentResourceOptions) {
    const broker = toBrokerConnection(args.broker);
    const topology = withRunErrors(() => loadCheckedTopology(args, broker));
    super("warren:index:Topology", name, {}, options);

    const { config } = topology;
    const secrets = resolvePasswords(name, Object.keys(config.users), args, this);
    const update = declareUpdate(name, { ...args, broker, topology, secrets }, this);
    this.config = config;
    this.prepare = update.prepare;
    this.resources = update.resources;
    this.ready = update.finish;

    this.passwords = pulumi
      .all([secrets, update.adoptedIds, broker.access])
      .apply(([secrets, adoptedIds, { username, password }]) => ({
        ...getKnownPasswords(secrets, new Set(adoptedIds)),
        [username]: password,
      }));
    this.connectionUris = pulumi
      .all([this.passwords, broker.access, broker.amqpUrl])
      .apply(([passwords, access, amqpUrl]) =>
        buildConnectionUris(config, passwords, { ...access, amqpUrl }),
      );
    this.commandLine = pulumi
      .all([broker.access, secrets])
      .apply((inputs) => serializeCommandLine(...inputs));
    this.registerOutputs({});
  }
}

/** The stack output `warren`, which the `warren` command of any later release reads. */
const serializeCommandLine = (
  connectionConfig: ConnectionConfig,
  { secrets, generatedPasswords }: Passwords,
) => ({
  access: serializeConnectionConfig(connectionConfig),
  passwords: secrets.passwords,
  passwordHashes: secrets.passwordHashes,
  uris: secrets.uris,
  generatedPasswords,
});

function buildConnectionUris(
  { users, vhosts }: TopologyConfig,
  passwords: Record<string, string>,
  { amqpUrl, username }: ConnectionConfig,
) {
  return Object.fromEntries(
    Object.entries(passwords).map(([user, password]) => {
      const accessibleVhosts = Object.keys(user === username ? vhosts : (users[user]?.access ?? {}));
      return [
        user,
        Object.fromEntries(
          accessibleVhosts.map((vhost) => [vhost, buildConnectionUri(amqpUrl, user, password, vhost)]),
        ),
      ];
    }),
  );
}
