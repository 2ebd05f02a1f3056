import type { AccessConfig, UserConfig } from "../../config/user.ts";
import { omitUndefined } from "../../util/collections.ts";
import { getDestinationId, getExchangeId, getQueueId } from "../model/identity.ts";
import { type Binding, type Declared, filterByKind, type Queue } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { buildExactPattern, buildMinifiedPattern } from "../rabbitmq/patterns.ts";
import { listPresetPatterns, type Operation } from "./access-presets.ts";

/** The default exchange's name in permission patterns. */
const DEFAULT_EXCHANGE = "amq.default";

interface Declarations {
  objects: Map<string, Declared>;
  bindingsTo: Map<string, Binding[]>;
}

/** Matches exactly `names`, and whatever `rawPattern` matches. It is minified only if `version` would refuse it. */
function buildPermissionPattern(names: string[], rawPattern: string | undefined, version: string): string {
  if (names.length === 0) return rawPattern ?? buildExactPattern([]);
  // The broker reads an empty pattern as "nothing", but as an alternative it would match everything.
  const alternative = rawPattern ? `|${rawPattern}` : "";
  const pattern = buildExactPattern([...new Set(names)].sort()) + alternative;
  const fitsLimit = Buffer.byteLength(pattern) <= getCapabilities(version).maxPatternBytes;
  return fitsLimit ? pattern : buildMinifiedPattern(names) + alternative;
}

function derivePatterns(
  vhost: string,
  access: AccessConfig,
  { objects, bindingsTo }: Declarations,
  version: string,
) {
  const isOnlyQueue = (name: string) =>
    objects.has(getQueueId(vhost, name)) && !objects.has(getExchangeId(vhost, name));
  const write = access.publish.map((name) => (name === "" || isOnlyQueue(name) ? DEFAULT_EXCHANGE : name));
  // The stream protocol checks write permission on the stream, and AMQP 0-9-1 on the default exchange.
  const isStream = (name: string) =>
    (objects.get(getQueueId(vhost, name)) as Queue | undefined)?.type === "stream";
  write.push(...access.publish.filter(isStream), ...(access.publishStreams ?? []));
  const read = [...access.consume];
  for (const id of access.declare.flatMap((name) => [getQueueId(vhost, name), getExchangeId(vhost, name)])) {
    const object = objects.get(id);
    if (object?.kind !== "queue" && object?.kind !== "exchange") continue;
    // Declaring a dead-letter or alternate exchange needs read permission on the object and write permission on
    // that exchange.
    const forwardingExchange =
      object.arguments["x-dead-letter-exchange"] ?? object.arguments["alternate-exchange"];
    if (typeof forwardingExchange === "string") {
      read.push(object.name);
      write.push(forwardingExchange || DEFAULT_EXCHANGE);
    }
    for (const { source } of bindingsTo.get(id) ?? []) {
      read.push(source);
      write.push(object.name);
    }
  }

  function buildPattern(operation: Operation, names: string[]): string {
    // The raw pattern comes last, because an inline flag in it would apply to every later alternative.
    const alternatives = [...listPresetPatterns(access, operation), access[operation]].filter(Boolean);
    return buildPermissionPattern(names, alternatives.join("|") || access[operation], version);
  }

  return {
    configure: buildPattern("configure", access.declare),
    write: buildPattern("write", write),
    read: buildPattern("read", read),
  };
}

export function expandUsers(
  users: Record<string, UserConfig>,
  objects: Map<string, Declared>,
  version: string,
): Declared[] {
  const bindingsTo = Map.groupBy(
    filterByKind([...objects.values()], "binding").filter(({ origin }) => !origin.generated),
    getDestinationId,
  );
  return Object.entries(users).flatMap(([user, { tags, limits, access, silence }]): Declared[] => [
    {
      kind: "user",
      name: user,
      tags,
      limits: omitUndefined({
        "max-connections": limits.maxConnections,
        "max-channels": limits.maxChannels,
      }),
      origin: { path: ["users", user], silence },
    },
    ...Object.entries(access).flatMap(([vhost, accessConfig]): Declared[] => {
      const path = ["users", user, "access", vhost];
      return [
        {
          kind: "permission",
          vhost,
          user,
          ...derivePatterns(vhost, accessConfig, { objects, bindingsTo }, version),
          origin: { path, silence },
        },
        ...Object.entries(accessConfig.topics).map(([exchange, keys]): Declared => {
          const origin = { path: [...path, "topics", exchange], silence };
          return { kind: "topicPermission", vhost, user, exchange, ...keys, origin };
        }),
      ];
    }),
  ]);
}
