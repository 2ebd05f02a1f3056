import { writeFile } from "node:fs/promises";
import { UserError } from "../../util/errors.ts";
import { buildDiagram, selectSubgraph } from "../../views/graph/diagram.ts";
import { toMermaid } from "../../views/graph/mermaid.ts";
import { toGraphJson } from "../../views/json/graph.ts";
import type { TopologyOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { createUnknownNameError, openVhostViews } from "./vhost-views.ts";

interface GraphOptions extends TopologyOptions {
  format?: "mermaid" | "svg";
  output?: string;
  vhost?: string;
  around?: string;
  all?: boolean;
}

export async function runGraph(files: string[], options: GraphOptions): Promise<void> {
  const { output, around: focus, format = /\.svg$/i.test(output ?? "") ? "svg" : "mermaid" } = options;
  const fullDiagram = buildDiagram((await openVhostViews(files, options)).views, options.all);
  const diagram = focus === undefined ? fullDiagram : selectSubgraph(fullDiagram, focus);
  if (focus !== undefined && diagram.nodes.length === 0)
    throw createUnknownNameError(
      "queue or exchange",
      focus,
      fullDiagram.nodes.map(({ name }) => name),
    );
  const rendered =
    format === "svg" ? await (await import("../../views/graph/svg.ts")).toSvg(diagram) : toMermaid(diagram);
  if (output) {
    await writeFile(output, `${rendered}\n`).catch((error) => {
      throw new UserError(`Cannot write ${output}: ${error.message}`);
    });
  }
  printResult(options, toGraphJson(diagram, format, rendered), () => (output ? "" : rendered));
}
