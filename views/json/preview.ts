import type { PlanReport } from "../plan.ts";
import type { Preview } from "../pull-request/preview.ts";
import { type FindingJson, toFindingJson } from "./findings.ts";

/** The output of `warren preview --json`, and the file that `--save` writes for `warren comment`. */
export interface PreviewJson {
  stack: string;
  findings: FindingJson[];
  resources: {
    op: "create" | "update" | "replace" | "delete";
    type: string;
    name: string;
    reasons: string[];
  }[];
  /** Labels, never values. Absent if no secret changes. */
  secrets?: string[];
  failure?: string;
  /** The output of `warren plan --json`, unchanged. */
  plan?: PlanReport;
  unread?: string;
}

export const toPreviewJson = (preview: Preview): PreviewJson => ({
  stack: preview.stack,
  findings: preview.findings.map(toFindingJson),
  resources: preview.resources.map(({ op, type, name, reasons }) => ({ op, type, name, reasons })),
  secrets: preview.secrets?.length ? preview.secrets : undefined,
  failure: preview.failure,
  plan: preview.plan,
  unread: preview.planError,
});

export function fromPreviewJson({
  stack,
  findings,
  resources,
  secrets,
  failure,
  plan,
  unread,
}: PreviewJson): Preview {
  return { stack, findings, resources, secrets, failure, plan, planError: unread };
}
