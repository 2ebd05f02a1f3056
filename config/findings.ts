import { Refusal } from "../util/errors.ts";
export type Path = readonly (string | number)[];

/** An error or warning about the user's input. */
export interface Finding {
  severity: "error" | "warning";
  rule: string;
  path: Path;
  /** What is wrong, and what would happen. */
  message: string;
  fix?: string;
  file?: string;
  line?: number;
}

export class InvalidConfig extends Refusal {
  readonly findings: Finding[];

  constructor(findings: Finding[]) {
    super(formatFindings(findings).join("\n"));
    this.findings = findings;
  }
}

export function formatPath(path: Path): string {
  return path
    .map((part, index) => {
      if (typeof part === "number") return `[${part}]`;
      if (!/^[\p{L}\p{N}_:-]+$/u.test(part)) return `[${JSON.stringify(part)}]`;
      return index === 0 ? part : `.${part}`;
    })
    .join("");
}

export const hasErrors = (findings: Finding[]): boolean =>
  findings.some(({ severity }) => severity === "error");

type FindingGroup = [Finding, ...Finding[]];

/** Groups the findings that differ only in their path and location, in the order of each group's first. */
export function groupFindings(findings: Finding[]): FindingGroup[] {
  const groups = Map.groupBy(findings, ({ severity, rule, message, fix }) =>
    [severity, rule, message, fix].join("\n"),
  );
  return [...groups.values()] as FindingGroup[];
}

const formatLocation = ({ file, line }: Finding) => (file ? `${file}${line ? `:${line}` : ""}: ` : "");

/** Errors are all listed, because each must be fixed. */
const MAX_LISTED_REPEATS = { warning: 5, error: Infinity };

function formatGroup([first, ...repeats]: FindingGroup): string {
  const { severity, rule, path, message, fix } = first;
  const subject = path.length > 0 ? `${formatPath(path)}: ` : "";
  const listed = repeats.slice(0, MAX_LISTED_REPEATS[severity]);
  const unlistedCount = repeats.length - listed.length;
  return [
    `${formatLocation(first)}${severity}: ${subject}${message} (${rule})`,
    ...listed.map((finding) => `  Also: ${formatLocation(finding)}${formatPath(finding.path)}`),
    ...(unlistedCount > 0 ? [`  Also: ${unlistedCount} more, which \`warren check --json\` lists`] : []),
    ...(fix ? [`  Fix: ${fix}`] : []),
  ].join("\n");
}

export const formatFinding = (finding: Finding): string => formatGroup([finding]);

/** One text for each group of repeated findings. */
export const formatFindings = (findings: Finding[]): string[] => groupFindings(findings).map(formatGroup);
