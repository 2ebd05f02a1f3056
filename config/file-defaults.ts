// In a directory or glob, a file's `defaults` apply only to the queues that the same file declares.
import { getOwnProperty } from "../util/collections.ts";
import { recoverValidInput } from "./error-recovery.ts";
import type { Finding, Path } from "./findings.ts";
import { validateInput } from "./issues.ts";
import { type Layer, listEntries } from "./layers.ts";
import { type QueueDefaults, queueDefaults } from "./queue.ts";
import { Shape } from "./shape.ts";
import type { TopologyConfig } from "./topology.ts";
import { findSourceLocation, getNode, isNull, mergeTrees, type Node } from "./yaml/tree.ts";
import { toPlainValues } from "./yaml/values.ts";

export interface FileDefaults {
  vhost: string;
  queueNames: string[];
  defaults: QueueDefaults;
  findings: Finding[];
}

const EMPTY_MAPPING: Node = { kind: "mapping", entries: new Map() };

/** `node` without anything that is neither an ancestor nor a descendant of `path`. */
function pruneTree(node: Node, [key, ...rest]: string[]): Node {
  if (key === undefined || node.kind !== "mapping") return node;
  const child = node.entries.get(key);
  return { ...node, entries: new Map(child ? [[key, pruneTree(child, rest)]] : []) };
}

function parseDefaults(node: Node, basePath: Path) {
  const { value, findings: scalarFindings } = toPlainValues(node, new Shape(queueDefaults));
  const { data, findings: schemaFindings } = validateInput(queueDefaults, value);
  const recovered = data ? undefined : recoverValidInput(queueDefaults, value, schemaFindings);
  return {
    defaults: data ?? recovered?.value ?? {},
    findings: [...scalarFindings, ...schemaFindings].map((finding) => ({
      ...finding,
      ...findSourceLocation(node, finding.path),
      path: [...basePath, ...finding.path],
    })),
  };
}

/** A file's defaults override those of earlier layers, and those of later layers override them. */
export function resolveFileDefaults(layers: Layer[]): FileDefaults[] {
  return layers.flatMap((layer) =>
    layer.parts.flatMap((part) =>
      listEntries(part, ["vhosts"]).flatMap(([vhost, vhostNode]): FileDefaults[] => {
        const ownNode = getNode(vhostNode, ["defaults"]);
        if (!ownNode) return [];
        const path = ["vhosts", vhost, "defaults"];
        const merged = layers
          .map((other) => pruneTree(other === layer ? part : other.root, path))
          .reduce(mergeTrees);
        const node = getNode(merged, path);
        const parsed = parseDefaults(node && !isNull(node) ? node : EMPTY_MAPPING, path);
        const queueNames = listEntries(vhostNode, ["queues"]).map(([name]) => name);
        if (queueNames.length === 0)
          parsed.findings.push({
            severity: "warning",
            rule: "defaults-unused",
            path,
            message: "in a directory or glob, these apply only to this file's queues, and it has none",
            fix: "List this file on its own, before the directory or glob.",
            file: ownNode.file,
            line: ownNode.line,
          });
        return [{ vhost, queueNames, ...parsed }];
      }),
    ),
  );
}

/** Changes `config` in place. */
export function assignFileDefaults(config: TopologyConfig, fileDefaults: FileDefaults[]): void {
  for (const { vhost, queueNames, defaults } of fileDefaults) {
    const queues = getOwnProperty(config.vhosts, vhost)?.queues ?? {};
    for (const name of queueNames)
      Object.assign(getOwnProperty(queues, name) ?? {}, { fileDefaults: defaults });
  }
}
