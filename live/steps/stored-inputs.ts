// The broker steps' input as Pulumi stores it. `destroy` reads what an earlier release wrote, and any change to the
// JSON text, key order included, makes every step run again.
import { serializeUpload } from "../../deployment/labels.ts";
import type { ConnectionConfig, Endpoint } from "../client/connection-config.ts";
import type { BrokerPlan, PlannedNode } from "../cluster/plan.ts";

const serializeEndpoint = ({ managementUrl, amqpUrl, ssh }: Endpoint) => ({ managementUrl, amqpUrl, ssh });

export const serializeConnectionConfig = (config: ConnectionConfig) => ({
  ...serializeEndpoint(config),
  username: config.username,
  password: config.password,
  tls: config.tls && { ca: config.tls.ca, cert: config.tls.cert, key: config.tls.key },
  nodes: config.nodes.map(({ container, dockerHost }) => ({ container, dockerHost })),
  standbys: config.standbys?.map(serializeEndpoint),
});

const serializeNode = (node: PlannedNode) => ({
  container: node.container,
  dockerHost: node.dockerHost,
  hostname: node.hostname,
  data: node.data,
  ports: node.ports.map(({ internal, external, ip }) => ({ internal, external, ip })),
  peers: node.peers.map(({ host, ip }) => ({ host, ip })),
  labels: node.labels,
});

export const serializeBrokerPlan = (plan: BrokerPlan) => ({
  access: serializeConnectionConfig(plan.connectionConfig),
  nodes: plan.nodes.map(serializeNode),
  version: plan.version,
  image: plan.image,
  nofile: plan.nofile,
  plugins: plan.plugins,
  rehearsal: plan.bootPreflight && {
    command: plan.bootPreflight.command,
    envs: plan.bootPreflight.envs,
    uploads: plan.bootPreflight.uploads.map(serializeUpload),
  },
  disposableNetwork: plan.disposableNetwork,
  isVersionAssumed: plan.isVersionAssumed,
  token: plan.token,
});

export type StoredBrokerPlan = ReturnType<typeof serializeBrokerPlan>;

export const parseBrokerPlan = ({ access, rehearsal, ...fields }: StoredBrokerPlan): BrokerPlan => ({
  ...fields,
  connectionConfig: access,
  bootPreflight: rehearsal,
});
