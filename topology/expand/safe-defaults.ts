import { quoteName } from "../../util/text.ts";
import { getObjectId } from "../model/identity.ts";
import {
  type Declared,
  type Exchange,
  filterByKind,
  type Policy,
  type Queue,
  type Table,
} from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { combineSettings, PolicyIndex } from "../rabbitmq/effective-settings.ts";
import { hasDeadLetterExchange } from "../rabbitmq/queue-limits.ts";
import type { VhostBuilder } from "./builder.ts";
import { GENERATED_PRIORITY, generatePolicies, type PolicyRequest } from "./generated-policies.ts";
import { addUnroutablePath, UNROUTABLE_EXCHANGE } from "./unroutable.ts";

/** Keys by which a user's policy could make a generated queue drop or misroute messages. */
const LOSSY_KEY = /^(max-length|message-ttl|expires|overflow|delivery-limit|dead-letter-)/;

function buildExchangeRequests(
  builder: VhostBuilder,
  exchange: Declared<Exchange>,
  policies: PolicyIndex,
): PolicyRequest[] {
  // A plugin's exchange may route nothing at first, as the delayed-message one does, and still deliver later.
  const keepsUnroutable =
    builder.config.unroutable === "keep" && !exchange.origin.generated && !exchange.type.startsWith("x-");
  if (!keepsUnroutable || policies.getAlternateExchange(exchange) !== undefined) return [];
  const definition = {
    ...policies.getAppliedPolicy(exchange)?.definition,
    "alternate-exchange": UNROUTABLE_EXCHANGE,
  };
  return [{ subject: exchange, definition }];
}

export function getSafeQueueDefaults(
  queue: Declared<Queue>,
  definition: Table,
  operator: Table,
  version: string,
): Table {
  if (queue.type === "stream" || queue.origin.queue?.safeDefaults === false) return {};
  const settings = combineSettings(queue, definition, operator, version);
  const deadLetters = hasDeadLetterExchange(settings);
  const capped = settings["max-length"] !== undefined || settings["max-length-bytes"] !== undefined;
  const needsReject = (capped && !deadLetters) || settings["dead-letter-strategy"] === "at-least-once";
  const limitStated = (queue.arguments["x-delivery-limit"] ?? definition["delivery-limit"]) !== undefined;
  // Before 4.0 there is no default limit, and -1 would mean one delivery.
  const dropsRedelivered =
    queue.type === "quorum" && getCapabilities(version).defaultDeliveryLimit && !deadLetters && !limitStated;
  return {
    ...(needsReject && settings.overflow === undefined && { overflow: "reject-publish" }),
    ...(dropsRedelivered && { "delivery-limit": -1 }),
  };
}

function buildQueueRequests(
  builder: VhostBuilder,
  queue: Declared<Queue>,
  policies: PolicyIndex,
): PolicyRequest[] {
  const policy = policies.getAppliedPolicy(queue);
  const inherited = { ...policy?.definition };
  const excludedKeys = queue.origin.generated
    ? Object.keys(inherited).filter((key) => LOSSY_KEY.test(key))
    : [];
  for (const key of excludedKeys) delete inherited[key];
  if (policy && excludedKeys.length > 0) {
    builder.findings.push({
      severity: "warning",
      rule: "policy-on-generated-queue",
      path: builder.objects.get(getObjectId(policy))?.origin.path ?? queue.origin.path,
      message: `${excludedKeys.join(", ")} will not reach the generated queue ${quoteName(queue.name)}, which must not drop messages`,
      fix: "Narrow the pattern, or declare that queue yourself.",
    });
  }
  const queueSettings = builder.policySettings.get(getObjectId(queue));
  const operator = policies.getAppliedPolicy(queue, "operatorPolicy")?.definition ?? {};
  const added = {
    ...getSafeQueueDefaults(queue, { ...inherited, ...queueSettings }, operator, builder.target.version),
    ...queueSettings,
  };
  // A definition cannot be empty, and an overflow mode does nothing on a queue with no limit.
  if (excludedKeys.length > 0) added.overflow ??= queue.arguments["x-overflow"] ?? "reject-publish";
  return Object.keys(added).length > 0 ? [{ subject: queue, definition: { ...inherited, ...added } }] : [];
}

/**
 * Adds policies with each object's policy settings and Warren's defaults, merged with the user policy that would
 * have applied.
 */
export function addGeneratedPolicies(builder: VhostBuilder, owner: string, foreignPolicies: Policy[]): void {
  const listObjects = () => [...builder.objects.values()];
  const policies = new PolicyIndex(
    [
      ...listObjects(),
      ...foreignPolicies.filter(
        (policy) => policy.vhost === builder.vhost && !builder.objects.has(getObjectId(policy)),
      ),
    ],
    builder.target.version,
  );
  for (const { priority, origin } of filterByKind(listObjects(), "policy")) {
    if (priority < GENERATED_PRIORITY) continue;
    const message = "would shadow the policies that carry queues' settings and Warren's defaults";
    builder.reportError(
      "priority-reserved",
      [...origin.path, "priority"],
      message,
      `Use a priority below ${GENERATED_PRIORITY}.`,
    );
  }
  const exchangeRequests = filterByKind(listObjects(), "exchange").flatMap((exchange) =>
    buildExchangeRequests(builder, exchange, policies),
  );
  if (exchangeRequests.length > 0) addUnroutablePath(builder);
  const queueRequests = filterByKind(listObjects(), "queue").flatMap((queue) =>
    buildQueueRequests(builder, queue, policies),
  );
  for (const policy of generatePolicies(
    [...exchangeRequests, ...queueRequests],
    `warren.${owner}.`,
    GENERATED_PRIORITY,
    builder.target.version,
  )) {
    builder.addObject(policy, { path: builder.getPath(), generated: "settings" });
  }
}
