import type { Finding } from "../../config/findings.ts";
import type { PlanReport } from "../plan.ts";

export interface ResourceChange {
  op: "create" | "update" | "replace" | "delete";
  /** Pulumi's type token. */
  type: string;
  name: string;
  /** The names of the properties that differ; never their values. */
  reasons: string[];
}

/** What an update of one stack would do. Contains no secret. */
export interface Preview {
  stack: string;
  findings: Finding[];
  resources: ResourceChange[];
  /** The secrets whose value changes, as labels such as `password of user "billing"`. */
  secrets?: string[];
  plan?: PlanReport;
  /** The error from `warren plan`, if `plan` is undefined. */
  planError?: string;
  /** The error from `pulumi preview`, if it failed. */
  failure?: string;
}
