// Evaluates the broker's PCRE patterns with JavaScript's engine, in bounded time.
import { createContext, Script } from "node:vm";
import { UserError } from "../../util/errors.ts";
import { quoteName } from "../../util/text.ts";

export type NameMatcher = (name: string) => boolean;

/** CPU time for one name. The broker's step limit ends a match sooner, and the broker then reports no match. */
const MATCH_TIMEOUT_MS = 100;
/** CPU time for all the slow matches of one pattern. */
const PATTERN_TIMEOUT_MS = 5000;
const SLOW_MATCH_MS = 2;

/** Unlike `RegExp.escape`, leaves letters and hyphens as they are. Brokers store the result. */
export const escapePattern = (text: string) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

const POSIX_CLASSES: Record<string, string> = {
  alnum: "a-zA-Z0-9",
  alpha: "a-zA-Z",
  digit: "0-9",
  lower: "a-z",
  punct: "!-/:-@\\[-`{-~",
  space: "\\s",
  upper: "A-Z",
  word: "\\w",
  xdigit: "0-9a-fA-F",
};
const PCRE_EQUIVALENTS: Record<string, string> = {
  "\\A": "^",
  "\\z": "$",
  "\\Z": "$",
  "(?P<": "(?<",
  "(?>": "(?:",
};
const PCRE_TOKEN = /\\Q(.*?)(?:\\E|$)|\\.|\[\^?(?:\[:\w+:\]|\\.|[^\]\\])+\]|\(\?P<|\(\?>|([*+?}])\+/gs;

/** Translates PCRE syntax that JavaScript lacks. Atomic groups and possessive quantifiers become ordinary ones. */
function fromPcre(pattern: string): string {
  return pattern.replace(PCRE_TOKEN, (token, quoted?: string, quantifier?: string) => {
    if (quoted !== undefined) return escapePattern(quoted);
    return (
      quantifier ??
      PCRE_EQUIVALENTS[token] ??
      token.replace(/\[:(\w+):\]/g, (match, name) => POSIX_CLASSES[name] ?? match)
    );
  });
}

/** Returns one character for each UTF-8 byte of `text`, because the broker matches bytes. */
const toByteString = (text: string) =>
  Buffer.byteLength(text) === text.length ? text : Buffer.from(text).toString("latin1");

/** True unless the pattern has too few repetitions and groups to backtrack for long on a name of 255 bytes. */
function canBacktrackExcessively({ source }: RegExp): boolean {
  const countMatches = (syntax: RegExp) => source.match(syntax)?.length ?? 0;
  return /\)[*+{]/.test(source) || countMatches(/[*+{]/g) > 2 || countMatches(/[(?]/g) > 4;
}

function getCpuTimeMs(): number {
  const { user, system } = process.threadCpuUsage();
  return (user + system) / 1000;
}

/** Only `node:vm` can interrupt a match. Its timeout is wall-clock time, so a match that got too little CPU is retried. */
function createBoundedMatcher(pattern: string, expression: RegExp): NameMatcher {
  const context = createContext({ expression, subject: "" });
  const script = new Script("expression.test(subject)");
  const resultsByName = new Map<string, boolean>();
  let slowMatchTotalMs = 0;

  function matchName(name: string, timeout: number): boolean {
    const startMs = getCpuTimeMs();
    let result: boolean | undefined;
    context.subject = toByteString(name);
    try {
      result = script.runInContext(context, { timeout });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    }
    const elapsedMs = getCpuTimeMs() - startMs;
    if (elapsedMs > SLOW_MATCH_MS) slowMatchTotalMs += elapsedMs;
    if (slowMatchTotalMs > PATTERN_TIMEOUT_MS) {
      throw new UserError(
        `Timed out after ${PATTERN_TIMEOUT_MS / 1000} s evaluating the pattern ${quoteName(pattern)}, which backtracks excessively on names such as ${quoteName(name)}. Remove its nested quantifiers: write [\\w.]+ instead of (\\w+\\.?)+.`,
      );
    }
    return result ?? (elapsedMs < MATCH_TIMEOUT_MS && matchName(name, timeout * 2));
  }
  return (name) => resultsByName.getOrInsertComputed(name, () => matchName(name, 1.2 * MATCH_TIMEOUT_MS));
}

const boundedMatchersByPattern = new Map<string, NameMatcher>();

/** Returns undefined if `pattern` does not compile. The matcher throws a UserError after `PATTERN_TIMEOUT_MS`. */
export function compileRegularExpression(pattern: string): NameMatcher | undefined {
  const [, anchor = "", flags = "", body = pattern] = /^(\^?)\(\?([ims]+)\)(.*)$/s.exec(pattern) ?? [];
  let expression: RegExp;
  try {
    expression = new RegExp(toByteString(fromPcre(anchor + body)), flags);
  } catch {
    return undefined;
  }
  return canBacktrackExcessively(expression)
    ? boundedMatchersByPattern.getOrInsertComputed(pattern, () => createBoundedMatcher(pattern, expression))
    : (name) => expression.test(toByteString(name));
}
