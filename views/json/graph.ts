import type { Diagram } from "../graph/diagram.ts";

/** The output of `warren graph --json`. The rendered diagram is under the name of its `format`. */
export const toGraphJson = ({ nodes, edges }: Diagram, format: "mermaid" | "svg", rendered: string) => ({
  boxes: nodes.map(({ id, vhost, name, kind, detail }) => ({ id, vhost, name, kind, detail })),
  arrows: edges.map(({ from, to, kind, labels }) => ({ from, to, kind, labels })),
  [format]: rendered,
});
