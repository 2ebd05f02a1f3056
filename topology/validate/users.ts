import type { Path } from "../../config/findings.ts";
import type { AccessConfig, UserConfig } from "../../config/user.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { compilePattern } from "../rabbitmq/patterns.ts";
import {
  createFinding,
  type Findings,
  formatNameList,
  MAX_LISTED_NAMES,
  type RuleContext,
} from "./context.ts";

const TAGS = ["administrator", "monitoring", "policymaker", "management", "impersonator"];

function* checkPatternSyntax(config: Record<string, unknown>, path: Path): Findings {
  for (const operation of ["configure", "write", "read"]) {
    const pattern = config[operation];
    if (typeof pattern !== "string" || compilePattern(pattern)) continue;
    const message = "is not a regular expression, so the broker refuses these permissions";
    yield createFinding("access-refused", [...path, operation], message, "Write .* for any name.");
  }
}

/** Formats the user's queues that are not in `named`, without scanning all queues for each user. */
function formatOtherQueues({ queues, view }: RuleContext, named: Set<string>): string {
  const userQueueNames = [...named].filter(
    (name) => view.queues.has(name) && !view.queues.get(name)?.origin.generated,
  );
  const first = queues.slice(0, userQueueNames.length + MAX_LISTED_NAMES).map(({ name }) => name);
  return formatNameList(
    first.filter((name) => !named.has(name)),
    queues.length - userQueueNames.length,
  );
}

function* checkPublishAccess(context: RuleContext, { publish, declare }: AccessConfig, path: Path): Findings {
  const { view } = context;
  const opensAll = publish.includes("") || publish.includes("amq.default");
  const named = new Set(publish);
  const declared = new Set(declare);
  let isReported = opensAll;
  for (const [index, name] of publish.entries()) {
    const entryPath = [...path, "publish", index];
    if (view.exchanges.get(name)?.internal) {
      yield createFinding(
        "access-refused",
        entryPath,
        `${quoteName(name)} is internal, so the broker refuses every publish to it`,
        "Name an exchange that feeds it.",
      );
    } else if (name === "" || name === "amq.default" || context.hasObject("exchange", name)) {
    } else if (view.queues.has(name)) {
      if (isReported) continue;
      isReported = true;
      const others = formatOtherQueues(context, named);
      if (!others) continue;
      const message = `publishing to a queue needs the default exchange, which also reaches ${others}`;
      yield createFinding(
        "publish-to-queue",
        entryPath,
        message,
        view.queues.get(name)?.type === "stream"
          ? "List it under `publishStreams` for a stream client, or name an exchange that it is bound to."
          : "Bind the queue to an exchange, and name that instead.",
      );
    } else if (context.external.queue.has(name)) {
      const message = `${quoteName(name)} is an external queue, and this grants nothing for it`;
      yield createFinding("access-unknown", entryPath, message, 'Write "" for the default exchange.');
    } else if (!declared.has(name)) {
      yield createFinding(
        "access-unknown",
        entryPath,
        `there is no exchange or queue ${quoteName(name)}`,
        context.suggestDeclaration("exchange", name),
      );
    }
  }
}

function* checkAccess(context: RuleContext, config: AccessConfig, path: Path): Findings {
  yield* checkPatternSyntax(config, path);
  yield* checkPublishAccess(context, config, path);
  for (const [index, name] of (config.publishStreams ?? []).entries()) {
    if (context.view.queues.get(name)?.type === "stream" || context.external.queue.has(name)) continue;
    yield createFinding(
      "access-unknown",
      [...path, "publishStreams", index],
      `there is no stream ${quoteName(name)}`,
      "Declare it with `type: stream`, or list it under `publish` if it is another type of queue.",
    );
  }
  const declared = new Set(config.declare);
  for (const [index, name] of config.consume.entries()) {
    if (context.hasObject("queue", name) || declared.has(name)) continue;
    yield createFinding(
      "access-unknown",
      [...path, "consume", index],
      `there is no queue ${quoteName(name)}`,
      context.suggestDeclaration("queue", name),
    );
  }
  for (const [index, name] of config.declare.entries()) {
    const { defaultQueueType = "quorum" } = context.config;
    const queue = context.view.queues.get(name);
    if (queue?.type === "classic" && queue.durable && !queue.autoDelete && defaultQueueType !== "classic") {
      const message = `a client that declares the classic queue ${quoteName(name)} with no type is taken to mean ${defaultQueueType}, and is refused`;
      const fix = "Set `defaultQueueType: classic`, or silence this if the client passes x-queue-type.";
      yield createFinding("untyped-declare", [...path, "declare", index], message, fix);
    }
    if (context.hasObject("queue", name) || context.hasObject("exchange", name)) continue;
    yield createFinding(
      "access-unknown",
      [...path, "declare", index],
      `there is no queue or exchange ${quoteName(name)}`,
      context.suggestDeclaration("queue", name),
    );
  }
  for (const [exchange, keys] of Object.entries(config.topics)) {
    const entryPath = [...path, "topics", exchange];
    const type = context.view.getRoutingType(exchange);
    yield* checkPatternSyntax(keys, entryPath);
    if (!context.hasObject("exchange", exchange)) {
      const isRefused = getCapabilities(context.target.version).topicPermissionNeedsExchange;
      yield createFinding(
        isRefused ? "access-refused" : "access-unknown",
        entryPath,
        `there is no exchange ${quoteName(exchange)}, so ${isRefused ? "the broker refuses these patterns" : "these patterns restrict nothing"}`,
        context.suggestDeclaration("exchange", exchange),
      );
    } else if (type && type !== "topic") {
      yield createFinding(
        "access-unknown",
        entryPath,
        `${quoteName(exchange)} is a ${type} exchange, so these patterns restrict nothing`,
        "Use a topic exchange.",
      );
    }
  }
}

export function* checkUsers(users: Record<string, UserConfig>, contexts: Map<string, RuleContext>): Findings {
  for (const [name, user] of Object.entries(users)) {
    for (const [index, tag] of user.tags.entries()) {
      const intendedTag = TAGS.find((known) => tag.length > 4 && known.startsWith(tag.toLowerCase()));
      const fix = !TAGS.includes(tag) && formatSuggestion(intendedTag ?? tag, TAGS);
      if (fix)
        yield createFinding(
          "tag-misspelt",
          ["users", name, "tags", index],
          `the broker accepts ${quoteName(tag)}, and it grants nothing`,
          fix,
        );
    }
    for (const [vhost, config] of Object.entries(user.access)) {
      const path = ["users", name, "access", vhost];
      const context = contexts.get(vhost);
      if (context) yield* checkAccess(context, config, path);
      else {
        const fix =
          formatSuggestion(vhost, contexts.keys()) ??
          "List it under `vhosts`; an empty entry shares one that exists.";
        yield createFinding(
          "access-refused",
          path,
          `there is no vhost ${quoteName(vhost)}, so the broker refuses these permissions`,
          fix,
        );
      }
    }
  }
}
