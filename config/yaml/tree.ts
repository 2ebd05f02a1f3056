import type { Finding, Path } from "../findings.ts";

/** Where a value's key, or a list's item, was written. Values given by a program have no location. */
export interface SourceLocation {
  file?: string;
  line?: number;
}

/** A document as it was written. An unquoted scalar stays text until the schema says what it should be. */
export type Node = SourceLocation &
  (
    | { kind: "mapping"; entries: Map<string, Node> }
    | { kind: "list"; items: Node[] }
    | { kind: "unquoted"; text: string }
    | { kind: "value"; value: unknown }
  );

export const isEmpty = (node: Node) => node.kind === "unquoted" && node.text === "";
export const isNull = (node: Node) => node.kind === "value" && node.value === null;

export function toTree(value: unknown): Node {
  if (Array.isArray(value)) return { kind: "list", items: value.map(toTree) };
  if (typeof value !== "object" || value === null) return { kind: "value", value };
  const definedEntries = Object.entries(value).filter(([, part]) => part !== undefined);
  return { kind: "mapping", entries: new Map(definedEntries.map(([key, part]) => [key, toTree(part)])) };
}

/** Mappings merge, `null` removes, and anything else replaces. A `null` with nothing to remove is kept. */
export function mergeTrees(base: Node | undefined, override: Node): Node {
  if (base?.kind !== "mapping") return override;
  if (isEmpty(override)) return base;
  if (override.kind !== "mapping") return override;
  const entries = new Map(base.entries);
  for (const [key, node] of override.entries) {
    if (!(isNull(node) && entries.delete(key))) entries.set(key, mergeTrees(entries.get(key), node));
  }
  return { ...override, file: override.file ?? base.file, line: override.line ?? base.line, entries };
}

/** The node at `path`, through mappings only. */
export const getNode = (root: Node | undefined, path: readonly string[]): Node | undefined =>
  path.reduce((node, key) => (node?.kind === "mapping" ? node.entries.get(key) : undefined), root);

/** Equal for nodes that differ only in location, quoting or the order of keys. */
export function toComparableText(node: Node): string {
  if (node.kind === "list") return `[${node.items.map(toComparableText).join(", ")}]`;
  if (node.kind !== "mapping")
    return JSON.stringify(node.kind === "unquoted" ? node.text : String(node.value));
  const entries = [...node.entries].map(
    ([key, child]) => `${JSON.stringify(key)}: ${toComparableText(child)}`,
  );
  return `{${entries.sort().join(", ")}}`;
}

/** The location of `path`, or else of its nearest ancestor that was written. */
export function findSourceLocation(root: Node, path: Path): SourceLocation {
  let node = root;
  for (const key of path) {
    const child =
      node.kind === "mapping"
        ? node.entries.get(String(key))
        : node.kind === "list"
          ? node.items[Number(key)]
          : undefined;
    if (!child) break;
    node = child;
  }
  return node.file === undefined ? {} : { file: node.file, line: node.line };
}

export const locateFinding = (root: Node, finding: Finding): Finding =>
  finding.file === undefined ? { ...finding, ...findSourceLocation(root, finding.path) } : finding;
