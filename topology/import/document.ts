import { name as nameSchema } from "../../config/fields.ts";
import { omitUndefined } from "../../util/collections.ts";
import { getObjectId, getVhostName } from "../model/identity.ts";
import {
  type Binding,
  type BrokerObject,
  BUILT_IN_EXCHANGES,
  type Exchange,
  filterByKind,
  type Json,
  type Policy,
  type Queue,
  type Table,
  type Vhost,
} from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { extractImmutableFields, extractMutableFields } from "./fields.ts";

/** The fields that a document needs besides the objects, so that they behave as in the source. */
export interface DocumentOptions {
  /** The source's RabbitMQ version. */
  version: string;
  /** By vhost. */
  dropUnroutable: Set<string>;
  /** By queue id. */
  extraFields: Map<string, Table>;
  /** By vhost. */
  expectations: Map<string, Table[]>;
  /** By vhost. */
  retirements: Map<string, [queueName: string, retirement: Table][]>;
}

const omitIfDefault = <Value>(defaultValue: Value, value: Value) =>
  value === defaultValue ? undefined : value;
const omitIfEmpty = <Value extends object>(value: Value | undefined) =>
  value && Object.keys(value).length > 0 ? value : undefined;
const buildTable = (fields: Record<string, Json | undefined>): Table => omitUndefined(fields);

const compareNames = new Intl.Collator("en", { numeric: true }).compare;

const buildSortedMapping = (entries: (readonly [string, Json])[]): Table | undefined =>
  omitIfEmpty(Object.fromEntries(entries.sort(([a], [b]) => compareNames(a, b))));

const buildMappingByName = <Item extends { name: string }>(items: Item[], write: (item: Item) => Json) =>
  buildSortedMapping(items.map((item) => [item.name, write(item)]));

const writeBindings = (bindings: Binding[] | undefined) =>
  bindings
    ?.sort((a, b) => compareNames(a.source, b.source) || compareNames(a.key, b.key))
    .map(({ source, key, arguments: bindingArguments }) =>
      buildTable({ exchange: source, key: omitIfDefault("", key), arguments: omitIfEmpty(bindingArguments) }),
    );

function writeQueue(
  queue: Queue,
  vhost: Vhost,
  version: string,
  extra: Table = {},
): Record<string, Json | undefined> {
  const mutable =
    extra.settings === "policy"
      ? { fields: {}, rest: queue.arguments }
      : extractMutableFields(
          queue.arguments,
          "x-",
          queue.type === "quorum" && getCapabilities(version).delayedRetry,
        );
  const immutable = extractImmutableFields(mutable.rest, queue.type);
  return {
    type: omitIfDefault(vhost.defaultQueueType, queue.type),
    durable: omitIfDefault(true, queue.durable),
    autoDelete: omitIfDefault(false, queue.autoDelete),
    ...mutable.fields,
    ...immutable.fields,
    ...extra,
    arguments: omitIfEmpty(immutable.rest),
  };
}

function writeExchange(exchange: Exchange): Record<string, Json | undefined> {
  const { "alternate-exchange": alternateArgument, ...rest } = exchange.arguments;
  const alternate = nameSchema.safeParse(alternateArgument).data;
  return {
    type: exchange.type,
    durable: omitIfDefault(true, exchange.durable),
    autoDelete: omitIfDefault(false, exchange.autoDelete),
    internal: omitIfDefault(false, exchange.internal),
    alternate,
    arguments: omitIfEmpty(alternate === undefined ? exchange.arguments : rest),
  };
}

const writePolicy = ({ kind, pattern, applyTo, priority, definition }: Policy) =>
  buildTable({
    pattern,
    applyTo: omitIfDefault(kind === "policy" ? "all" : "queues", applyTo),
    priority: omitIfDefault(0, priority),
    definition,
  });

const writeLimits = (limits: Record<string, number> = {}) =>
  omitIfEmpty(
    buildTable({
      maxConnections: limits["max-connections"],
      maxQueues: limits["max-queues"],
      maxChannels: limits["max-channels"],
    }),
  );

function writeVhost(vhost: Vhost, objects: BrokerObject[], options: DocumentOptions): Table {
  const groupBindings = (type: Binding["destinationType"]) =>
    Map.groupBy(
      filterByKind(objects, "binding").filter(({ destinationType }) => destinationType === type),
      ({ destination }) => destination,
    );
  const toQueue = groupBindings("queue");
  const toExchange = groupBindings("exchange");
  const exchanges = [
    ...filterByKind(objects, "exchange").map((exchange) => [exchange.name, writeExchange(exchange)] as const),
    ...[...BUILT_IN_EXCHANGES].flatMap(([name, type]) =>
      toExchange.has(name) ? [[name, { type }] as const] : [],
    ),
  ];
  const components = Map.groupBy(filterByKind(objects, "parameter"), ({ component }) => component);
  return buildTable({
    description: omitIfDefault("", vhost.description),
    tags: omitIfEmpty(vhost.tags),
    defaultQueueType: omitIfDefault("quorum", vhost.defaultQueueType),
    limits: writeLimits(vhost.limits),
    unroutable: options.dropUnroutable.has(vhost.name) ? "drop" : undefined,
    exchanges: buildSortedMapping(
      exchanges.map(([name, fields]) => [
        name,
        buildTable({ ...fields, bindings: writeBindings(toExchange.get(name)) }),
      ]),
    ),
    queues: buildMappingByName(filterByKind(objects, "queue"), (queue) =>
      buildTable({
        ...writeQueue(queue, vhost, options.version, options.extraFields.get(getObjectId(queue))),
        bindings: writeBindings(toQueue.get(queue.name)),
      }),
    ),
    policies: buildMappingByName(filterByKind(objects, "policy"), writePolicy),
    operatorPolicies: buildMappingByName(filterByKind(objects, "operatorPolicy"), writePolicy),
    parameters: buildSortedMapping(
      [...components].map(([component, parameters]) => [
        component,
        buildMappingByName(parameters, ({ value }) => value) ?? {},
      ]),
    ),
    retired: buildSortedMapping(options.retirements.get(vhost.name) ?? []),
    expect: options.expectations.get(vhost.name),
  });
}

function writeUsers(objects: BrokerObject[]): Table | undefined {
  const permissions = Map.groupBy(filterByKind(objects, "permission"), ({ user }) => user);
  const topics = Map.groupBy(filterByKind(objects, "topicPermission"), ({ user }) => user);
  const writeAccess = (user: string) =>
    (permissions.get(user) ?? []).map(({ vhost, configure, write, read }) => {
      const keys = (topics.get(user) ?? []).filter((topic) => topic.vhost === vhost);
      const permission = buildTable({
        configure: omitIfDefault("^$", configure),
        write: omitIfDefault("^$", write),
        read: omitIfDefault("^$", read),
        topics: buildSortedMapping(keys.map(({ exchange, write, read }) => [exchange, { write, read }])),
      });
      return [vhost, permission] as const;
    });
  return buildMappingByName(filterByKind(objects, "user"), ({ name, tags, limits }) =>
    buildTable({
      tags: omitIfEmpty(tags),
      limits: writeLimits(limits),
      access: buildSortedMapping(writeAccess(name)),
    }),
  );
}

/** Converts `objects` to the format of a topology file, omitting every default value. */
export function writeDocument(objects: BrokerObject[], options: DocumentOptions): Table {
  const inVhost = Map.groupBy(objects, getVhostName);
  return buildTable({
    vhosts: buildMappingByName(filterByKind(objects, "vhost"), (vhost) =>
      writeVhost(vhost, inVhost.get(vhost.name) ?? [], options),
    ),
    users: writeUsers(objects),
  });
}
