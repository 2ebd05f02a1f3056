import {
  type DeathReason,
  getHopPath,
  type Hop,
  Router,
  type Routing,
} from "../../topology/analysis/router.ts";
import type { VhostView } from "../../topology/analysis/vhost-view.ts";
import type { Json } from "../../topology/model/objects.ts";
import { UserError } from "../../util/errors.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import { toRouteJson } from "../../views/json/route.ts";
import type { TopologyOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { createUnknownNameError, openVhostViews } from "./vhost-views.ts";

interface RouteOptions extends TopologyOptions {
  vhost?: string;
  exchange: string;
  key: string;
  header?: string[];
  deadLetter?: DeathReason;
}

function parseHeader(text: string): [string, Json] {
  const [, name, value = ""] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new UserError(`--header takes NAME=VALUE, not ${quoteName(text)}.`);
  try {
    return [name, JSON.parse(value)];
  } catch {
    return [name, value];
  }
}

function formatHopLabel({ by, binding, message }: Hop, view: VhostView): string {
  if (by === "dead-letter") return `dead letter, key ${quoteName(message.key)}`;
  if (!binding) return by === "name" ? "by name" : by;
  const type = view.getRoutingType(binding.source);
  return type === "headers"
    ? toCanonicalJson(binding.arguments)
    : type === "fanout"
      ? type
      : quoteName(binding.key);
}

const formatHopPath = (hops: Hop[], view: VhostView) =>
  hops
    .map(
      (hop) =>
        `${hop.by === "publish" ? "" : `-[${formatHopLabel(hop, view)}]-> `}${hop.name || "(default exchange)"}`,
    )
    .join(" ");

function formatRouting({ arrivals, undecided }: Routing, router: Router): string {
  const { view } = router;
  const lines = arrivals.flatMap((arrival) => {
    const rejected = router.routeDeadLetter(arrival, "rejected");
    const deadLetterQueues =
      rejected?.arrivals.map(({ name }) => name).join(", ") ||
      (rejected?.undecided.length ? "not known" : "nowhere");
    return [
      arrival.name,
      `  ${formatHopPath(getHopPath(arrival), view)}`,
      ...(rejected ? [`  its dead letters: ${deadLetterQueues}`] : []),
    ];
  });
  for (const hop of undecided) {
    const type = view.getRoutingType(hop.name);
    const reason = type ? `${type} picks among its bindings` : "the topology does not declare this exchange";
    lines.push(`Not known beyond ${hop.name}: ${reason}.`, `  ${formatHopPath(getHopPath(hop), view)}`);
  }
  return lines.join("\n") || "No queue: the message is dropped.";
}

function routeDeadLetters(router: Router, { arrivals, undecided }: Routing, reason: DeathReason): Routing {
  const deadLetterRoutings = arrivals.flatMap((arrival) => router.routeDeadLetter(arrival, reason) ?? []);
  return router.followWaitQueues({
    arrivals: deadLetterRoutings.flatMap((routing) => routing.arrivals),
    undecided: [...undecided, ...deadLetterRoutings.flatMap((routing) => routing.undecided)],
  });
}

export async function runRoute(files: string[], options: RouteOptions): Promise<void> {
  const { views } = await openVhostViews(files, options);
  const [view] = views;
  if (!view || views.length > 1)
    throw new UserError(`Choose one with --vhost: the topology has ${views.length} vhosts.`);
  const exchange = options.exchange === "amq.default" ? "" : options.exchange;
  if (exchange !== "" && !view.getRoutingType(exchange))
    throw createUnknownNameError("exchange", exchange, view.exchanges.keys());
  if (view.exchanges.get(exchange)?.internal)
    console.error(`${quoteName(exchange)} is internal: only the broker can publish to it.`);

  const router = new Router(view);
  const delivered = router.routeToConsumers({
    exchange,
    key: options.key,
    headers: Object.fromEntries((options.header ?? []).map(parseHeader)),
  });
  const routing = options.deadLetter ? routeDeadLetters(router, delivered, options.deadLetter) : delivered;
  routing.arrivals.sort((a, b) => Number(a.name > b.name) - Number(a.name < b.name));
  printResult(options, toRouteJson(routing), () => formatRouting(routing, router));
}
