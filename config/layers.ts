// Each entry of a list of topology files is one layer: a file, or the files of a directory or glob.
import { globSync, statSync } from "node:fs";
import { join } from "node:path";
import { UserError } from "../util/errors.ts";
import type { Finding } from "./findings.ts";
import { getNode, isEmpty, type Node, toComparableText } from "./yaml/tree.ts";

const isDirectory = (path: string) => statSync(path, { throwIfNoEntry: false })?.isDirectory();

/** The files of a directory or glob in sorted order, or undefined if `entry` names one file. */
export function listAdditiveFiles(entry: string): string[] | undefined {
  const isExistingDirectory = isDirectory(entry);
  if (isExistingDirectory === false || (!isExistingDirectory && !/[*?[{]/.test(entry))) return undefined;
  const matches = isExistingDirectory
    ? globSync("**/*.{yaml,yml,json}", { cwd: entry }).map((file) => join(entry, file))
    : globSync(entry);
  const files = matches.filter((file) => !isDirectory(file)).sort();
  // An empty topology would remove every object.
  if (files.length === 0) throw new UserError(`${entry} matches no topology file.`);
  return files;
}

const OBJECT_SECTIONS = [
  "exchanges",
  "queues",
  "policies",
  "operatorPolicies",
  "shovels",
  "federation",
  "retired",
];

/** Whether `path` names an object, which only one file of a layer may define. */
function isObjectPath([section, name, subsection, ...rest]: string[]): boolean {
  if (section === "users") return name !== undefined;
  if (section !== "vhosts" || subsection === undefined) return false;
  return subsection === "parameters"
    ? rest.length === 2
    : OBJECT_SECTIONS.includes(subsection) && rest.length === 1;
}

/** Whether any file may set `path` with no conflict: editor hints, anchors, and the reasons in a vhost's `silence`. */
const isAnnotationPath = ([section = "", , subsection, rule]: string[]) =>
  section === "$schema" || section.startsWith("x-") || (subsection === "silence" && rule !== undefined);

function addTrees(first: Node, second: Node, path: string[], findings: Finding[]): Node {
  const isObject = isObjectPath(path);
  if (!isObject) {
    if (isEmpty(first)) return second;
    if (isEmpty(second) || isAnnotationPath(path)) return first;
    if (first.kind === "mapping" && second.kind === "mapping") {
      const entries = new Map(first.entries);
      for (const [key, node] of second.entries) {
        const existing = entries.get(key);
        entries.set(key, existing ? addTrees(existing, node, [...path, key], findings) : node);
      }
      return { ...first, entries };
    }
    if (first.kind === "list" && second.kind === "list" && (path[2] === "external" || path[2] === "expect"))
      return { ...first, items: [...first.items, ...second.items] };
    if (toComparableText(first) === toComparableText(second)) return first;
  }
  findings.push({
    severity: "error",
    rule: "duplicate-definition",
    path,
    message: `${isObject ? "is also defined" : "has another value"} in ${first.file}:${first.line}, and the files of a directory or glob cannot override each other`,
    fix: isObject ? "Rename one of them, or keep one definition." : "Set it in one file.",
    file: second.file,
    line: second.line,
  });
  return first;
}

const withEntries = (node: Node, transform: (entries: [string, Node][]) => [string, Node][]): Node =>
  node.kind === "mapping" ? { ...node, entries: new Map(transform([...node.entries])) } : node;

const withChild = (node: Node, key: string, transform: (child: Node) => Node): Node =>
  withEntries(node, (entries) =>
    entries.map(([name, child]) => [name, name === key ? transform(child) : child]),
  );

const removeDefaults = (root: Node): Node =>
  withChild(root, "vhosts", (vhosts) =>
    withEntries(vhosts, (entries) =>
      entries.map(([name, vhost]) => [
        name,
        withEntries(vhost, (fields) => fields.filter(([field]) => field !== "defaults")),
      ]),
    ),
  );

export interface Layer {
  /** For an additive layer, the sum of its files without their `defaults`. */
  root: Node;
  /** The files of an additive layer. */
  parts: Node[];
}

/** Adds up the files of a directory or glob. Conflicts are appended to `findings`. */
export const createAdditiveLayer = (parts: Node[], findings: Finding[]): Layer => ({
  root: parts.map(removeDefaults).reduce((sum, part) => addTrees(sum, part, [], findings)),
  parts,
});

/** The entries of the mapping at `path`, or none. */
export function listEntries(root: Node | undefined, path: string[]): [string, Node][] {
  const node = getNode(root, path);
  return node?.kind === "mapping" ? [...node.entries] : [];
}
