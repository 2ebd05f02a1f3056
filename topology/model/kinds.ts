// Everything that differs between the kinds of broker object. A new member of `BrokerObject` needs an entry in
// `KIND_DESCRIPTORS` and a parser in topology/rabbitmq/definitions.ts; the compiler reports both.
import { computeDigest, toCanonicalJson } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import type { BrokerObject, Kind, OfKind } from "./objects.ts";

/** The order in which objects are written. Policies precede queues, so that a new queue starts with its settings. */
export const WRITE_STAGES = [
  "vhosts",
  "policies",
  "declarations",
  "bindings",
  "operatorPolicies",
  "users",
  "topicPermissions",
  "permissions",
  "links",
] as const;
export type WriteStage = (typeof WRITE_STAGES)[number];

/** The order in which objects are deleted. Each object is deleted before the objects that it depends on. */
export const DELETE_STAGES = ["storage", "references", "configuration", "users"] as const;
export type DeleteStage = (typeof DELETE_STAGES)[number];

export type DefinitionsSection =
  | "vhosts"
  | "users"
  | "permissions"
  | "topic_permissions"
  | "parameters"
  | "policies"
  | "exchanges"
  | "queues"
  | "bindings";

type RequestBody = Record<string, unknown>;

export interface KindDescriptor<Object = BrokerObject> {
  /** What follows the kind in the object's id. Ownership records store ids, so this must never change. */
  getIdParts(object: Object): string[];
  /** The object's name in messages, without its vhost. */
  formatLabel(object: Object): string;
  /** The name that `takeOver` must list. */
  getTakeOverName(object: Object): string;
  /** The path under /api/ to which the object is written, before percent-encoding. */
  getPathSegments(object: Object): string[];
  toRequestBody(object: Object): RequestBody;
  /** The object's entries in a definitions file. `body` is the result of `toRequestBody`. */
  toDefinitionEntries(object: Object, body: RequestBody): [DefinitionsSection, object][];
  /** The names that the login user's permissions must match to change the object. Undefined if it needs no permission in the vhost. */
  getResourceNames(object: Object): string[] | undefined;
  /** False if a change needs a rebuild or a replacement. */
  updatesInPlace: boolean;
  /** Whether an adopted object stays on the broker when the topology drops it. */
  retainedIfAdopted: boolean;
  writeStage: WriteStage;
  deleteStage: DeleteStage;
}

const getName = ({ name }: { name: string }) => name;
const getUser = ({ user }: { user: string }) => user;
const getVhostAndName = ({ vhost, name }: { vhost: string; name: string }) => [vhost, name];
const isEmpty = (table: object) => Object.keys(table).length === 0;

const toPolicyBody = ({ pattern, applyTo, priority, definition }: OfKind<"policy">) => ({
  pattern,
  "apply-to": applyTo,
  priority,
  definition,
});

const KIND_DESCRIPTORS = {
  vhost: {
    getIdParts: ({ name }) => [name],
    formatLabel: ({ name }) => `vhost ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ name }) => ["vhosts", name],
    toRequestBody: ({ description, tags, defaultQueueType }) => ({
      description,
      tags: tags?.join(","),
      default_queue_type: defaultQueueType,
    }),
    toDefinitionEntries: ({ name, tags, limits = {} }, body) => {
      const entries: [DefinitionsSection, object][] = [["vhosts", { name, metadata: { ...body, tags } }]];
      if (!isEmpty(limits))
        entries.push([
          "parameters",
          { name: "limits", vhost: name, component: "vhost-limits", value: limits },
        ]);
      return entries;
    },
    getResourceNames: () => undefined,
    updatesInPlace: true,
    retainedIfAdopted: true,
    writeStage: "vhosts",
    deleteStage: "storage",
  },
  user: {
    getIdParts: ({ name }) => [name],
    formatLabel: ({ name }) => `user ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ name }) => ["users", name],
    toRequestBody: ({ tags, passwordHash = "sha256:" }) => {
      const [algorithm, hash] = passwordHash.split(":");
      return { tags, password_hash: hash, hashing_algorithm: `rabbit_password_hashing_${algorithm}` };
    },
    toDefinitionEntries: ({ name, limits }, body) => [["users", { name, limits, ...body }]],
    getResourceNames: () => undefined,
    updatesInPlace: true,
    retainedIfAdopted: true,
    writeStage: "users",
    deleteStage: "users",
  },
  permission: {
    getIdParts: ({ vhost, user }) => [vhost, user],
    formatLabel: ({ user }) => `permissions of ${quoteName(user)}`,
    getTakeOverName: getUser,
    getPathSegments: ({ vhost, user }) => ["permissions", vhost, user],
    toRequestBody: ({ configure, write, read }) => ({ configure, write, read }),
    toDefinitionEntries: ({ user, vhost }, body) => [["permissions", { user, vhost, ...body }]],
    getResourceNames: () => undefined,
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "permissions",
    deleteStage: "references",
  },
  topicPermission: {
    getIdParts: ({ vhost, user, exchange }) => [vhost, user, exchange],
    formatLabel: ({ user, exchange }) => `topic permissions of ${quoteName(user)} on ${quoteName(exchange)}`,
    getTakeOverName: getUser,
    getPathSegments: ({ vhost, user }) => ["topic-permissions", vhost, user],
    toRequestBody: ({ exchange, write, read }) => ({ exchange, write, read }),
    toDefinitionEntries: ({ user, vhost }, body) => [["topic_permissions", { user, vhost, ...body }]],
    getResourceNames: () => undefined,
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "topicPermissions",
    deleteStage: "configuration",
  },
  exchange: {
    getIdParts: getVhostAndName,
    formatLabel: ({ name }) => `exchange ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ vhost, name }) => ["exchanges", vhost, name],
    toRequestBody: ({ type, durable, autoDelete, internal, arguments: table }) => ({
      type,
      durable,
      auto_delete: autoDelete,
      internal,
      arguments: table,
    }),
    toDefinitionEntries: ({ name, vhost }, body) => [["exchanges", { name, vhost, ...body }]],
    getResourceNames: ({ name }) => [name],
    updatesInPlace: false,
    retainedIfAdopted: true,
    writeStage: "declarations",
    deleteStage: "configuration",
  },
  queue: {
    getIdParts: getVhostAndName,
    formatLabel: ({ name }) => `queue ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ vhost, name }) => ["queues", vhost, name],
    toRequestBody: ({ type, durable, autoDelete, arguments: table }) => ({
      durable,
      auto_delete: autoDelete,
      arguments: { ...table, "x-queue-type": type },
    }),
    toDefinitionEntries: ({ name, vhost }, body) => [["queues", { name, vhost, ...body }]],
    getResourceNames: ({ name }) => [name],
    updatesInPlace: false,
    retainedIfAdopted: true,
    writeStage: "declarations",
    deleteStage: "storage",
  },
  binding: {
    getIdParts: ({ vhost, source, destinationType, destination, key, arguments: table }) => [
      vhost,
      source,
      destinationType,
      destination,
      key,
      ...(isEmpty(table) ? [] : [computeDigest(table)]),
    ],
    formatLabel: ({ source, destination, key, arguments: table }) =>
      `binding ${quoteName(source)} -> ${quoteName(destination)} by ${quoteName(key)}${isEmpty(table) ? "" : ` ${toCanonicalJson(table)}`}`,
    getTakeOverName: ({ destination }) => destination,
    getPathSegments: ({ vhost, source, destinationType, destination }) => [
      "bindings",
      vhost,
      "e",
      source,
      destinationType.charAt(0),
      destination,
    ],
    toRequestBody: ({ key, arguments: table }) => ({ routing_key: key, arguments: table }),
    toDefinitionEntries: ({ source, vhost, destination, destinationType }, body) => [
      ["bindings", { source, vhost, destination, destination_type: destinationType, ...body }],
    ],
    getResourceNames: ({ source, destination }) => [source, destination],
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "bindings",
    deleteStage: "references",
  },
  policy: {
    getIdParts: getVhostAndName,
    formatLabel: ({ name }) => `policy ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ vhost, name }) => ["policies", vhost, name],
    toRequestBody: toPolicyBody,
    toDefinitionEntries: ({ name, vhost }, body) => [["policies", { name, vhost, ...body }]],
    getResourceNames: () => [],
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "policies",
    deleteStage: "configuration",
  },
  operatorPolicy: {
    getIdParts: getVhostAndName,
    formatLabel: ({ name }) => `operator policy ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ vhost, name }) => ["operator-policies", vhost, name],
    toRequestBody: toPolicyBody,
    toDefinitionEntries: ({ name, vhost }, value) => [
      ["parameters", { name, vhost, component: "operator_policy", value }],
    ],
    getResourceNames: () => [],
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "operatorPolicies",
    deleteStage: "configuration",
  },
  parameter: {
    getIdParts: ({ vhost, component, name }) => [vhost, component, name],
    formatLabel: ({ component, name }) => `${component} ${quoteName(name)}`,
    getTakeOverName: getName,
    getPathSegments: ({ vhost, component, name }) => ["parameters", component, vhost, name],
    toRequestBody: ({ value }) => ({ value }),
    toDefinitionEntries: ({ name, vhost, component }, body) => [
      ["parameters", { name, vhost, component, ...body }],
    ],
    getResourceNames: () => undefined,
    updatesInPlace: true,
    retainedIfAdopted: false,
    writeStage: "links",
    deleteStage: "references",
  },
} satisfies { [K in Kind]: KindDescriptor<OfKind<K>> };

export const KINDS = Object.keys(KIND_DESCRIPTORS) as Kind[];

export const getKindDescriptor = ({ kind }: BrokerObject): KindDescriptor =>
  KIND_DESCRIPTORS[kind] as KindDescriptor;
