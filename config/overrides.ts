// Warnings for a later file that changes an earlier file's objects in a way that its author may not have seen.
import { formatTruncatedList, quoteName } from "../util/text.ts";
import type { Finding } from "./findings.ts";
import { listEntries } from "./layers.ts";
import { getNode, type Node, toComparableText } from "./yaml/tree.ts";

const ADDITIVE_FIX =
  "Put the files in a directory, which adds them up, or silence this if the override is intended.";

const getScalarText = (node: Node | undefined) => (node ? toComparableText(node) : '""');

function describeBinding(binding: Node): string {
  const table = getNode(binding, ["arguments"]);
  return `${getScalarText(getNode(binding, ["exchange"]))} with key ${getScalarText(getNode(binding, ["key"]))}${table ? ` and arguments ${toComparableText(table)}` : ""}`;
}

function* checkReplacedBindings(base: Node, vhost: string, override: Node): Generator<Finding> {
  for (const section of ["queues", "exchanges"]) {
    for (const [name, object] of listEntries(override, [section])) {
      const path = ["vhosts", vhost, section, name, "bindings"];
      const [before, after] = [getNode(base, path), getNode(object, ["bindings"])];
      // `null` and an empty list state the removal.
      if (before?.kind !== "list" || after?.kind !== "list" || after.items.length === 0) continue;
      const removed = new Set(before.items.map(describeBinding)).difference(
        new Set(after.items.map(describeBinding)),
      );
      if (removed.size === 0) continue;
      yield {
        severity: "warning",
        rule: "bindings-replaced",
        path,
        message: `replaces the list in ${before.file}:${before.line}, and so removes the binding from ${formatTruncatedList([...removed])}`,
        fix: `Repeat those bindings here, or rename this ${section.slice(0, -1)}. ${ADDITIVE_FIX}`,
        file: after.file,
        line: after.line,
      };
    }
  }
}

function* checkLeakingDefaults(base: Node, vhost: string, override: Node): Generator<Finding> {
  const earlierQueues = new Map(listEntries(base, ["vhosts", vhost, "queues"]));
  const ownQueues = new Map(listEntries(override, ["queues"]));
  // If a file adds no queue, its defaults can only be meant for those of earlier files.
  if (ownQueues.keys().every((name) => earlierQueues.has(name))) return;
  for (const [field, node] of listEntries(override, ["defaults"])) {
    const path = ["vhosts", vhost, "defaults", field];
    const earlierDefault = getNode(base, path);
    if (earlierDefault && toComparableText(earlierDefault) === toComparableText(node)) continue;
    // A queue's own mapping is merged with the default, and any other value replaces it.
    const isMerged = ["arguments", "alerts", "silence"].includes(field);
    const affected = [...earlierQueues].filter(
      ([name, queue]) => !ownQueues.has(name) && (isMerged || !getNode(queue, [field])),
    );
    if (!affected[0]) continue;
    yield {
      severity: "warning",
      rule: "defaults-override",
      path,
      message: `also changes queues of earlier files, such as ${affected[0][1].file}: ${formatTruncatedList(affected.map(([name]) => quoteName(name)))}`,
      fix: `Set \`${field}\` on this file's queues. ${ADDITIVE_FIX}`,
      file: node.file,
      line: node.line,
    };
  }
}

/** `base` is the result of the layers before `override`. */
export const checkOverrides = (base: Node, override: Node): Finding[] =>
  listEntries(override, ["vhosts"]).flatMap(([vhost, node]) => [
    ...checkReplacedBindings(base, vhost, node),
    ...checkLeakingDefaults(base, vhost, node),
  ]);
