import type { Path } from "../../config/findings.ts";
import type { ShovelConfig, UpstreamConfig } from "../../config/links.ts";
import type { TopologyConfig } from "../../config/topology.ts";
import { getOwnProperty, omitUndefined } from "../../util/collections.ts";
import { computeDigest } from "../../util/hash.ts";
import { matchesWildcardPattern } from "../../util/name-patterns.ts";
import { quoteName } from "../../util/text.ts";
import { getExchangeId, getQueueId } from "../model/identity.ts";
import { type Exchange, getBuiltInExchange, type Json, type Queue, type Table } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { PolicyIndex } from "../rabbitmq/effective-settings.ts";
import type { VhostBuilder } from "./builder.ts";
import { GENERATED_PRIORITY, generatePolicies, type PolicyRequest } from "./generated-policies.ts";

const URI_WITH_PASSWORD = /^amqps?:\/\/[^/@:]*:[^@]+@|^amqps?:.*[?&]password=/i;

function containsPassword(value: Json): boolean {
  if (typeof value === "string") return URI_WITH_PASSWORD.test(value.trim());
  return typeof value === "object" && value !== null && Object.values(value).some(containsPassword);
}

function addParameter(builder: VhostBuilder, component: string, name: string, value: Json, path: Path): void {
  if (containsPassword(value)) {
    builder.reportError(
      "password-in-uri",
      path,
      "a URI here holds a password, and topology files are not secret",
      "Write `{ secret: NAME }`, and run `pulumi config set --secret --path warren:uris.NAME`.",
    );
    return;
  }
  builder.addObject({ kind: "parameter", vhost: builder.vhost, component, name, value }, { path });
}

/** Finds a queue or exchange of this vhost that a link names, or reports that there is none. */
function findLinkEndpoint(builder: VhostBuilder, kind: "queue" | "exchange", name: string, path: Path) {
  const { vhost, objects } = builder;
  const endpoint =
    kind === "queue"
      ? objects.get(getQueueId(vhost, name))
      : (objects.get(getExchangeId(vhost, name)) ?? getBuiltInExchange(vhost, name));
  if (endpoint) return endpoint as Queue | Exchange;
  const message = `there is no ${kind} ${quoteName(name)} in this vhost`;
  builder.reportError("link-end-missing", path, message, "Declare it, or correct the name.");
  return undefined;
}

const buildLinkSettings = ({ reconnectDelay }: ShovelConfig | UpstreamConfig) => ({
  "ack-mode": "on-confirm",
  "reconnect-delay": Math.ceil(reconnectDelay / 1000),
});

function addShovel(builder: VhostBuilder, name: string, shovel: ShovelConfig): void {
  const { from, to } = shovel;
  const path = builder.getPath("shovels", name);
  const checkEndpointExists = (kind: "queue" | "exchange", endpointName: string, endpointPath: Path) =>
    builder.config.external[`${kind}s`].some((pattern) => matchesWildcardPattern(pattern, endpointName)) ||
    findLinkEndpoint(builder, kind, endpointName, endpointPath);
  if (!from.uri) checkEndpointExists("queue", from.queue, [...path, "from", "queue"]);
  for (const kind of to.uri ? [] : (["queue", "exchange"] as const)) {
    if (to[kind] !== undefined) checkEndpointExists(kind, to[kind], [...path, "to", kind]);
  }
  if (!from.uri && !to.uri && from.queue === to.queue) {
    builder.reportError(
      "shovel-loop",
      path,
      "would move messages back into its source queue without end",
      "Give one end a `uri`.",
    );
  }
  // With no host, the broker connects to itself and needs no credentials.
  const localUri = `amqp:///${encodeURIComponent(builder.vhost)}`;
  // Otherwise a shovel declares a missing queue itself, without the arguments that its owner declares later.
  const predeclared = getCapabilities(builder.target.version).predeclaredShovelQueues || undefined;
  const value = omitUndefined<Json>({
    ...buildLinkSettings(shovel),
    "src-uri": from.uri ?? localUri,
    "src-queue": from.queue,
    "src-prefetch-count": shovel.prefetch,
    "src-predeclared": predeclared,
    "dest-uri": to.uri ?? localUri,
    "dest-queue": to.queue,
    "dest-exchange": to.exchange,
    "dest-exchange-key": to.key,
    "dest-predeclared": predeclared,
  });
  addParameter(builder, "shovel", name, value, path);
}

/** Adds the upstream's parameter, and returns the queues and exchanges that it federates. */
function addUpstream(builder: VhostBuilder, name: string, upstream: UpstreamConfig): (Queue | Exchange)[] {
  const path = builder.getPath("federation", name);
  const value = {
    ...buildLinkSettings(upstream),
    uri: upstream.uri,
    "prefetch-count": upstream.prefetch,
    "max-hops": upstream.maxHops,
    "queue-type": upstream.bufferType,
    // By default a link that stops cleanly, as in a restart, deletes its buffer with the messages in it.
    "resource-cleanup-mode": "never",
  };
  addParameter(builder, "federation-upstream", name, value, path);
  return (["exchange", "queue"] as const).flatMap((kind) =>
    upstream[`${kind}s`].flatMap((subject, index) => {
      const subjectPath = [...path, `${kind}s`, index];
      const endpoint = findLinkEndpoint(builder, kind, subject, subjectPath);
      const delays = kind === "exchange" && getOwnProperty(builder.config.exchanges, subject)?.delays;
      if (endpoint?.type !== "stream" && !delays) return endpoint ?? [];
      const message = "neither a stream nor an exchange with `delays` can be federated";
      builder.reportError("not-federable", subjectPath, message, "Federate an exchange that is bound to it.");
      return [];
    }),
  );
}

/** A policy names one upstream or one set, so a subject with several needs a set. */
function addUpstreamSetting(builder: VhostBuilder, upstreams: string[]): Table {
  if (upstreams.length === 1) return { "federation-upstream": upstreams[0] as string };
  const name = `federation.${computeDigest(upstreams)}`;
  const value = upstreams.map((upstream) => ({ upstream }));
  addParameter(builder, "federation-upstream-set", name, value, builder.getPath("federation"));
  return { "federation-upstream-set": name };
}

/**
 * Only one policy applies, so federation policies include the user's definition. Other generated policies outrank
 * and include them.
 */
function addFederation(builder: VhostBuilder): void {
  const federated = Object.entries(builder.config.federation).flatMap(([upstream, config]) =>
    addUpstream(builder, upstream, config).map((subject) => ({ subject, upstream })),
  );
  if (federated.length === 0) return;
  const policies = new PolicyIndex([...builder.objects.values()], builder.target.version);
  const requests = [
    ...Map.groupBy(federated, ({ subject }) => `${subject.kind} ${subject.name}`).values(),
  ].map((entries): PolicyRequest => {
    const { subject } = entries[0] as (typeof federated)[number];
    const inherited = Object.entries(policies.getAppliedPolicy(subject)?.definition ?? {}).filter(
      ([key]) => !key.startsWith("federation-upstream"),
    );
    const upstreams = [...new Set(entries.map(({ upstream }) => upstream))].sort();
    return {
      subject,
      definition: { ...Object.fromEntries(inherited), ...addUpstreamSetting(builder, upstreams) },
    };
  });
  for (const policy of generatePolicies(
    requests,
    "federation.",
    GENERATED_PRIORITY - 1,
    builder.target.version,
  )) {
    builder.addObject(policy, { path: builder.getPath("federation"), generated: "settings" });
  }
}

export function addLinks(builder: VhostBuilder): void {
  for (const [name, shovel] of Object.entries(builder.config.shovels)) addShovel(builder, name, shovel);
  addFederation(builder);
  for (const [component, parameters] of Object.entries(builder.config.parameters)) {
    for (const [name, value] of Object.entries(parameters)) {
      addParameter(builder, component, name, value, builder.getPath("parameters", component, name));
    }
  }
}

/** The bundled plugins that a topology's links need, with their management pages. */
export function getRequiredPlugins(config: TopologyConfig): string[] {
  const vhosts = Object.values(config.vhosts);
  const uses = (section: "shovels" | "federation", component: string) =>
    vhosts.some(
      (vhost) =>
        Object.keys(vhost[section]).length > 0 ||
        Object.keys(vhost.parameters).some((name) => name.startsWith(component)),
    );
  return [
    ...(uses("federation", "federation-upstream")
      ? ["rabbitmq_federation", "rabbitmq_federation_management"]
      : []),
    ...(uses("shovels", "shovel") ? ["rabbitmq_shovel", "rabbitmq_shovel_management"] : []),
  ];
}
