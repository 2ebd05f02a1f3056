import { groupByEach } from "../../util/collections.ts";
import { toCanonicalJson } from "../../util/hash.ts";
import type { Binding, Table } from "../model/objects.ts";
import { ANY_VALUE } from "../model/objects.ts";

/** Returns the bindings of an exchange that match a message's routing keys and headers. */
export type Matcher = (keys: string[], createHeadersMatcher: Table) => Binding[];

export const splitRoutingKey = (key: string): string[] => (key === "" ? [] : key.split("."));

function createDirectMatcher(bindings: Binding[]): Matcher {
  const byKey = Map.groupBy(bindings, ({ key }) => key);
  return (keys) => keys.flatMap((key) => byKey.get(key) ?? []);
}

class Trie {
  readonly next = new Map<string, Trie>();
  readonly bindings: Binding[] = [];
  readonly isHashWildcard;
  /** The node of a `#` wildcard matches any number of further words. */
  constructor(isHashWildcard = false) {
    this.isHashWildcard = isHashWildcard;
  }
}

/** A set grows while it is iterated, so this also follows `#` after `#`. */
function withEmptyHashes(nodes: Set<Trie>): Set<Trie> {
  for (const node of nodes) {
    const hash = node.next.get("#");
    if (hash) nodes.add(hash);
  }
  return nodes;
}

function createTopicMatcher(bindings: Binding[]): Matcher {
  const root = new Trie();
  for (const binding of bindings) {
    let node = root;
    for (const word of splitRoutingKey(binding.key)) {
      const child = node.next.get(word) ?? new Trie(word === "#");
      node.next.set(word, child);
      node = child;
    }
    node.bindings.push(binding);
  }
  return (keys) =>
    keys.flatMap((key) => {
      let nodes = withEmptyHashes(new Set([root]));
      for (const word of splitRoutingKey(key)) {
        const nextNodes = [...nodes].flatMap((node) => [
          node.next.get(word),
          node.next.get("*"),
          node.isHashWildcard && node,
        ]);
        nodes = withEmptyHashes(new Set(nextNodes.filter((node) => node instanceof Trie)));
      }
      return [...nodes].flatMap((node) => node.bindings);
    });
}

export const MATCH_MODES = ["all", "any", "all-with-x", "any-with-x"];

/** A headers binding's mode, and the arguments that it compares. */
export function parseHeadersBinding({ arguments: { "x-match": stated = "all", ...rest } }: Binding) {
  const mode = String(stated);
  const compared = Object.entries(rest).filter(
    ([name]) => mode.endsWith("-with-x") || !name.startsWith("x-"),
  );
  return { needsAll: mode.startsWith("all"), compared };
}

const getHeaderId = (name: string, value: unknown) => toCanonicalJson([name, value]);

function createHeadersMatcher(bindings: Binding[]): Matcher {
  const tests = bindings.map((binding, rank) => {
    const { needsAll, compared } = parseHeadersBinding(binding);
    return { binding, rank, needsAll, wanted: compared.map(([name, value]) => getHeaderId(name, value)) };
  });
  const testsByHeader = groupByEach(tests, ({ wanted: headerIds }) => headerIds);
  const countBindings = (id: string) => testsByHeader.get(id)?.length ?? 0;
  // An `all` binding is indexed by its rarest header, or by "" if it has none.
  const testsByRarestHeader = groupByEach(tests, ({ needsAll, wanted: headerIds }) =>
    needsAll ? [headerIds.toSorted((a, b) => countBindings(a) - countBindings(b))[0] ?? ""] : headerIds,
  );
  return (_, messageHeaders) => {
    const present = new Set(
      Object.entries(messageHeaders).flatMap(([name, value]) => [
        getHeaderId(name, value),
        getHeaderId(name, ANY_VALUE),
      ]),
    );
    return [...new Set(["", ...present].flatMap((id) => testsByRarestHeader.get(id) ?? []))]
      .filter(({ needsAll, wanted: headerIds }) => !needsAll || headerIds.every((id) => present.has(id)))
      .sort((a, b) => a.rank - b.rank)
      .map(({ binding }) => binding);
  };
}

const createFanoutMatcher =
  (bindings: Binding[]): Matcher =>
  () =>
    bindings;

/** By exchange type. Other types select a binding by hash, at random or by a plugin's rules. */
export const MATCHERS: ReadonlyMap<string, (bindings: Binding[]) => Matcher> = new Map([
  ["direct", createDirectMatcher],
  ["topic", createTopicMatcher],
  ["headers", createHeadersMatcher],
  ["fanout", createFanoutMatcher],
  ["x-recent-history", createFanoutMatcher],
]);
