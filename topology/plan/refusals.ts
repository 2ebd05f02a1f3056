import { Refusal } from "../../util/errors.ts";
import { formatObjectLabel } from "../model/identity.ts";
import type { PlanError } from "./changes.ts";

export interface ReportedRefusal {
  object: string;
  reason: string;
  fix: string;
}

export const toReportedRefusal = ({ object, reason, fix }: PlanError): ReportedRefusal => ({
  object: formatObjectLabel(object),
  reason,
  fix,
});

export const formatRefusals = (refusals: ReportedRefusal[]): string[] =>
  refusals.flatMap(({ object, reason, fix }) => [
    `Refused: ${object}: ${reason.replace(/\.$/, "")}.`,
    `  Way forward: ${fix}`,
  ]);

export class PlanRefusal extends Refusal {
  readonly errors: PlanError[];

  constructor(errors: PlanError[]) {
    super(formatRefusals(errors.map(toReportedRefusal)).join("\n"));
    this.errors = errors;
  }
}

/** Throws a PlanRefusal unless `errors` is empty. */
export function assertNoPlanErrors(errors: PlanError[]): void {
  if (errors.length > 0) throw new PlanRefusal(errors);
}
