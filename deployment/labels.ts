// The labels of a node's container. They are a stored format: a different `spec` restarts the node.
import { createHmac } from "node:crypto";
import type { VersionedBrokerConfig } from "./broker.ts";
import { type ContainerSettings, encryptsPeers, type Upload } from "./container.ts";

export const LABEL_PREFIX = "warren.";

/** The labels of a container, by their stored names without LABEL_PREFIX. */
export interface Labels {
  /** Distinguishes this stack's containers from those of a stack with the same name and other state. */
  owner: string;
  /** Random, and copied from the live container. If that is missing, a new value makes Pulumi replace it. */
  instance: string;
  /** Like `instance`, for the node's network, which `docker system prune` removes while the node is stopped. */
  network: string;
  /** A hash of every setting whose change requires a new container. */
  spec: string;
  /** A hash of the settings that only the boot preflight can validate. */
  rehearsed: string;
  version: string;
  /** The inter-node transport. Nodes with different transports cannot connect to each other. */
  peers: "tls" | "tcp";
}

export interface ContainerSpec {
  settings: ContainerSettings;
  uploads: Upload[];
}

export const serializeUpload = (upload: Upload) =>
  "source" in upload
    ? { file: upload.file, source: upload.source, sourceHash: upload.sourceHash }
    : { file: upload.file, content: upload.content, permissions: upload.permissions };

/** The keys, their order and the values are all hashed. */
function serializeSpec({ settings, uploads }: ContainerSpec) {
  const { tests, interval, timeout, retries, startPeriod } = settings.healthcheck;
  return {
    settings: {
      name: settings.name,
      image: settings.image,
      hostname: settings.hostname,
      command: settings.command,
      envs: settings.envs,
      ports: settings.ports.map(({ internal, external, ip, protocol }) => ({
        internal,
        external,
        ip,
        protocol,
      })),
      hosts: settings.hosts.map(({ host, ip }) => ({ host, ip })),
      memory: settings.memory,
      memorySwap: settings.memorySwap,
      ulimits: settings.ulimits,
      logDriver: settings.logDriver,
      logOpts: settings.logOpts,
      stopTimeout: settings.stopTimeout,
      destroyGraceSeconds: settings.destroyGraceSeconds,
      healthcheck: { tests, interval, timeout, retries, startPeriod },
    } satisfies Record<keyof ContainerSettings, unknown>,
    uploads: uploads.map(serializeUpload),
  };
}

/** The settings that only a boot can validate, as the flat list that the `rehearsed` label hashes. */
export function serializePreflightSettings(
  { config, plugins, image, tls }: VersionedBrokerConfig,
  uploads: Upload[],
): unknown[] {
  return [
    ...Object.entries(config).flat(),
    ...plugins,
    ...uploads.filter((upload) => "source" in upload).map(serializeUpload),
    ...(image ? [image] : []),
    ...(tls
      ? [
          {
            cert: tls.cert,
            key: tls.key,
            ca: tls.ca,
            clientCertificates: tls.clientCertificates,
            serverName: tls.serverName,
          },
        ]
      : []),
  ];
}

export interface LabelInputs extends Pick<Labels, "instance" | "network"> {
  config: VersionedBrokerConfig;
  spec: ContainerSpec;
  /** The node's volume name or host directory. */
  data: string;
  /** The HMAC key, so that a label reveals nothing about a password in the config. */
  cookie: string;
}

export function buildLabels({ config, spec, data, cookie, instance, network }: LabelInputs): Labels {
  const computeHmac = (value: unknown) =>
    createHmac("sha256", cookie).update(JSON.stringify(value)).digest("hex").slice(0, 16);
  return {
    owner: computeHmac("owner"),
    instance,
    network,
    spec: computeHmac([serializeSpec(spec), network, data, config.version]),
    rehearsed: computeHmac([serializePreflightSettings(config, spec.uploads), config.version]),
    version: config.version,
    peers: encryptsPeers(config) ? "tls" : "tcp",
  };
}
