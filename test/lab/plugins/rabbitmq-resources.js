// What terraform-provider-rabbitmq 1.8.0 sends to the broker and reads back, including its defects.
// A resource has `inputs`, the `updatableInputs` that need no replacement, `put` (which returns the id), `get` and `remove`.
import { z } from "zod";
import { sendRequest } from "./rabbitmq-client.js";

const stringSchema = z.string();
const booleanSchema = z.boolean().default(false);
const vhostOrRoot = stringSchema.default("/");
const stringMapSchema = z.record(
  stringSchema,
  z.union([stringSchema, z.number(), z.boolean()]).transform(String),
);
const mapValues = (object, transform) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));

/** An object whose id is its name. */
const identifyByName = (collection) => ({ getId: ({ name }) => name, getPath: (id) => [collection, id] });

/** An object whose id is `name@vhost`, so an `@` in either makes the id unparsable after creation. */
const identifyByNameAndVhost = (collection, key = "name") => ({
  getId: (inputs) => `${inputs[key]}@${inputs.vhost}`,
  getPutPath: (inputs) => [collection, inputs.vhost, inputs[key]],
  getPath(id) {
    const [name, vhost, ...rest] = id.split("@");
    if (rest.length > 0) throw new Error(`Unable to parse resource id: ${id}`);
    return [collection, vhost, name];
  },
});

function defineResource(
  { getId, getPath, getPutPath = ({ name }) => getPath(name) },
  { buildBodies, toState, ...rest },
) {
  return {
    updatableInputs: [],
    async put(inputs) {
      for (const body of [buildBodies(inputs)].flat()) await sendRequest("PUT", getPutPath(inputs), body);
      return getId(inputs);
    },
    async get(id, priorState) {
      try {
        return toState((await sendRequest("GET", getPath(id))).body, priorState);
      } catch (error) {
        if (error.status !== 404) throw error;
      }
    },
    remove: (id) => sendRequest("DELETE", getPath(id)),
    ...rest,
  };
}

const getArguments = (source) => (source.argumentsJson ? JSON.parse(source.argumentsJson) : source.arguments);

const vhost = defineResource(identifyByName("vhosts"), {
  inputs: { name: stringSchema },
  // Creating a vhost that exists clears its description and tags.
  buildBodies: () => ({ description: "", tags: "", tracing: false }),
  toState: ({ name }) => ({ name }),
});

const user = defineResource(identifyByName("users"), {
  inputs: { name: stringSchema, password: stringSchema, tags: z.array(stringSchema).optional() },
  updatableInputs: ["password", "tags"],
  buildBodies: ({ password, tags = [] }) => ({ password: password || undefined, tags: tags.join(",") }),
  toState: ({ name, tags }, priorState) => ({
    name,
    password: priorState.password,
    tags: tags.length > 0 ? tags : priorState.tags,
  }),
});

const permissions = defineResource(identifyByNameAndVhost("permissions", "user"), {
  inputs: {
    user: stringSchema,
    vhost: vhostOrRoot,
    permissions: z.strictObject({ configure: stringSchema, write: stringSchema, read: stringSchema }),
  },
  updatableInputs: ["permissions"],
  buildBodies: (inputs) => inputs.permissions,
  toState: ({ user, vhost, configure, write, read }) => ({
    user,
    vhost,
    permissions: { configure, write, read },
  }),
});

const topicRules = z
  .array(z.strictObject({ exchange: stringSchema, write: stringSchema, read: stringSchema }))
  .min(1)
  .transform((rules) => rules.toSorted((a, b) => a.exchange.localeCompare(b.exchange)));

const topicPermissions = defineResource(identifyByNameAndVhost("topic-permissions", "user"), {
  inputs: { user: stringSchema, vhost: vhostOrRoot, permissions: topicRules },
  updatableInputs: ["permissions"],
  beforeUpdate: (id) => topicPermissions.remove(id),
  buildBodies: (inputs) => inputs.permissions,
  toState: (rules) => ({
    user: rules[0].user,
    vhost: rules[0].vhost,
    permissions: topicRules.parse(rules.map(({ exchange, write, read }) => ({ exchange, write, read }))),
  }),
});

const commonSettings = {
  durable: booleanSchema,
  autoDelete: booleanSchema,
  arguments: stringMapSchema.optional(),
};
const buildDeclarationBody = ({ settings }) => ({
  type: settings.type ?? "",
  durable: settings.durable,
  auto_delete: settings.autoDelete,
  arguments: getArguments(settings),
});
const toDeclaredState = ({ name, vhost, durable, auto_delete }, extraSettings) => ({
  name,
  vhost,
  settings: { durable, autoDelete: auto_delete, ...extraSettings },
});

const exchange = defineResource(identifyByNameAndVhost("exchanges"), {
  inputs: {
    name: stringSchema,
    vhost: vhostOrRoot,
    settings: z.strictObject({ type: stringSchema, ...commonSettings }),
  },
  // New settings are planned as an update, which the provider then cannot do.
  updatableInputs: ["settings"],
  beforeUpdate() {
    throw new Error("doesn't support update");
  },
  buildBodies: buildDeclarationBody,
  toState: (brokerObject) =>
    toDeclaredState(brokerObject, {
      type: brokerObject.type,
      arguments: mapValues(brokerObject.arguments, String),
    }),
});

const queue = defineResource(identifyByNameAndVhost("queues"), {
  inputs: {
    name: stringSchema,
    vhost: vhostOrRoot,
    settings: z.strictObject({ ...commonSettings, argumentsJson: stringSchema.optional() }),
  },
  buildBodies: buildDeclarationBody,
  // Whatever the broker adds, such as x-queue-type, enters the state and then differs from the inputs.
  toState(brokerObject, priorState) {
    const usesJsonArguments =
      priorState.settings?.argumentsJson ||
      Object.values(brokerObject.arguments).some((value) => typeof value !== "string");
    return toDeclaredState(
      brokerObject,
      usesJsonArguments
        ? { argumentsJson: JSON.stringify(brokerObject.arguments) }
        : { arguments: brokerObject.arguments },
    );
  },
});

function definePolicyResource(collection) {
  const policy = z.strictObject({
    pattern: stringSchema,
    priority: z.int(),
    applyTo: stringSchema,
    definition: stringMapSchema,
  });
  return defineResource(identifyByNameAndVhost(collection), {
    inputs: { name: stringSchema, vhost: stringSchema, policy },
    updatableInputs: ["policy"],
    buildBodies({ policy: { pattern, priority, applyTo, definition } }) {
      if (definition["ha-mode"] === "nodes")
        throw new Error("ha-mode: nodes is not implemented by the lab's emulator");
      // Whatever looks like an integer is sent as one, a routing key too. Booleans stay strings.
      const coercedDefinition = mapValues(definition, (value) =>
        /^[+-]?\d+$/.test(value) ? Number(value) : value,
      );
      return { pattern, priority, "apply-to": applyTo, definition: coercedDefinition };
    },
    toState: ({ name, vhost, pattern, priority, "apply-to": applyTo, definition }) => ({
      name,
      vhost,
      policy: { pattern, priority, applyTo, definition: mapValues(definition, String) },
    }),
  });
}

const getBindingPath = (vhost, source, destination, type) => [
  "bindings",
  vhost,
  "e",
  source,
  type[0],
  destination,
];

/** Only the vhost is escaped in a binding's id, so a `/` in its source or destination makes it unreadable. */
function parseBindingId(id) {
  const [vhost, source, destination, type, key] = id.split("/");
  if (!["queue", "exchange"].includes(type)) return undefined;
  return { path: getBindingPath(decodeURIComponent(vhost), source, destination, type), key };
}

const binding = {
  inputs: {
    vhost: stringSchema,
    source: stringSchema,
    destination: stringSchema,
    destinationType: z.enum(["queue", "exchange"]),
    routingKey: stringSchema.optional(),
    arguments: stringMapSchema.optional(),
    argumentsJson: stringSchema.optional(),
  },
  updatableInputs: [],
  async put({ vhost, source, destination, destinationType, routingKey = "", ...rest }) {
    const { location } = await sendRequest(
      "POST",
      getBindingPath(vhost, source, destination, destinationType),
      {
        routing_key: routingKey,
        arguments: getArguments(rest) ?? {},
      },
    );
    const key = decodeURIComponent(location.split("/").at(-1));
    return [vhost.replace(/[%/]/g, encodeURIComponent), source, destination, destinationType, key].join("/");
  },
  async get(id, priorState) {
    const parsed = parseBindingId(id);
    // A missing vhost is an error here, where other resources count as deleted.
    const brokerObject =
      parsed &&
      (await sendRequest("GET", parsed.path)).body.find(
        (candidate) => candidate.properties_key === parsed.key,
      );
    if (!brokerObject) return undefined;
    return {
      vhost: brokerObject.vhost,
      source: brokerObject.source,
      destination: brokerObject.destination,
      destinationType: brokerObject.destination_type,
      routingKey: brokerObject.routing_key,
      propertiesKey: brokerObject.properties_key,
      ...(priorState.argumentsJson
        ? { argumentsJson: JSON.stringify(brokerObject.arguments) }
        : { arguments: mapValues(brokerObject.arguments, String) }),
    };
  },
  remove(id) {
    const { path, key } = parseBindingId(id);
    return sendRequest("DELETE", [...path, key]);
  },
};

export const resources = {
  "rabbitmq:index/vHost:VHost": vhost,
  "rabbitmq:index/user:User": user,
  "rabbitmq:index/permissions:Permissions": permissions,
  "rabbitmq:index/topicPermissions:TopicPermissions": topicPermissions,
  "rabbitmq:index/exchange:Exchange": exchange,
  "rabbitmq:index/queue:Queue": queue,
  "rabbitmq:index/binding:Binding": binding,
  "rabbitmq:index/policy:Policy": definePolicyResource("policies"),
  "rabbitmq:index/operatorPolicy:OperatorPolicy": definePolicyResource("operator-policies"),
};
