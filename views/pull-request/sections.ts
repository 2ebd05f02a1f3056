import { formatPath, groupFindings } from "../../config/findings.ts";
import { formatTruncatedList, quoteName } from "../../util/text.ts";
import { describeChangeCost, type ReportedChange } from "../plan.ts";
import type { Preview, ResourceChange } from "./preview.ts";

/** Plain text, with names in double quotes. */
export interface Section {
  /** In the singular. */
  noun: string;
  /** Whether the section is shown outside the collapsed `<details>` element. */
  isExpanded: boolean;
  lines: string[];
}

const CONTAINER = "docker:index/container:Container";
const QUEUE = "rabbitmq:index/queue:Queue";
const EXCHANGE = "rabbitmq:index/exchange:Exchange";

const withDetails = (subject: string, details: string[]) =>
  details.length > 0 ? `${subject}: ${details.join("; ")}` : subject;

const formatChangeLine = (change: ReportedChange) =>
  withDetails(`${change.action} ${change.object}`, [...describeChangeCost(change), ...change.details]);

const formatResourceLine = ({ op, type, name, reasons }: ResourceChange) =>
  withDetails(`${op} ${type.slice(type.lastIndexOf(":") + 1)} ${quoteName(name)}`, reasons);

function classifyChange({ action }: ReportedChange): string {
  if (action === "remove") return "removal";
  return action === "rebuild" || action === "move" || action === "replace" ? "rebuild" : "other change";
}

function classifyResourceChange({ op, type }: ResourceChange): string {
  if (op === "delete") return "removal";
  if (op === "replace" && type === CONTAINER) return "restart";
  return op === "replace" && (type === QUEUE || type === EXCHANGE) ? "rebuild" : "other change";
}

/** A plan covers every resource except Docker's. */
const isAbsentFromPlan = ({ type }: ResourceChange, { plan }: Preview) =>
  type.startsWith("docker:") || (!plan && /^(rabbitmq|command):/.test(type));

const EXPANDED_NOUNS = [
  "error",
  "refusal",
  "rebuild",
  "restart",
  "removal",
  "secret change",
  "unfinished update",
];
const COLLAPSED_NOUNS = ["warning", "other change", "note"];

/** Groups a preview's entries into sections, by descending severity. Empty sections are left out. */
export function buildSections(preview: Preview): Section[] {
  const { findings, resources, secrets = [], plan, failure } = preview;
  const refusals = plan?.refusals ?? [];
  const entries = [
    ...groupFindings(findings).map(([{ severity, file, line, path, message, fix }, ...repeats]) => {
      const location = file ? `${quoteName(line ? `${file}:${line}` : file)} ` : "";
      return [
        severity,
        `${location}${formatTruncatedList([formatPath(path), ...repeats.map((repeat) => formatPath(repeat.path))])}: ${message}.${fix ? ` ${fix}` : ""}`,
      ];
    }),
    // Pulumi fails on a refusal too, so its error would be a duplicate.
    ...(failure !== undefined && refusals.length === 0 ? [["error", failure]] : []),
    ...refusals.map(({ object, reason, fix }) => ["refusal", `${object}: ${reason}. ${fix}`]),
    ...(plan?.changes ?? []).map((change) => [classifyChange(change), formatChangeLine(change)]),
    ...resources
      .filter((change) => isAbsentFromPlan(change, preview))
      .map((change) => [classifyResourceChange(change), formatResourceLine(change)]),
    ...secrets.map((label) => ["secret change", `change the ${label}`]),
    ...(plan?.unfinished ?? []).map((line) => ["unfinished update", line]),
    ...(plan?.notes ?? []).map((line) => ["note", line]),
  ] as [noun: string, line: string][];
  return [...EXPANDED_NOUNS, ...COLLAPSED_NOUNS]
    .map((noun) => ({
      noun,
      isExpanded: EXPANDED_NOUNS.includes(noun),
      lines: entries.filter(([entryNoun]) => entryNoun === noun).map(([, line]) => line),
    }))
    .filter(({ lines }) => lines.length > 0);
}
