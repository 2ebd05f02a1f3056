import { quoteName } from "../../util/text.ts";
import { createFinding, type Findings, formatNameList, type RuleContext } from "./context.ts";
import { isDestinationQueue } from "./reachability.ts";

export function* checkExpectations(context: RuleContext): Findings {
  const { view, config, router } = context;
  for (const [index, { reaches, ...message }] of config.expect.entries()) {
    const path = ["vhosts", view.name, "expect", index];
    const { exchange, key } = message;
    if (exchange !== "" && !context.hasObject("exchange", exchange)) {
      yield createFinding(
        "expect",
        [...path, "exchange"],
        `there is no exchange ${quoteName(exchange)}`,
        context.suggestDeclaration("exchange", exchange),
      );
      continue;
    }
    const { arrivals, undecided } = router.routeToConsumers(message);
    const undecidedExchanges = undecided
      .map(({ name }) => name)
      .filter((name) => context.hasObject("exchange", name));
    if (undecidedExchanges.length > 0) {
      const problem = `the topology does not show where ${formatNameList(undecidedExchanges)} sends a message`;
      yield createFinding(
        "expect",
        path,
        problem,
        "Expect routing only through declared direct, topic, fanout and headers exchanges.",
      );
      continue;
    }
    const expectedQueues = new Set(reaches);
    const reached = new Set(arrivals.map(({ name }) => name));
    const missing = reaches.filter((name) => !reached.has(name));
    const extra = [...reached].filter(
      (name) => !expectedQueues.has(name) && isDestinationQueue(context, name),
    );
    const problems = [
      ...(missing.length > 0 ? [`does not reach ${formatNameList(missing)}`] : []),
      ...(extra.length > 0 ? [`also reaches ${formatNameList(extra)}`] : []),
    ];
    if (problems.length === 0) continue;
    const unknown = missing.find((name) => !context.hasObject("queue", name));
    const fix = unknown
      ? context.suggestDeclaration("queue", unknown)
      : "Correct the bindings or this entry; `warren route` shows the route of a message.";
    yield createFinding(
      "expect",
      path,
      `a message to ${quoteName(exchange)} with key ${quoteName(key)} ${problems.join(", and ")}`,
      fix,
    );
  }
}
