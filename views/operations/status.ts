// The text output of `warren status`.
import { type Diagnosis, isHealthy, type StatusReport } from "../../topology/model/reports.ts";
import { formatCount } from "../../util/text.ts";

const SHOWN_PER_RULE = 3;

export function formatFindings(findings: Diagnosis[], all = false): string {
  const lines = [...Map.groupBy(findings, ({ severity, rule }) => `${severity} ${rule}`).values()].flatMap(
    (group) => {
      const shown = all ? group : group.slice(0, SHOWN_PER_RULE);
      const hidden = group.length - shown.length;
      return [
        ...shown.flatMap(({ severity, rule, message, next }, index) => [
          `${severity.toUpperCase()} ${rule}: ${message}`,
          ...(next === shown[index + 1]?.next ? [] : [`  Next: ${next}`]),
        ]),
        ...(hidden > 0 ? [`  And ${hidden.toLocaleString("en")} more like this; --all lists them.`] : []),
      ];
    },
  );
  return lines.join("\n");
}

/** `showTotals` adds a line of totals if the broker is healthy. */
export function formatStatus(
  { findings, totals }: StatusReport,
  { all, quiet, showTotals }: { all?: boolean; quiet?: boolean; showTotals?: boolean },
): string {
  const healthy = isHealthy(findings);
  if (quiet && healthy) return "";
  const counts = Object.entries(totals ?? {}).map(([noun, count]) => formatCount(count, noun.slice(0, -1)));
  return [healthy && showTotals && `Well: ${counts.join(", ")}.`, formatFindings(findings, all)]
    .filter(Boolean)
    .join("\n");
}
