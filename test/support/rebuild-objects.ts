// Model objects in vhost "v", for the unit tests of rebuilds.
import { createExchange } from "../../topology/model/objects.ts";
import { RoutingIndex } from "../../topology/plan/rebuild/routing-index.ts";

export const buildQueue = (name, fields = {}) => ({
  kind: "queue",
  vhost: "v",
  name,
  type: "classic",
  durable: true,
  autoDelete: false,
  arguments: {},
  ...fields,
});

export const buildExchange = (name, type = "direct", fields = {}) => createExchange("v", name, type, fields);

export const buildBinding = (source, destination, fields = {}) => ({
  kind: "binding",
  vhost: "v",
  source,
  destinationType: "queue",
  destination,
  key: "k",
  arguments: {},
  ...fields,
});

export const buildOperatorPolicy = (definition, pattern = ".*") => ({
  kind: "operatorPolicy",
  vhost: "v",
  name: "managed",
  pattern,
  applyTo: "queues",
  priority: 0,
  definition,
});

/** A rebuild of the classic queue "q" to a quorum queue. `from` and `to` override fields of the queues. */
export const buildRebuild = ({ from = {}, to = {}, settings = {} } = {}) => ({
  from: buildQueue("q", from),
  to: buildQueue("q", { type: "quorum", ...to }),
  settings,
});

export const buildRoutingIndex = (objects = [], version = "4.3.6") =>
  new RoutingIndex({ version, objects, globalParameters: new Map() });
