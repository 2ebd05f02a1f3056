import * as pulumi from "@pulumi/pulumi";
import * as rabbitmq from "@pulumi/rabbitmq";
import type { ConnectionConfig } from "../../live/client/connection-config.ts";
import { getObjectId } from "../../topology/model/identity.ts";
import { type Declared, filterByKind, type Json, type Table } from "../../topology/model/objects.ts";
import { toRequestBody } from "../../topology/rabbitmq/request-bodies.ts";
import { getOwnProperty } from "../../util/collections.ts";
import { toCanonicalJson } from "../../util/hash.ts";

const isWholeNumber = (text: string) => /^[+-]?\d+$/.test(text);

/** The provider sends a policy's values as text, and turns whatever looks like an integer into one. */
const roundTripsAsText = (value: Json) =>
  Number.isSafeInteger(value) || (typeof value === "string" && !isWholeNumber(value));

/** Whether the provider can write and read back this object unchanged. Its ids split names at `@`, and a binding's at `/`. */
function isExpressible(object: Declared): boolean {
  const [, ...names] = JSON.parse(getObjectId(object)) as string[];
  if (object.kind === "binding") return !`${object.source}${object.destination}`.includes("/");
  if (object.kind === "vhost" || object.kind === "user") return true;
  if (object.kind === "parameter" || names.some((name) => name.includes("@"))) return false;
  if (object.kind === "exchange")
    return !object.internal && Object.values(object.arguments).every((value) => typeof value === "string");
  if (object.kind !== "policy" && object.kind !== "operatorPolicy") return true;
  // Generated policies depend on what else the broker has, and are rewritten too often to be worth a resource.
  return !object.origin.generated && Object.values(object.definition).every(roundTripsAsText);
}

const toTextValues = (table: Table) =>
  Object.fromEntries(Object.entries(table).map(([key, value]) => [key, String(value)]));

/** Resource names are public: they come from an object's identity, never from its index in a list. */
const buildLogicalName = (prefix: string, parts: readonly (string | number)[]) =>
  [prefix, ...parts]
    .map((part) => String(part).replace(/[%:$]/g, (sign) => `%${sign.charCodeAt(0).toString(16)}`) || '""')
    .join(":");

const GROUP_TYPES: Record<string, string> = {
  vhosts: "Vhost",
  users: "User",
  exchanges: "Exchange",
  queues: "Queue",
};

/** From 3.4 the provider reads these back, and its update would rewrite the vhost and delete both limits. */
const VHOST_SETTINGS = ["description", "tracing", "maxConnections", "maxQueues", "defaultQueueType"];

export interface ProviderResourceArgs {
  objects: Declared[];
  connectionConfig: ConnectionConfig;
  passwords: Record<string, string>;
  /** Has created every object already. */
  prepare: pulumi.Resource;
  parent: pulumi.Resource;
}

function createResource(
  object: Declared,
  name: string,
  { objects, passwords }: ProviderResourceArgs,
  options: pulumi.CustomResourceOptions,
): pulumi.Resource | undefined {
  switch (object.kind) {
    case "vhost":
      // Creating it through the provider would reset its default queue type while clients may be declaring.
      return new rabbitmq.VHost(
        name,
        { name: object.name },
        {
          ...options,
          ignoreChanges: VHOST_SETTINGS,
          import: pulumi.runtime.isDryRun() ? undefined : object.name,
        },
      );
    case "user": {
      const password = getOwnProperty(passwords, object.name);
      const tags = object.tags.length > 0 ? object.tags : undefined;
      return password === undefined
        ? undefined
        : new rabbitmq.User(name, { name: object.name, password: pulumi.secret(password), tags }, options);
    }
    case "permission": {
      const { vhost, user, configure, write, read } = object;
      return new rabbitmq.Permissions(
        name,
        { vhost, user, permissions: { configure, write, read } },
        options,
      );
    }
    case "topicPermission": {
      const { vhost, user } = object;
      const rules = filterByKind(objects, "topicPermission").filter(
        (rule) => rule.vhost === vhost && rule.user === user,
      );
      if (rules[0] !== object) return undefined;
      const permissions = rules.map(({ exchange, write, read }) => ({ exchange, write, read }));
      // An update would clear the rules first, leaving the user unrestricted for a moment.
      return new rabbitmq.TopicPermissions(
        name,
        { vhost, user, permissions },
        { ...options, replaceOnChanges: ["*"] },
      );
    }
    case "exchange": {
      const { vhost, type, durable, autoDelete } = object;
      const table = Object.keys(object.arguments).length > 0 ? toTextValues(object.arguments) : undefined;
      const settings = { type, durable, autoDelete, arguments: table };
      return new rabbitmq.Exchange(
        name,
        { vhost, name: object.name, settings },
        { ...options, replaceOnChanges: ["*"] },
      );
    }
    case "queue": {
      const { vhost, durable, autoDelete } = object;
      const settings = {
        durable,
        autoDelete,
        argumentsJson: toCanonicalJson(toRequestBody(object).arguments),
      };
      return new rabbitmq.Queue(name, { vhost, name: object.name, settings }, options);
    }
    case "binding": {
      const { vhost, source, destination, destinationType, key } = object;
      const argumentsJson =
        Object.keys(object.arguments).length > 0 ? toCanonicalJson(object.arguments) : undefined;
      return new rabbitmq.Binding(
        name,
        { vhost, source, destination, destinationType, routingKey: key || undefined, argumentsJson },
        options,
      );
    }
    case "policy":
    case "operatorPolicy": {
      const { vhost, pattern, priority, applyTo } = object;
      const Resource = object.kind === "policy" ? rabbitmq.Policy : rabbitmq.OperatorPolicy;
      return new Resource(
        name,
        {
          vhost,
          name: object.name,
          policy: { pattern, priority, applyTo, definition: toTextValues(object.definition) },
        },
        options,
      );
    }
    case "parameter":
      return undefined;
  }
}

/**
 * A resource of the RabbitMQ provider for each object, grouped as the topology file groups them. The provider's
 * deletes are unconditional, so all are retained: Warren's steps do the removing.
 */
export function createProviderResources(name: string, args: ProviderResourceArgs): pulumi.Resource[] {
  const { connectionConfig, prepare, parent } = args;
  const credentials = {
    endpoint: connectionConfig.managementUrl,
    username: connectionConfig.username,
    password: pulumi.secret(connectionConfig.password),
  };
  const provider = new rabbitmq.Provider(name, credentials, { parent, dependsOn: prepare });
  const groups = new Map<string, pulumi.Resource>();
  const getGroup = (
    path: readonly (string | number)[],
    parentGroup: pulumi.Resource,
    depth: number,
  ): pulumi.Resource => {
    const type = depth <= 2 && GROUP_TYPES[path[depth] ?? ""];
    if (!type || path.length < depth + 2) return parentGroup;
    const groupName = buildLogicalName(
      name,
      path.slice(0, depth + 2).filter((_, index) => index % 2 === 1),
    );
    const key = `${type}:${groupName}`;
    const group =
      groups.get(key) ??
      new pulumi.ComponentResource(`warren:index:${type}`, groupName, {}, { parent: parentGroup });
    groups.set(key, group);
    return getGroup(path, group, depth + 2);
  };
  return args.objects.filter(isExpressible).flatMap((object) => {
    const identity = (JSON.parse(getObjectId(object)) as string[]).slice(
      1,
      object.kind === "topicPermission" ? -1 : undefined,
    );
    const options = {
      provider,
      parent: getGroup(object.origin.path, parent, 0),
      retainOnDelete: true,
      dependsOn: prepare,
    };
    return createResource(object, buildLogicalName(name, identity), args, options) ?? [];
  });
}
