import type { Finding } from "../../config/findings.ts";

/** A finding in `--json` output and in saved previews. */
export interface FindingJson {
  severity: "error" | "warning";
  rule: string;
  path: readonly (string | number)[];
  message: string;
  fix?: string;
  file?: string;
  line?: number;
}

export function toFindingJson({ severity, rule, path, message, fix, file, line }: Finding): FindingJson {
  return { severity, rule, path, message, fix, file, line };
}

/** The output of `warren check --json`, and of any command whose input is invalid. */
export const toFindingsJson = (findings: Finding[]) => ({ findings: findings.map(toFindingJson) });
