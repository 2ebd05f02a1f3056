import { findNearestWord, formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import { BUILT_IN_EXCHANGES, type Declared, type Exchange, type Target } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { getSettingSpecs, PLUGIN_OF_EXCHANGE_TYPE } from "../rabbitmq/setting-keys.ts";
import { createFinding, type Findings, formatNameList, type RuleContext } from "./context.ts";
import { findCycles, findExchangesReachingQueues } from "./reachability.ts";

const getAlternatePath = ({ origin }: Declared<Exchange>) => [...origin.path, "alternate"];

function* checkPluginType(
  { type, origin, arguments: table }: Declared<Exchange>,
  { plugins, version }: Target,
): Findings {
  if (!type.startsWith("x-") || (type === "x-local-random" && getCapabilities(version).localRandomExchange))
    return;
  if (type === "x-modulus-hash" && getCapabilities(version).modulusHashExchange) return;
  const path = [...origin.path, "type"];
  const plugin = PLUGIN_OF_EXCHANGE_TYPE.get(type);
  const isPluginMissing = plugin !== undefined && plugins !== undefined && !plugins.includes(plugin);
  if (type === "x-delayed-message") {
    const fix =
      "Write the type that routes the messages, and list the waits under `delays`: this needs no plugin, and reads the same x-delay header.";
    if (!getCapabilities(version).delayedMessagePlugin)
      yield createFinding("plugin-missing", path, "the delayed-message plugin has no build for 4.3", fix);
    else if (isPluginMissing)
      yield createFinding("plugin-missing", path, `the broker refuses this type without ${plugin}`, fix);
    else if (!plugins)
      yield createFinding(
        "plugin-needed",
        path,
        `needs ${plugin}, which is not bundled and no longer maintained`,
        fix,
      );
    if (typeof table["x-delayed-type"] !== "string") {
      const message = "the plugin refuses an exchange without the argument x-delayed-type";
      yield createFinding(
        "argument-value",
        [...origin.path, "arguments"],
        message,
        "Add `x-delayed-type: direct`, or another type.",
      );
    }
  } else if (isPluginMissing) {
    yield createFinding(
      "plugin-missing",
      path,
      "the broker refuses this type without its plugin",
      `Add ${plugin} to the broker's \`plugins\`.`,
    );
  } else if (!plugin) {
    const fix =
      formatSuggestion(type, PLUGIN_OF_EXCHANGE_TYPE.keys()) ?? "Silence this if the broker has that plugin.";
    yield createFinding(
      "plugin-needed",
      path,
      "no bundled plugin has this type, and without one the broker refuses it",
      fix,
    );
  }
}

function* checkDeclaration(exchange: Declared<Exchange>, { version }: Target): Findings {
  const { origin, durable, autoDelete } = exchange;
  for (const [name, value] of Object.entries(exchange.arguments)) {
    const path = [...origin.path, "arguments", name];
    const unprefixedName = name.replace(/^x-/, "");
    if (name === "alternate-exchange") {
      if (typeof value !== "string")
        yield createFinding(
          "argument-value",
          path,
          "the broker refuses an alternate exchange that is not text",
          "Put it in quotes.",
        );
    } else if (findNearestWord(unprefixedName, ["alternate-exchange"])) {
      const message = `the broker accepts ${quoteName(name)} and ignores it, so unroutable messages do not go there`;
      yield createFinding(
        "argument-misspelt",
        path,
        message,
        'Did you mean "alternate-exchange"? The field `alternate` writes it.',
      );
    } else if (unprefixedName === "queue-type" || getSettingSpecs(version).has(unprefixedName)) {
      yield createFinding(
        "argument-ignored",
        path,
        `${name} does nothing on an exchange`,
        "Set it on the queues.",
      );
    }
  }
  if (!durable) {
    yield createFinding(
      "transient",
      [...origin.path, "durable"],
      "a restart may remove the exchange with its bindings",
      "Remove this.",
    );
  } else if (autoDelete) {
    const message =
      "the exchange is deleted when its last binding goes, and publishing to it then closes the channel";
    yield createFinding("auto-delete", [...origin.path, "autoDelete"], message, "Remove this.");
  }
}

function* checkAlternates(context: RuleContext, exchanges: Declared<Exchange>[]): Findings {
  const { view } = context;
  for (const exchange of exchanges) {
    const alternate = view.getAlternateExchange(exchange.name);
    if (alternate === undefined || alternate === "" || context.hasObject("exchange", alternate)) continue;
    const message = `there is no exchange ${quoteName(alternate)}, so unroutable messages are dropped`;
    yield createFinding(
      "alternate-nowhere",
      getAlternatePath(exchange),
      message,
      context.suggestDeclaration("exchange", alternate),
    );
  }
  // A fanout exchange with a binding routes everything, and never uses its alternate.
  const listNextExchanges = ({ name, type }: Exchange) => {
    const alternate =
      type === "fanout" && view.bindingsFrom.has(name)
        ? undefined
        : view.exchanges.get(view.getAlternateExchange(name) ?? "");
    return alternate ? [alternate] : [];
  };
  for (const cycle of findCycles(exchanges, listNextExchanges)) {
    const message = `the alternates of ${formatNameList(cycle.map(({ name }) => name))} form a cycle, so unroutable messages are dropped`;
    yield createFinding(
      "alternate-nowhere",
      getAlternatePath(cycle[0] as Declared<Exchange>),
      message,
      "End the chain in a fanout exchange with a queue.",
    );
  }
}

function* checkDeadEnds(context: RuleContext, exchanges: Declared<Exchange>[]): Findings {
  const { view } = context;
  const connectedExchanges = findExchangesReachingQueues(context, () => true);
  const boundExchanges = new Set(
    view.bindings
      .filter(({ destinationType }) => destinationType === "exchange")
      .map(({ destination }) => destination),
  );
  for (const { name, origin } of exchanges) {
    if (connectedExchanges.has(name) || view.getAlternateExchange(name) !== undefined) continue;
    const unused = boundExchanges.has(name)
      ? ", and the alternate of the exchange before it is not used"
      : "";
    const fix = "Bind a queue to it, or list it under `external.exchanges` if others do.";
    yield createFinding(
      "exchange-dead-end",
      origin.path,
      `leads to no queue, so its messages are confirmed and dropped${unused}`,
      fix,
    );
  }
}

function* checkBuiltInExchanges({ config, view }: RuleContext): Findings {
  for (const name of BUILT_IN_EXCHANGES.keys()) {
    const exchangeConfig = config.exchanges[name];
    if (!exchangeConfig) continue;
    const { type, durable, autoDelete, alternate, delays, arguments: table } = exchangeConfig;
    const retyped = type !== "direct" && type !== BUILT_IN_EXCHANGES.get(name);
    if (!retyped && durable && !autoDelete && !alternate && !delays && Object.keys(table).length === 0)
      continue;
    const message = "a built-in exchange cannot be changed, so these settings would do nothing";
    yield createFinding(
      "name-refused",
      ["vhosts", view.name, "exchanges", name],
      message,
      "Give it only `bindings`, or use an exchange of your own.",
    );
  }
}

export function* checkExchanges(context: RuleContext): Findings {
  const exchanges = [...context.view.exchanges.values()].filter(({ origin }) => !origin.generated);
  for (const exchange of exchanges) {
    yield* checkPluginType(exchange, context.target);
    yield* checkDeclaration(exchange, context.target);
  }
  yield* checkAlternates(context, exchanges);
  yield* checkDeadEnds(context, exchanges);
  yield* checkBuiltInExchanges(context);
}
