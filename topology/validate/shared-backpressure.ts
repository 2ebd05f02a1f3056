import { quoteName } from "../../util/text.ts";
import { splitRoutingKey } from "../analysis/matchers.ts";
import type { Message } from "../analysis/router.ts";
import type { Binding } from "../model/objects.ts";
import { rejectsPublishes } from "../rabbitmq/queue-limits.ts";
import { createFinding, type Findings, formatNameList, type RuleContext } from "./context.ts";
import { findLengthLimitKey } from "./queues.ts";
import { findExchangesReachingQueues } from "./reachability.ts";

const RULE = "cap-blocks-exchange";
/** A headers exchange compares each message with every binding, so the cost is quadratic without a limit. */
const MAX_SAMPLES_PER_EXCHANGE = 1000;

/** A message that `binding` matches, and as few other bindings as possible. */
function createSampleMessage({ source, key, arguments: table }: Binding, exchangeType?: string): Message {
  const { "x-match": _, ...headers } = table;
  const words = splitRoutingKey(key).map((word) => (word === "*" || word === "#" ? "\0" : word));
  return { exchange: source, key: exchangeType === "topic" ? words.join(".") : key, headers };
}

/** The broker nacks a publish if any one of its queues rejects it. Reports each exchange once. */
export function* checkSharedBackpressure(context: RuleContext): Findings {
  const { view, queues, router } = context;
  const rejecting = new Set(
    queues
      .filter((queue) => {
        const settings = view.getSettings(queue);
        const rejects =
          queue.type !== "stream" && findLengthLimitKey(settings) && rejectsPublishes(queue.type, settings);
        return rejects && !queue.origin.silence?.[RULE];
      })
      .map(({ name }) => name),
  );
  if (rejecting.size === 0) return;
  // A dead letter has no publisher to nack.
  const deadLetterExchanges = new Set(queues.map((queue) => view.getDeadLetterTarget(queue)?.exchange));
  const expectations = Map.groupBy(context.config.expect, ({ exchange }) => exchange);
  for (const exchange of findExchangesReachingQueues(context, (name) => rejecting.has(name))) {
    const origin = view.exchanges.get(exchange)?.origin;
    if (origin?.generated || origin?.silence?.[RULE] || deadLetterExchanges.has(exchange)) continue;
    const samples = (view.bindingsFrom.get(exchange) ?? [])
      .filter((binding) => !binding.origin.generated)
      .slice(0, MAX_SAMPLES_PER_EXCHANGE)
      .map((binding) => createSampleMessage(binding, view.getRoutingType(exchange)));
    for (const message of [...samples, ...(expectations.get(exchange) ?? [])]) {
      const { arrivals } = router.routeMessage(message);
      const names = arrivals.map(({ name }) => name);
      const queue = view.queues.get(names.find((name) => rejecting.has(name)) ?? "");
      if (!queue || names.length < 2) continue;
      yield createFinding(
        RULE,
        queue.origin.path,
        `when this queue is full, ${quoteName(exchange)} nacks publishes that also go to ${formatNameList(names.filter((name) => name !== queue.name))}, and each retry duplicates the message there`,
        "Use `overflow: drop-head` with `deadLetter: true`, or silence this on the exchange if its publishers should wait.",
      );
      break;
    }
  }
}
