import type { Path } from "../../config/findings.ts";
import type { ExchangeConfig } from "../../config/topology.ts";
import { ANY_VALUE, type Binding, BUILT_IN_EXCHANGES, type Table } from "../model/objects.ts";
import type { VhostBuilder } from "./builder.ts";
import { FIRST_WAIT_HEADER, getWaitHeader, listPowersOfTwo } from "./delay-headers.ts";
import { addUnroutablePath, UNROUTABLE_EXCHANGE } from "./unroutable.ts";
import { addHeadersRouter, addWaitQueue, buildHeadersMatch } from "./waits.ts";

/** The due exchange has the configured `type`, and routes messages after their delay. */
const getDueExchangeName = (exchange: string) => `${exchange}.due`;

/** Binds `destination` to the delaying exchange, matching `headers`. */
type BindHeaders = (type: Binding["destinationType"], destination: string, headers: Table) => void;

/**
 * Binds `delay` as a number and as a string: the delayed-message plugin accepts both, and a headers exchange
 * distinguishes them.
 */
function bindDelay(
  bindHeaders: BindHeaders,
  type: Binding["destinationType"],
  destination: string,
  delay: number,
) {
  for (const value of [delay, String(delay)]) bindHeaders(type, destination, { "x-delay": value });
}

/** One wait queue for each power of two. A message passes through those whose sum is its delay, longest first. */
function addCascade(
  builder: VhostBuilder,
  name: string,
  upTo: number,
  path: Path,
  bindHeaders: BindHeaders,
): void {
  const levels = listPowersOfTwo(Math.ceil(upTo / 1000));
  let nextExchange = getDueExchangeName(name);
  for (const seconds of levels) {
    const wait = addWaitQueue(builder, `${name}.${seconds}s`, seconds * 1000, nextExchange, path);
    bindHeaders("queue", wait, { [FIRST_WAIT_HEADER]: seconds });
    if (seconds === levels.at(-1)) break;
    nextExchange = addHeadersRouter(builder, `warren.delay.${name}.${seconds}s`, nextExchange, path);
    const origin = { path, generated: "plumbing" } as const;
    builder.addBinding(
      nextExchange,
      "queue",
      wait,
      origin,
      buildHeadersMatch({ [getWaitHeader(seconds)]: 1 }),
    );
  }
}

function addDelayingExchange(builder: VhostBuilder, name: string, config: ExchangeConfig): void {
  const { type, durable, autoDelete, internal, silence, delays = [] } = config;
  const path = builder.getPath("exchanges", name, "delays");
  const origin = { path, generated: "plumbing" } as const;
  if (BUILT_IN_EXCHANGES.has(name) || type === "x-delayed-message" || autoDelete || !durable) {
    builder.reportError(
      "delays-exchange",
      path,
      "only a durable exchange of your own, which is neither auto-delete nor the plugin's, can delay messages",
      "Declare one, with the `type` that should route messages once they are due.",
    );
    return;
  }

  // A wait queue blocks on messages that it cannot route, so they need an alternate exchange even with
  // `unroutable: drop`.
  const due = getDueExchangeName(name);
  const alternate = config.alternate ?? config.arguments["alternate-exchange"] ?? UNROUTABLE_EXCHANGE;
  if (alternate === UNROUTABLE_EXCHANGE) addUnroutablePath(builder);
  builder.addExchange(due, type, origin, {
    internal: true,
    arguments: { ...config.arguments, "alternate-exchange": alternate },
  });

  const fallbackRouter = addHeadersRouter(builder, `warren.delay.${name}.other`, due, path);
  const undeclared = `${name}.undeclared`;
  builder.addQueue(undeclared, "quorum", { path, generated: "deadLetter" });
  builder.addBinding(
    fallbackRouter,
    "queue",
    undeclared,
    origin,
    buildHeadersMatch({ "x-delay": ANY_VALUE }),
  );

  const fields = { internal, arguments: { "alternate-exchange": fallbackRouter } };
  builder.addExchange(name, "headers", { path: builder.getPath("exchanges", name), silence }, fields);
  const bindHeaders: BindHeaders = (type, destination, headers) =>
    builder.addBinding(name, type, destination, origin, buildHeadersMatch(headers));
  bindDelay(bindHeaders, "exchange", due, 0);
  if (!Array.isArray(delays)) {
    addCascade(builder, name, delays.upTo, path, bindHeaders);
    return;
  }
  for (const delay of delays.filter((delay) => delay > 0)) {
    bindDelay(bindHeaders, "queue", addWaitQueue(builder, `${name}.${delay}ms`, delay, due, path), delay);
  }
}

/** An exchange with `delays` routes only by delay, so its bindings move to its `.due` exchange. */
export function addDelays(builder: VhostBuilder): void {
  const delaying = new Map(Object.entries(builder.config.exchanges).filter(([, { delays }]) => delays));
  if (delaying.size === 0) return;
  for (const [id, object] of [...builder.objects]) {
    if (object.kind !== "binding" || !delaying.has(object.source)) continue;
    const { origin, ...binding } = object;
    builder.objects.delete(id);
    builder.addObject({ ...binding, source: getDueExchangeName(binding.source) }, origin);
  }
  for (const [name, config] of delaying) addDelayingExchange(builder, name, config);
}
