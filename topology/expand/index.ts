import type { Finding } from "../../config/findings.ts";
import type { TopologyConfig } from "../../config/topology.ts";
import { omitUndefined } from "../../util/collections.ts";
import type { Declared, Model, Policy, Target } from "../model/objects.ts";
import { VhostBuilder } from "./builder.ts";
import { addDelays } from "./delays.ts";
import { addExchange } from "./exchanges.ts";
import { addLinks } from "./links.ts";
import { addQueue } from "./queues.ts";
import { addGeneratedPolicies } from "./safe-defaults.ts";
import { expandUsers } from "./users.ts";

/** The owner of what `warren` applies from topology files, without a stack. */
export const DEFAULT_OWNER = "files";

function addVhost(builder: VhostBuilder): void {
  const { description, tags, defaultQueueType, limits, silence } = builder.config;
  const brokerLimits =
    limits && omitUndefined({ "max-connections": limits.maxConnections, "max-queues": limits.maxQueues });
  builder.addObject(
    { kind: "vhost", name: builder.vhost, description, tags, defaultQueueType, limits: brokerLimits },
    { path: builder.getPath(), silence },
  );
}

function addPolicies(builder: VhostBuilder): void {
  const sections = [
    ["policy", "policies", "all"],
    ["operatorPolicy", "operatorPolicies", "queues"],
  ] as const;
  for (const [kind, section, scope] of sections) {
    for (const [name, { silence, applyTo = scope, ...policy }] of Object.entries(builder.config[section])) {
      builder.addObject(
        { kind, vhost: builder.vhost, name, applyTo, ...policy },
        { path: builder.getPath(section, name), silence },
      );
    }
  }
}

/**
 * Converts `config` to broker objects. `owner` separates the generated policies of stacks that share a vhost.
 * `foreignPolicies` are other owners' policies on the broker, whose definitions the generated ones include.
 */
export function expandTopology(
  config: TopologyConfig,
  target: Target,
  owner = DEFAULT_OWNER,
  foreignPolicies: Policy[] = [],
): { model: Model; findings: Finding[] } {
  const findings: Finding[] = [];
  const objects = new Map<string, Declared>();
  const vhosts = Object.entries(config.vhosts);
  for (const [name, vhost] of vhosts) {
    const builder = new VhostBuilder(name, vhost, target, findings);
    addVhost(builder);
    for (const [name, exchange] of Object.entries(vhost.exchanges)) addExchange(builder, name, exchange);
    for (const [name, queue] of Object.entries(vhost.queues)) addQueue(builder, name, queue);
    addDelays(builder);
    addPolicies(builder);
    addLinks(builder);
    addGeneratedPolicies(builder, owner, foreignPolicies);
    for (const [id, object] of builder.objects) objects.set(id, object);
  }
  const model: Model = {
    objects: [...objects.values(), ...expandUsers(config.users, objects, target.version)],
    retiredQueues: vhosts.flatMap(([vhost, { retired }]) =>
      Object.entries(retired).map(([name, retirement]) => ({
        vhost,
        name,
        retirement,
        path: ["vhosts", vhost, "retired", name],
      })),
    ),
    retiredVhosts: Object.keys(config.retired),
    expectations: vhosts.flatMap(([vhost, { expect }]) =>
      expect.map((entry, index) => ({ ...entry, vhost, path: ["vhosts", vhost, "expect", index] })),
    ),
    alerts: config.alerts,
  };
  return { model, findings };
}
