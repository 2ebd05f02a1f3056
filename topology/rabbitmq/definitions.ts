import type {
  Binding,
  BrokerObject,
  Json,
  Kind,
  OfKind,
  Policy,
  QueueType,
  Table,
  Vhost,
} from "../model/objects.ts";

type Limits = Record<string, number>;
type InVhost<Fields> = (Fields & { vhost: string })[];
type Declaration = { name: string; durable: boolean; auto_delete: boolean; arguments: Table };
type PolicyBody = { pattern: string; "apply-to": Policy["applyTo"]; priority: number; definition: Table };
type VhostMetadata = {
  description?: string;
  tags?: string[];
  default_queue_type?: string;
  protected_from_deletion?: boolean;
};

/** RabbitMQ's definitions format, as 3.13 and later export it. */
export interface Definitions {
  rabbitmq_version?: string;
  vhosts: ({ name: string; metadata?: VhostMetadata } & VhostMetadata)[];
  users: {
    name: string;
    password_hash: string;
    hashing_algorithm: string;
    tags: string[];
    limits?: Limits;
  }[];
  permissions: InVhost<{ user: string; configure: string; write: string; read: string }>;
  topic_permissions: InVhost<{ user: string; exchange: string; write: string; read: string }>;
  exchanges: InVhost<Declaration & { type: string; internal?: boolean }>;
  queues: InVhost<Declaration & { type?: string }>;
  bindings: InVhost<{
    source: string;
    destination: string;
    destination_type: "queue" | "exchange";
    routing_key: string;
    arguments: Table;
  }>;
  policies: InVhost<PolicyBody & { name: string }>;
  parameters: InVhost<{ component: string; name: string; value: Json }>;
  global_parameters: { name: string; value: Json }[];
}

const toQueueType = (type: unknown): QueueType => (type === "quorum" || type === "stream" ? type : "classic");

/** A negative limit means no limit. */
const omitNegativeLimits = (limits: Limits = {}): Limits =>
  Object.fromEntries(Object.entries(limits).filter(([, limit]) => limit >= 0));

function toPolicy(kind: Policy["kind"], vhost: string, name: string, body: PolicyBody): Policy {
  const { pattern, priority, definition } = body;
  return { kind, vhost, name, pattern, applyTo: body["apply-to"], priority, definition };
}

function parseVhosts({ vhosts, parameters }: Definitions): Vhost[] {
  const limitsByVhost = new Map(
    parameters
      .filter(({ component }) => component === "vhost-limits")
      .map(({ vhost, value }) => [vhost, value]),
  );
  return vhosts.map((vhost) => {
    const { description, tags, default_queue_type, protected_from_deletion } = {
      ...vhost,
      ...vhost.metadata,
    };
    return {
      kind: "vhost",
      name: vhost.name,
      description: description ?? "",
      tags: tags ?? [],
      defaultQueueType: toQueueType(default_queue_type),
      limits: omitNegativeLimits(limitsByVhost.get(vhost.name) as Limits | undefined),
      ...(protected_from_deletion === true && { protectedFromDeletion: true }),
    };
  });
}

export function fromBindingDefinition(entry: Definitions["bindings"][number]): Binding {
  const { vhost, source, destination, destination_type: destinationType, routing_key: key } = entry;
  return { kind: "binding", vhost, source, destinationType, destination, key, arguments: entry.arguments };
}

const PARSERS: { [K in Kind]: (definitions: Definitions) => OfKind<K>[] } = {
  vhost: parseVhosts,
  user: ({ users }) =>
    users.map(({ name, tags, limits, hashing_algorithm, password_hash }) => ({
      kind: "user",
      name,
      tags,
      limits: omitNegativeLimits(limits),
      passwordHash: `${hashing_algorithm.replace("rabbit_password_hashing_", "")}:${password_hash}`,
    })),
  permission: ({ permissions }) => permissions.map((entry) => ({ kind: "permission", ...entry })),
  topicPermission: ({ topic_permissions }) =>
    topic_permissions.map((entry) => ({ kind: "topicPermission", ...entry })),
  exchange: ({ exchanges }) =>
    exchanges.map(({ vhost, name, durable, auto_delete, arguments: table, type, internal }) => ({
      kind: "exchange",
      vhost,
      name,
      durable,
      autoDelete: auto_delete,
      arguments: table,
      type,
      internal: internal ?? false,
    })),
  queue: ({ queues }) =>
    queues.map(
      ({
        vhost,
        name,
        durable,
        auto_delete,
        arguments: { "x-queue-type": declaredType, ...table },
        type,
      }) => ({
        kind: "queue",
        vhost,
        name,
        durable,
        autoDelete: auto_delete,
        arguments: table,
        type: toQueueType(declaredType ?? type),
      }),
    ),
  binding: ({ bindings }) => bindings.map(fromBindingDefinition),
  policy: ({ policies }) => policies.map((entry) => toPolicy("policy", entry.vhost, entry.name, entry)),
  operatorPolicy: ({ parameters }) =>
    parameters
      .filter(({ component }) => component === "operator_policy")
      .map(({ vhost, name, value }) => toPolicy("operatorPolicy", vhost, name, value as PolicyBody)),
  parameter: ({ parameters }) =>
    parameters
      .filter(({ component }) => component !== "vhost-limits" && component !== "operator_policy")
      .map(({ vhost, component, name, value }) => ({ kind: "parameter", vhost, component, name, value })),
};

export const fromDefinitions = (definitions: Definitions): BrokerObject[] =>
  Object.values(PARSERS).flatMap<BrokerObject>((parse) => parse(definitions));
