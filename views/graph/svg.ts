import { instance } from "@viz-js/viz";
import { UserError } from "../../util/errors.ts";
import { escapeControlCharacters } from "../../util/text.ts";
import { COLOURS, type Diagram, type GraphEdge, type GraphNode } from "./diagram.ts";

/** Layout time grows faster than the element count, and a larger diagram is unreadable. */
const MAX_ELEMENTS = 3000;
/** One of the few fonts whose widths Graphviz knows. */
const FONT = "Helvetica";

/** For Graphviz's HTML-like labels, which also expand backslash sequences such as \N. */
const escapeLabel = (text: string) =>
  escapeControlCharacters(text)
    .replace(/[&<>"'[\]]/g, (char) => `&#${char.charCodeAt(0)};`)
    .replaceAll("\\", "\\\\");

function toGraphvizNode({ id, name, kind, detail }: GraphNode) {
  const html = `${escapeLabel(name)}<br/><font point-size="9" color="#4a5568">${escapeLabel(detail)}</font>`;
  const style =
    kind === "exchange" ? "filled,rounded,bold" : kind === "external" ? "filled,rounded,dashed" : "filled";
  return {
    name: id,
    attributes: { label: { html }, style, fillcolor: COLOURS[kind].fill, color: COLOURS[kind].stroke },
  };
}

const EDGE_STYLES: Record<GraphEdge["kind"], { style: string; color: string }> = {
  binding: { style: "solid", color: "#4a5568" },
  deadLetter: { style: "dashed", color: COLOURS.deadLetters.stroke },
  alternate: { style: "dotted", color: COLOURS.exchange.stroke },
};

function toGraphvizEdge({ from, to, kind, labels }: GraphEdge) {
  const label = labels.length > 0 ? { html: ` ${labels.map(escapeLabel).join("<br/>")} ` } : "";
  return {
    tail: from,
    head: to,
    attributes: { ...EDGE_STYLES[kind], fontcolor: EDGE_STYLES[kind].color, label },
  };
}

export async function toSvg({ nodes, edges }: Diagram): Promise<string> {
  if (nodes.length + edges.length > MAX_ELEMENTS)
    throw new UserError(
      `The diagram has more than ${MAX_ELEMENTS} nodes and edges. Narrow it with --vhost or --around.`,
    );
  const subgraphs = [...Map.groupBy(nodes, ({ vhost }) => vhost)].map(([vhost, vhostNodes], index) => ({
    name: `cluster_${index}`,
    graphAttributes: {
      label: { html: `vhost ${escapeLabel(vhost)}` },
      labeljust: "l",
      style: "rounded",
      color: "#cbd5e0",
      margin: 14,
    },
    nodes: vhostNodes.map(toGraphvizNode),
  }));
  const graph = {
    name: "topology",
    graphAttributes: {
      rankdir: "LR",
      fontname: FONT,
      fontsize: 13,
      nodesep: 0.14,
      ranksep: 0.45,
      bgcolor: "white",
    },
    nodeAttributes: { shape: "box", fontname: FONT, fontsize: 12, margin: "0.14,0.05", height: 0.4 },
    edgeAttributes: { tailport: "e", fontname: FONT, fontsize: 10, arrowsize: 0.7 },
    subgraphs,
    edges: edges.map(toGraphvizEdge),
  };
  const svg = (await instance()).renderString(graph, { format: "svg" });
  return svg.slice(svg.indexOf("<svg")).replace(">", ">\n<title>RabbitMQ topology</title>").trimEnd();
}
