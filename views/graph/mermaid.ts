import { escapeControlCharacters } from "../../util/text.ts";
import { COLOURS, type Diagram, type GraphEdge, type GraphNode } from "./diagram.ts";

/** Anything that Mermaid could read as syntax, HTML or Markdown becomes a character reference. */
const escapeLabel = (text: string) =>
  escapeControlCharacters(text).replace(
    /[^\p{L}\p{N} .,/=_-]|(?<![\p{L}\p{N}])_|^-|(?<=^\d+)\.(?= )/gu,
    (char) => `#${char.codePointAt(0)};`,
  );

const quoteLabel = (lines: string[]) => `"${lines.map(escapeLabel).join("<br>")}"`;

function formatNode({ id, name, kind, detail }: GraphNode): string {
  const text = quoteLabel([name, detail]);
  return `    ${id}${kind === "exchange" || kind === "external" ? `([${text}])` : `[${text}]`}:::${kind}`;
}

function formatEdge({ from, to, kind, labels }: GraphEdge): string {
  const lines = kind === "deadLetter" ? ["dead letters", ...labels] : labels;
  return `  ${from} ${kind === "binding" ? "-->" : "-.->"}${lines.length > 0 ? `|${quoteLabel(lines)}|` : ""} ${to}`;
}

export function toMermaid({ nodes, edges }: Diagram): string {
  const vhosts = [...Map.groupBy(nodes, ({ vhost }) => vhost)].flatMap(([vhost, vhostNodes], index) => [
    `  subgraph v${index}[${quoteLabel([`vhost ${vhost}`])}]`,
    "    direction LR",
    ...vhostNodes.map(formatNode),
    "  end",
  ]);
  const styles = Object.entries(COLOURS).map(
    ([kind, { fill, stroke }]) => `  classDef ${kind} fill:${fill},stroke:${stroke},color:#1a202c`,
  );
  return ["flowchart LR", ...vhosts, ...edges.map(formatEdge), ...styles].join("\n");
}
