// Builds regular expressions that match exactly a list of names, in syntax that the broker and JavaScript share.
import { compileRegularExpression, escapePattern, type NameMatcher } from "./regular-expressions.ts";

const MAX_NAME_LENGTH = 255;
/** `parseExactPattern` gives up on a pattern that stands for more names. */
const MAX_PARSED_NAMES = 20_000;
/** The broker refuses groups that are nested more than 250 deep. */
const MAX_GROUP_DEPTH = 32;

const joinAlternatives = (alternatives: string[]) =>
  alternatives.length > 1 ? `(?:${alternatives.join("|")})` : alternatives.join("");

/** Returns `name` up to and including its first separator. */
const getFirstWord = (name: string) => name.slice(0, name.search(/[._:/-]/) + 1 || undefined);

function buildWordTrie(names: readonly string[], depth: number): string {
  if (depth === 0) return joinAlternatives(names.map(escapePattern));
  const alternatives = [...Map.groupBy(names, getFirstWord)].map(([word, group]) => {
    if (group.length === 1) return escapePattern(group[0] as string);
    const suffixes = group.map((name) => name.slice(word.length));
    return escapePattern(word) + buildWordTrie(suffixes, depth - 1);
  });
  return joinAlternatives(alternatives);
}

function buildCharacterTrie(names: readonly string[], remainingDepth: number): string {
  if (names.length === 1 || remainingDepth === 0) return joinAlternatives(names.map(escapePattern));
  const branches = Map.groupBy(names, ([firstCharacter = ""]) => firstCharacter);
  const depth = remainingDepth - Number(branches.size > 1);
  const alternatives: string[] = [];
  const charactersByTail = new Map<string, string>();
  for (const [character, group] of branches) {
    const suffixes = group.map((name) => name.slice(character.length));
    const tail = buildCharacterTrie(suffixes, depth);
    // The broker matches bytes, so a character class can hold only ASCII.
    if (/[a-zA-Z\d]/.test(character))
      charactersByTail.set(tail, (charactersByTail.get(tail) ?? "") + character);
    else alternatives.push(escapePattern(character) + tail);
  }
  for (const [tail, characters] of charactersByTail)
    alternatives.push((characters.length > 1 ? `[${characters}]` : characters) + tail);
  return joinAlternatives(alternatives);
}

/** Lists `names` in full, as in `^(?:orders\.new|orders\.paid)$`. */
export const buildExactPattern = (names: readonly string[]): string => `^${buildWordTrie(names, 0)}$`;

/** Writes the leading words that `names` share once, as in `^orders\.(?:new|paid)$`. */
export const buildCompactPattern = (names: readonly string[]): string => `^${buildWordTrie(names, 4)}$`;

/** The shortest form and the hardest to read, as in `^shard[123]\.(?:new|paid)$`. */
export const buildMinifiedPattern = (names: readonly string[]): string =>
  `^${buildCharacterTrie([...new Set(names)].sort(), MAX_GROUP_DEPTH)}$`;

const EXACT_PATTERN_TOKEN = /\(\?:|[|)]|\[[a-zA-Z\d]+\]|(?:\\[^a-zA-Z\d]|[^\\^$.*+?()[\]{}|])+/gy;

/** Returns the names that `pattern` matches, or undefined if it uses syntax that the builders above do not. */
export function parseExactPattern(pattern: string): string[] | undefined {
  if (!pattern.startsWith("^") || !pattern.endsWith("$")) return undefined;
  const body = pattern.slice(1, -1);
  const tokens = body.match(EXACT_PATTERN_TOKEN) ?? [];
  if (tokens.join("") !== body) return undefined;
  const openGroups: { prefixes: string[]; completed: string[] }[] = [];
  let names = [""];
  for (const token of tokens) {
    const group = openGroups.at(-1);
    if (token === "(?:") {
      openGroups.push({ prefixes: names, completed: [] });
    } else if (token === "|" || token === ")") {
      if (!group || group.completed.push(...names) > MAX_PARSED_NAMES) return undefined;
      names = token === "|" ? group.prefixes : group.completed;
      if (token === ")") openGroups.pop();
    } else {
      const suffixes = token.startsWith("[") ? [...token.slice(1, -1)] : [token.replace(/\\(.)/gs, "$1")];
      if (names.length * suffixes.length > MAX_PARSED_NAMES) return undefined;
      names = names.flatMap((name) => suffixes.map((suffix) => name + suffix));
    }
  }
  return openGroups.length === 0 && names.every(({ length }) => length <= MAX_NAME_LENGTH)
    ? names
    : undefined;
}

/** Returns a function that tests names as the broker does, or undefined if `pattern` does not compile. */
export function compilePattern(pattern: string): NameMatcher | undefined {
  const names = new Set(parseExactPattern(pattern));
  return names.size > 0 ? (name) => names.has(name) : compileRegularExpression(pattern);
}
