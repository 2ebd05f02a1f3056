import { formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import { MATCH_MODES, parseHeadersBinding, splitRoutingKey } from "../analysis/matchers.ts";
import type { Binding, Declared } from "../model/objects.ts";
import { getCapabilities } from "../rabbitmq/capabilities.ts";
import { createFinding, EVENT_EXCHANGE, type Findings, formatNameList, type RuleContext } from "./context.ts";

type Check = (binding: Declared<Binding>, version: string) => Findings;

const EVENT_PLUGIN = "rabbitmq_event_exchange";

const isWildcard = (word: string) => word === "*" || word === "#";

const checkDirectBinding: Check = function* ({ key, source, origin }) {
  if (!splitRoutingKey(key).some((word) => isWildcard(word) || /[*#]$/.test(word))) return;
  const message = `${quoteName(source)} is a direct exchange, so ${quoteName(key)} matches only that exact key`;
  yield createFinding(
    "direct-wildcard",
    [...origin.path, "key"],
    message,
    "Make it a topic exchange, or bind each key.",
  );
};

const checkTopicBinding: Check = function* ({ key, origin }, version) {
  const words = splitRoutingKey(key);
  const path = [...origin.path, "key"];
  const { maxHashWildcards } = getCapabilities(version);
  const hashCount = words.filter((word) => word === "#").length;
  if (hashCount > maxHashWildcards) {
    const message = `${quoteName(key)} has ${hashCount} # wildcards, and RabbitMQ ${version} refuses more than ${maxHashWildcards}`;
    yield createFinding(
      "binding-refused",
      path,
      message,
      "Replace a # with *, and add a binding for each number of words.",
    );
  }
  const mixed = words.find((word) => !isWildcard(word) && /[*#]/.test(word));
  if (mixed) {
    const message = `in ${quoteName(mixed)}, * and # are ordinary characters: a wildcard must be a whole word`;
    yield createFinding(
      "topic-wildcard",
      path,
      message,
      "Put it between dots: * is one word, and # is any number.",
    );
  }
  if (words.includes("")) {
    const message = `${quoteName(key)} has an empty word, which matches only a key that is also empty there`;
    const suggestedKey = words.map((word) => word || "*").join(".");
    yield createFinding("topic-empty-word", path, message, `Did you mean ${quoteName(suggestedKey)}?`);
  } else if (key === "") {
    yield createFinding(
      "topic-empty-word",
      path,
      "with no key, this binding matches only an empty routing key",
      'Write `key: "#"` for every message.',
    );
  }
};

const checkFanoutBinding: Check = function* ({ key, source, origin }) {
  if (key === "" || key === "#") return;
  const message = `${quoteName(source)} is a fanout exchange, so every message arrives, whatever its key`;
  yield createFinding(
    "binding-ignored",
    [...origin.path, "key"],
    message,
    "Remove the key, or change the exchange's type.",
  );
};

const checkHeadersBinding: Check = function* (binding) {
  const { "x-match": mode = "all", ...boundHeaders } = binding.arguments;
  const path = [...binding.origin.path, "arguments"];
  if (!MATCH_MODES.includes(mode as string)) {
    const fix = formatSuggestion(String(mode), MATCH_MODES) ?? `Write one of ${MATCH_MODES.join(", ")}.`;
    yield createFinding(
      "binding-refused",
      [...path, "x-match"],
      `the broker refuses the x-match ${JSON.stringify(mode)}`,
      fix,
    );
    return;
  }
  const { compared, needsAll } = parseHeadersBinding(binding);
  const skipped = Object.keys(boundHeaders).filter((name) => !compared.some(([other]) => other === name));
  if (skipped.length > 0) {
    const message = `x-match ${mode} does not compare headers that start with x-, so ${formatNameList(skipped)} is ignored`;
    yield createFinding("binding-ignored", path, message, `Write \`x-match: ${mode}-with-x\`.`);
  } else if (compared.length === 0 && (!needsAll || binding.key !== "")) {
    const message = `a headers exchange ignores routing keys, and with no headers this binding matches ${needsAll ? "every" : "no"} message`;
    yield createFinding("binding-ignored", path, message, "List the headers under `arguments`.");
  }
};

const checkConsistentHashBinding: Check = function* ({ key, origin }) {
  if (/^0*[1-9]\d*$/.test(key)) return;
  const message = "a consistent-hash exchange refuses a key that is not a weight";
  yield createFinding(
    "binding-refused",
    [...origin.path, "key"],
    message,
    "Write a whole number, such as 1.",
  );
};

const CHECK_BY_EXCHANGE_TYPE = new Map(
  Object.entries({
    direct: checkDirectBinding,
    topic: checkTopicBinding,
    fanout: checkFanoutBinding,
    headers: checkHeadersBinding,
    "x-consistent-hash": checkConsistentHashBinding,
  }),
);

export function* checkBindings(context: RuleContext): Findings {
  const { view } = context;
  for (const binding of view.bindings) {
    const { source, origin } = binding;
    if (origin.generated) continue;
    const path = [...origin.path, "exchange"];
    const type = view.getRoutingType(source);
    if (source === "" || source === "amq.default") {
      const fix = "Remove the binding: the default exchange reaches every queue by its name.";
      yield createFinding(
        "binding-source",
        path,
        "the broker refuses a binding from the default exchange",
        fix,
      );
    } else if (!context.hasObject("exchange", source)) {
      const message = `there is no exchange ${quoteName(source)}, so the broker refuses the binding`;
      yield createFinding("binding-source", path, message, context.suggestDeclaration("exchange", source));
    } else if (source === EVENT_EXCHANGE && context.target.plugins?.includes(EVENT_PLUGIN) === false) {
      const message = `the broker has no exchange ${quoteName(source)} without its plugin`;
      yield createFinding(
        "plugin-missing",
        path,
        message,
        `Add ${EVENT_PLUGIN} to the broker's \`plugins\`.`,
      );
    } else if (type) {
      yield* CHECK_BY_EXCHANGE_TYPE.get(type)?.(binding, view.version) ?? [];
      if (type === "headers" || !("x-match" in binding.arguments)) continue;
      const message = `${quoteName(source)} is a ${type} exchange, which ignores headers`;
      yield createFinding(
        "binding-ignored",
        [...origin.path, "arguments"],
        message,
        "Use a headers exchange, or remove the arguments.",
      );
    }
  }
}
