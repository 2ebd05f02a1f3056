import type { Finding, Path } from "../../config/findings.ts";
import type { TopologyConfig } from "../../config/topology.ts";
import { formatSuggestion } from "../../util/suggest.ts";
import type { Model } from "../model/objects.ts";
import { RULES, type RuleName } from "./catalogue.ts";
import { createFinding, type Findings } from "./context.ts";

const getPathId = (path: Path) => path.join("\n");

function* checkSilencedRules(
  rules: string[],
  path: Path,
  severityByRule: Map<string, Finding["severity"]>,
): Findings {
  for (const rule of rules) {
    const severity = Object.hasOwn(RULES, rule) ? RULES[rule as RuleName][0] : severityByRule.get(rule);
    const rulePath = [...path, "silence", rule];
    if (severity === "error")
      yield createFinding(
        "silence-unknown",
        rulePath,
        "this rule is an error, and cannot be silenced",
        "Remove this, and fix the cause.",
      );
    if (!severity)
      yield createFinding(
        "silence-unknown",
        rulePath,
        "there is no such rule",
        formatSuggestion(rule, Object.keys(RULES)) ?? "Copy the name from the end of the warning.",
      );
  }
}

/** Removes the warnings that an object or its parent silences. Adds findings for invalid `silence` entries. */
export function applySilence(findings: Finding[], { objects }: Model, { vhosts }: TopologyConfig): Finding[] {
  const severityByRule = new Map(findings.map(({ rule, severity }) => [rule, severity]));
  const silenced = new Map<string, Set<string>>();
  const silenceFindings: Finding[] = [];
  for (const [name, { defaults }] of Object.entries(vhosts)) {
    silenceFindings.push(
      ...checkSilencedRules(
        Object.keys(defaults.silence ?? {}),
        ["vhosts", name, "defaults"],
        severityByRule,
      ),
    );
  }
  for (const object of objects) {
    const { path, silence = {}, generated } = object.origin;
    const rules = Object.keys(silence);
    if (rules.length === 0 || generated || object.kind === "permission" || object.kind === "topicPermission")
      continue;
    silenced.set(getPathId(path), new Set(rules));
    const inherited = object.kind === "queue" ? vhosts[object.vhost]?.defaults.silence : undefined;
    silenceFindings.push(
      ...checkSilencedRules(
        rules.filter((rule) => !inherited?.[rule]),
        path,
        severityByRule,
      ),
    );
  }
  const isSilenced = ({ severity, rule, path }: Finding) =>
    severity === "warning" &&
    path.some((_, index) => silenced.get(getPathId(path.slice(0, index + 1)))?.has(rule));
  return [
    ...(silenced.size > 0 ? findings.filter((finding) => !isSilenced(finding)) : findings),
    ...silenceFindings,
  ];
}
