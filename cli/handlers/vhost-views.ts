import { createVhostViews } from "../../topology/analysis/vhost-view.ts";
import { expandTopology } from "../../topology/expand/index.ts";
import { UserError } from "../../util/errors.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import { quoteName } from "../../util/text.ts";
import { openOfflineTopology } from "../context.ts";
import type { TopologyOptions } from "../options.ts";

export function createUnknownNameError(kind: string, name: string, knownNames: Iterable<string>): UserError {
  return new UserError(
    `The topology has no ${kind} ${quoteName(name)}. ${formatSuggestion(name, knownNames) ?? ""}`.trim(),
  );
}

/** The topology's vhosts, or the named one. Rules are not applied, so that an invalid topology can be inspected. */
export async function openVhostViews(files: string[], options: TopologyOptions & { vhost?: string }) {
  const { topology, target, stack } = await openOfflineTopology(files, options);
  const views = createVhostViews(expandTopology(topology.config, target, stack?.owner).model, target.version);
  if (options.vhost === undefined) return { views: [...views.values()], target };
  const view = views.get(options.vhost);
  if (!view) throw createUnknownNameError("vhost", options.vhost, views.keys());
  return { views: [view], target };
}
