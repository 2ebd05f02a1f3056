import { COLLECTION_STYLE, dump, type Node, visit } from "js-yaml";
import type { Table } from "../model/objects.ts";

const MAX_FLOW_WIDTH = 80;

/** Short mappings and lists of plain values go on one line, as people write them. */
function applyFlowStyle(node: Node): void {
  if (node.kind !== "mapping" && node.kind !== "sequence") return;
  const parts = node.kind === "mapping" ? node.items.flatMap(({ key, value }) => [key, value]) : node.items;
  const width = parts.reduce(
    (sum, part) => sum + (part.kind === "scalar" ? part.value.length + 2 : Infinity),
    0,
  );
  if (width <= MAX_FLOW_WIDTH) node.style = COLLECTION_STYLE.FLOW;
}

export const toYaml = (topology: Table): string =>
  dump(topology, {
    noRefs: true,
    lineWidth: -1,
    quoteStyle: "double",
    flowBracketPadding: true,
    transform: (documents) => visit(documents, applyFlowStyle),
  });
