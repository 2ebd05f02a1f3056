import { createHash } from "node:crypto";
import type { local } from "@pulumi/command";
import type * as docker from "@pulumi/docker";
import * as pulumi from "@pulumi/pulumi";
import type { BrokerConfig } from "../config/broker.ts";
import { getBrokerTarget, getDockerName } from "../deployment/broker.ts";
import {
  getClientUrls,
  getInternalAddresses,
  getPeerMetrics,
  type PeerMetrics,
} from "../deployment/nodes.ts";
import type { ConnectionConfig } from "../live/client/connection-config.ts";
import { buildConnectionConfig } from "../live/cluster/planning.ts";
import type { Target } from "../topology/model/objects.ts";
import { type BrokerArgs, type BrokerLayout, parseStaticSettings, resolveLayout } from "./broker/args.ts";
import { declareCluster } from "./broker/cluster.ts";
import { storeBrokerIdentity } from "./broker/identity.ts";
import { inspectBroker, type PlanOptions, planObservedBroker } from "./broker/planning.ts";
import { assertNoContextForRemoteHosts, selectDockerEngine } from "./docker-engine.ts";
import { withResourceErrors, withRunErrors } from "./errors.ts";
import { generateSecret } from "./stash.ts";

export type { BrokerArgs };

/** Each rotation label has its own resource, and so its own password. */
function generateAdminPassword(name: string, label: string | undefined, parent: pulumi.Resource) {
  const suffix =
    label === undefined ? "" : `-${createHash("sha256").update(label).digest("hex").slice(0, 8)}`;
  return generateSecret(`${name}-admin${suffix}`, { parent, protect: false });
}

/** A RabbitMQ broker or cluster in Docker containers, with an administrator and nothing else in it. */
export class Broker extends pulumi.ComponentResource {
  /** The RabbitMQ version that the broker runs after this update. */
  readonly version: pulumi.Output<string>;
  /** Whether the arguments name the version. If not, the broker keeps the one that it runs. */
  readonly hasStatedVersion: boolean;
  readonly sandbox: boolean;
  /** Whether the broker is reached through SSH. */
  readonly remote: boolean;
  /** How Warren reaches the broker. Secret, and known before the broker runs. */
  readonly access: pulumi.Output<ConnectionConfig>;
  /** Depend on this to wait until every node serves and the administrator can log in. */
  readonly ready: local.Command;
  /** Changes whenever a container is replaced. */
  readonly instance: pulumi.Output<string>;
  /** For people and applications: the first node's TLS port if there is one. Otherwise as seen on the Docker host. */
  readonly managementUrl: pulumi.Output<string>;
  readonly amqpUrl: pulumi.Output<string>;
  readonly adminPassword: pulumi.Output<string>;
  /** The name of the Docker network on the first node's host, for containers that run beside the broker. */
  readonly network: pulumi.Output<string>;
  /** The provider for the first node's host, if that is remote or selected by a Docker context. */
  readonly dockerProvider?: docker.Provider;
  /** Each node's HOST:PORT on its network. With one node per host, only the first node is on `network`. */
  readonly internal: { amqp: string; prometheus: string }[];
  /** With one node per host and `ports.peerMetrics`: how a container on any of them scrapes every node. */
  readonly peerMetrics?: pulumi.Output<PeerMetrics>;
  readonly containers: docker.Container[];
  readonly volumes: docker.Volume[];
  readonly networks: docker.Network[];

  private readonly config: BrokerConfig;
  private readonly versionChecks: ((target: Target) => unknown)[] = [];
  private resolvedVersion?: string;

  constructor(name: string, args: BrokerArgs = {}, options?: pulumi.ComponentResourceOptions) {
    const { sandbox = false, adminPassword, rotateAdmin, ...settings } = args;
    const config = parseStaticSettings(settings);
    if (settings.hosts?.length) withRunErrors(assertNoContextForRemoteHosts);
    super("warren:index:Broker", name, {}, options);
    this.config = config;
    this.sandbox = sandbox;
    this.hasStatedVersion = config.version !== undefined;

    const dockerName = getDockerName(config, pulumi.getProject(), pulumi.getStack(), name);
    const urls = (settings.hosts ?? []).map(({ url }) => url);
    const engine = urls.length > 0 ? undefined : selectDockerEngine(name, this);
    const layout = resolveLayout(settings, dockerName, engine?.host, this);
    this.adminPassword = pulumi.secret(adminPassword ?? generateAdminPassword(name, rotateAdmin, this));
    this.access = pulumi
      .all([layout.nodes, this.adminPassword])
      .apply((args) => buildConnectionConfig(...args));
    const disposable = sandbox && !config.dataFolder;
    const { version, planned } = this.planUpdate(name, layout, { disposable, isProtected: options?.protect });
    this.version = version;

    const cluster = declareCluster(
      name,
      { planned, config, disposable, dockerName, urls, localProvider: engine?.provider },
      this,
    );
    this.containers = cluster.containers;
    this.volumes = cluster.volumes;
    this.networks = cluster.networks;
    this.network = (cluster.networks[0] as docker.Network).name;
    this.dockerProvider = cluster.providers[0];
    this.instance = cluster.instance;
    this.ready = cluster.ready;

    const { managementUrl, amqpUrl } = pulumi.unsecret(layout.apply(({ config }) => getClientUrls(config)));
    this.managementUrl = managementUrl;
    this.amqpUrl = amqpUrl;
    this.remote = urls.length > 0;
    this.internal = getInternalAddresses(config);
    if (urls.length > 1 && config.ports.peerMetrics)
      this.peerMetrics = pulumi.unsecret(layout.apply(({ config }) => getPeerMetrics(config)));
    this.registerOutputs({ managementUrl, amqpUrl });
  }

  /**
   * The version and limits that a topology is checked against. If the arguments name no version, `target.version`
   * is the default for new stacks until the output `version` resolves.
   */
  get target(): Target {
    return getBrokerTarget(this.config, this.resolvedVersion);
  }

  /** Runs `check` once the version is known. If it throws, the update ends before any container changes. */
  addVersionCheck(check: (target: Target) => unknown): void {
    if (this.hasStatedVersion || this.resolvedVersion) check(this.target);
    else this.versionChecks.push(check);
  }

  private planUpdate(name: string, layout: pulumi.Output<BrokerLayout>, options: PlanOptions) {
    const identity = storeBrokerIdentity(name, this.target.version, this);
    const observed = pulumi.all([layout, identity]).apply(
      withResourceErrors(this, async (inputs) => {
        const result = await inspectBroker(...inputs, this);
        this.resolvedVersion = result.version;
        for (const check of this.versionChecks) check(this.target);
        return result;
      }),
    );
    const planned = pulumi
      .all([observed, this.access])
      .apply(
        withResourceErrors(this, ([broker, connectionConfig]) =>
          planObservedBroker(broker, { connectionConfig, ...options }, this),
        ),
      );
    return { planned, version: pulumi.unsecret(pulumi.output(this.config.version ?? observed.version)) };
  }
}
