import prettyBytes from "pretty-bytes";
import type { Declared, Queue, Table, Target } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { hasDeadLetterExchange, rejectsPublishes, usesAtLeastOnce } from "../rabbitmq/queue-limits.ts";
import { DEFAULT_SEGMENT_BYTES } from "../rabbitmq/setting-keys.ts";
import { createFinding, type Findings, formatNameList, getSettingPath, type RuleContext } from "./context.ts";

/** A stream's directory name contains the vhost and the stream name, and the file system allows 255 bytes. */
const MAX_STREAM_NAME_BYTES = 234;
/** An hour, half a day, a day, a week and 30 days, in seconds. */
const COMMON_DURATIONS_IN_SECONDS = [3600, 43_200, 86_400, 604_800, 2_592_000];

type Check = (queue: Declared<Queue>, settings: Table, target: Target) => Findings;

/** Returns the policy key that limits the queue's length, or undefined. */
export const findLengthLimitKey = (settings: Table) =>
  ["max-length", "max-length-bytes"].find((key) => settings[key] !== undefined);

const checkLifetime: Check = function* (queue, settings, { version }) {
  const { type, durable, autoDelete, origin } = queue;
  const getPath = (field: string) => [...origin.path, field];
  if (type !== "classic" && (!durable || autoDelete)) {
    const message = `the broker refuses a ${type} queue that is ${durable ? "auto-delete" : "not durable"}`;
    yield createFinding(
      "queue-flags",
      getPath(durable ? "autoDelete" : "durable"),
      message,
      "Remove this, or use `type: classic`.",
    );
  } else if (!durable && !getCapabilities(version).transientQueues) {
    yield createFinding(
      "queue-flags",
      getPath("durable"),
      "from 4.3, the broker refuses a queue that is not durable",
      "Remove this.",
    );
  } else if (!durable) {
    const message = "a restart removes the queue with its messages, and 4.3 refuses such queues";
    yield createFinding("transient", getPath("durable"), message, "Remove this.");
  } else if (autoDelete) {
    const message = "the queue is deleted with its messages when its last consumer leaves";
    yield createFinding(
      "auto-delete",
      getPath("autoDelete"),
      message,
      "Remove this, or let the client declare the queue.",
    );
  }
  if (typeof settings.expires === "number") {
    const message = `after ${settings.expires} ms without a consumer, the queue is deleted and its messages are not dead-lettered; publishing does not keep it alive`;
    yield createFinding(
      "queue-expires",
      getSettingPath(queue, "expires"),
      message,
      "Use `ttl` to expire messages instead.",
    );
  }
};

const checkMessageLoss: Check = function* (queue, settings) {
  if (queue.type === "stream" || hasDeadLetterExchange(settings)) return;
  const getPath = (key: string) => getSettingPath(queue, key);
  const limit = settings["delivery-limit"];
  const deadLetter = "Add `deadLetter: true`";
  if (
    settings["dead-letter-routing-key"] !== undefined &&
    !("x-dead-letter-routing-key" in queue.arguments)
  ) {
    const message =
      "a policy gives this queue a dead-letter routing key but no exchange, so nothing is dead-lettered";
    yield createFinding(
      "policy-key-ignored",
      queue.origin.path,
      message,
      "Add dead-letter-exchange to that policy.",
    );
  }
  if (queue.type === "quorum" && typeof limit === "number" && limit >= 0) {
    const message = `a message is dropped after ${limit + 1} deliveries, and each closed channel or inspection in the management UI counts`;
    yield createFinding("delivery-limit-drops", getPath("delivery-limit"), message, `${deadLetter}.`);
  }
  const zero = ["max-length", "max-length-bytes", "message-ttl"].find((key) => settings[key] === 0);
  if (zero) {
    yield createFinding(
      "keeps-nothing",
      getPath(zero),
      `a ${zero} of 0 is not "no limit": the queue keeps nothing`,
      "Remove it, or raise it.",
    );
    return;
  }
  if (queue.origin.queue?.sheddable) return;
  const sheddableHint = "or say `sheddable: true` if these messages may be lost.";
  const limitKey = findLengthLimitKey(settings);
  if (limitKey && !rejectsPublishes(queue.type, settings)) {
    const message =
      "when the queue is full, its oldest messages are dropped while every publish is confirmed";
    yield createFinding(
      "overflow-drops",
      getPath(limitKey),
      message,
      `${deadLetter} or \`overflow: reject-publish\`, ${sheddableHint}`,
    );
  }
  if (typeof settings["message-ttl"] === "number") {
    const message = `messages are dropped after ${settings["message-ttl"]} ms in the queue`;
    yield createFinding("ttl-drops", getPath("message-ttl"), message, `${deadLetter}, ${sheddableHint}`);
  }
};

const checkTtlUnit: Check = function* (queue, { "message-ttl": ttl }) {
  const { ttl: withUnit, delay } = queue.origin.queue ?? {};
  if (typeof ttl !== "number" || !COMMON_DURATIONS_IN_SECONDS.includes(ttl) || (withUnit ?? delay) === ttl)
    return;
  const message = `a TTL is in milliseconds, so ${ttl} is ${ttl / 1000} seconds`;
  yield createFinding(
    "ttl-unit",
    getSettingPath(queue, "message-ttl"),
    message,
    `Write \`ttl: ${ttl}s\` or \`ttl: ${ttl}ms\`.`,
  );
};

const checkTiming: Check = function* (queue, settings, { version }) {
  if (
    queue.origin.queue?.delay !== undefined &&
    findLengthLimitKey(settings) &&
    !rejectsPublishes(queue.type, settings)
  ) {
    const message = "when the queue is full, its oldest messages leave before their delay is over";
    yield createFinding(
      "delay-cut-short",
      getSettingPath(queue, "overflow"),
      message,
      "Set `overflow: reject-publish`.",
    );
  }
  const timeout = settings["consumer-timeout"];
  const { quorumConsumerTimeout, strictConsumerTimeoutArguments } = getCapabilities(version);
  const isArgument = "x-consumer-timeout" in queue.arguments;
  const isStated = isArgument || queue.origin.queue?.consumerTimeout !== undefined;
  const isRefused = isArgument && strictConsumerTimeoutArguments;
  if (quorumConsumerTimeout && queue.type !== "quorum" && isStated && !isRefused) {
    yield createFinding(
      "argument-ignored",
      getSettingPath(queue, "consumer-timeout"),
      "from 4.3, only quorum queues time consumers out",
      "Remove it, or use `type: quorum`.",
    );
  }
  if (typeof timeout === "number" && timeout >= 0 && timeout < 60_000 && !quorumConsumerTimeout) {
    const message = `the broker checks timeouts once a minute, so a consumer may hold a message well beyond ${timeout} ms`;
    yield createFinding(
      "consumer-timeout-short",
      getSettingPath(queue, "consumer-timeout"),
      message,
      "Use 1m or more.",
    );
  }
};

const checkQuorumSettings: Check = function* (queue, settings, { version }) {
  if (queue.type !== "quorum") return;
  const { overflow = "drop-head", "delivery-limit": limit } = settings;
  if (overflow === "reject-publish-dlx") {
    const message = "a quorum queue treats reject-publish-dlx as drop-head, and removes its oldest messages";
    yield createFinding(
      "overflow-unsupported",
      getSettingPath(queue, "overflow"),
      message,
      "Use reject-publish, or a classic queue.",
    );
  }
  const argument = queue.arguments["x-delivery-limit"] ?? limit;
  if (typeof argument === "number" && argument < 0 && !getCapabilities(version).defaultDeliveryLimit) {
    const message = `on ${version}, ${argument} is not "no limit": it allows one delivery`;
    yield createFinding(
      "delivery-limit-negative",
      getSettingPath(queue, "delivery-limit"),
      message,
      "Remove it; this version has no default limit.",
    );
  }
  if (settings["dead-letter-strategy"] !== "at-least-once") return;
  const path = getSettingPath(queue, "dead-letter-strategy");
  if (!hasDeadLetterExchange(settings)) {
    const message = "at-least-once has no dead-letter exchange, so dead messages are dropped";
    yield createFinding(
      "at-least-once-fallback",
      path,
      message,
      "Add `deadLetter: { strategy: at-least-once }`.",
    );
  } else if (!usesAtLeastOnce(settings)) {
    const message = `with overflow ${overflow}, at-least-once falls back to at-most-once, with only a line in the log`;
    yield createFinding("at-least-once-fallback", path, message, "Set `overflow: reject-publish`.");
  }
};

const checkSizes: Check = function* (queue, settings, { nodes, maxMessageSize }) {
  const replicas = queue.type === "stream" ? "initial-cluster-size" : "quorum-initial-group-size";
  if (nodes !== undefined && queue.type !== "classic" && Number(settings[replicas]) > nodes) {
    const message = `${settings[replicas]} replicas are silently capped at the ${nodes} of this broker's nodes, and do not grow when nodes join`;
    yield createFinding(
      "replicas-above-nodes",
      getSettingPath(queue, replicas),
      message,
      "Remove it to get up to three, or add nodes.",
    );
  }
  const size = queue.origin.queue?.traffic?.messageSize;
  if (size === undefined) return;
  const path = [...queue.origin.path, "traffic", "messageSize"];
  if (size > Number(maxMessageSize)) {
    const message = `the broker closes the channel of a publish above ${maxMessageSize} bytes`;
    yield createFinding(
      "message-too-large",
      path,
      message,
      "Raise the broker's `maxMessageSize`, or send a reference.",
    );
  } else if (queue.type !== "stream" && size > Number(settings["max-length-bytes"])) {
    const message = "one message is larger than the queue's byte limit, so the queue cannot hold a backlog";
    yield createFinding("message-too-large", path, message, "Raise `maxBytes`.");
  }
};

const checkStreamSettings: Check = function* (queue, settings) {
  if (queue.type !== "stream") return;
  if (Buffer.byteLength(queue.vhost + queue.name) > MAX_STREAM_NAME_BYTES) {
    const message = `with a vhost and name of more than ${MAX_STREAM_NAME_BYTES} bytes, the stream is accepted and its writer crashes`;
    yield createFinding("stream-name-too-long", queue.origin.path, message, "Shorten the name.");
  }
  const segment = Number(settings["stream-max-segment-size-bytes"] ?? DEFAULT_SEGMENT_BYTES);
  if (Number(settings["max-length-bytes"]) < segment) {
    const message = `retention removes whole segments, so the stream grows to at least ${prettyBytes(segment)}`;
    const fix = "Set the argument x-stream-max-segment-size-bytes to a fraction of the limit.";
    yield createFinding("stream-retention", getSettingPath(queue, "max-length-bytes"), message, fix);
  }
};

/** Checks each queue's effective settings, from arguments and policies alike. */
export function* checkQueues({ queues, view, target }: RuleContext): Findings {
  for (const queue of queues) {
    for (const check of [
      checkLifetime,
      checkMessageLoss,
      checkTtlUnit,
      checkTiming,
      checkQuorumSettings,
      checkSizes,
      checkStreamSettings,
    ])
      yield* check(queue, view.getSettings(queue), target);
  }
}

/** Reports once for each vhost, because the cause is in its clients. The broker's default limit is not reported. */
export function* checkUncountedNacks({ queues, view, target }: RuleContext): Findings {
  if (getCapabilities(target.version).nackCountsAsDelivery) return;
  const rule = "delivery-limit-ignores-nack";
  const limited = queues.filter((queue) => {
    if (queue.type !== "quorum" || queue.origin.silence?.[rule]) return false;
    return (
      Number(queue.arguments["x-delivery-limit"] ?? view.getPolicyDefinition(queue)["delivery-limit"]) >= 0
    );
  });
  if (!limited[0]) return;
  const message = `from 4.3, basic.nack does not count towards the delivery limit of ${formatNameList(limited.map(({ name }) => name))}, so a message that is requeued with it is redelivered without end`;
  yield createFinding(
    rule,
    getSettingPath(limited[0], "delivery-limit"),
    message,
    "Have consumers requeue with basic.reject and silence this, or use `retry`.",
  );
}

/** Reports queues without a length limit. `exemptQueues` hold dead letters, which a limit would drop. */
export function* checkLengthLimits(
  { queues, view }: RuleContext,
  exemptQueues: ReadonlySet<string>,
): Findings {
  for (const queue of queues) {
    const settings = view.getSettings(queue);
    const capped = findLengthLimitKey(settings) || settings["max-age"] !== undefined;
    if (capped || exemptQueues.has(queue.name) || queue.origin.queue?.delay !== undefined) continue;
    const message = "has no cap, so a backlog grows until a memory or disk alarm blocks every publisher";
    // A stream skips a policy that has `overflow`.
    const keys =
      queue.type === "stream" ? "`max-length-bytes`" : "`max-length-bytes` and `overflow: reject-publish`";
    const fix =
      queue.origin.queue?.settings === "policy"
        ? "Set `maxBytes`, which `settings: policy` applies in place."
        : `Set ${keys} in the policy that applies to it, or in a new one. \`maxBytes\` would change its arguments, so use that only on a new queue.`;
    yield createFinding("no-cap", queue.origin.path, message, fix);
  }
}
