import { formatCount } from "../../util/text.ts";
import type { Preview } from "./preview.ts";
import { buildSections, type Section } from "./sections.ts";

/** GitHub refuses a comment above 65,536 characters. The rest is for headings. */
const MAX_LIST_CHARACTERS = 56_000;
const MAX_LINE_LENGTH = 1000;

const QUOTED = /("(?:[^"\\]|\\.)*")/;

function toCodeSpan(quoted: string): string {
  const delimiter = "`".repeat(Math.max(0, ...(quoted.match(/`+/g) ?? []).map(({ length }) => length)) + 1);
  return delimiter + quoted + delimiter;
}

/** GitHub finds mentions, issue numbers, emoji and links after unescaping, so a word joiner breaks those up. */
const escapeProse = (prose: string) =>
  prose.replace(/[\\`*_~[\]<>&|$#!+=-]|(?<=^\d+)[.)]/g, "\\$&").replace(/([@#:]|www)(?=\S)/gi, "$1&#8288;");

/** One line of Markdown that shows exactly this text, with its quoted names as code. */
export function escapeMarkdown(text: string): string {
  const line = text.replace(/[\r\n]\s*/g, " ").trim();
  const truncated = line.length > MAX_LINE_LENGTH ? `${line.slice(0, MAX_LINE_LENGTH)}…` : line;
  return truncated
    .split(QUOTED)
    .map((part, index) => (index % 2 ? toCodeSpan(part) : escapeProse(part) || (index > 0 ? "<!---->" : "")))
    .join("")
    .replace(/<!---->$/, "");
}

function formatSection({ noun, lines }: Section, remainingCharacters: number): string {
  const items: string[] = [];
  for (const line of lines) {
    const item = `- ${escapeMarkdown(line)}`;
    remainingCharacters -= item.length + 1;
    if (remainingCharacters < 0) break;
    items.push(item);
  }
  if (items.length < lines.length)
    items.push(`- and ${formatCount(lines.length - items.length, `more ${noun}`)}`);
  return `**${formatCount(lines.length, noun)}**\n\n${items.join("\n")}`;
}

const formatSectionCounts = (sections: Section[]) =>
  sections.map(({ noun, lines }) => formatCount(lines.length, noun)).join(", ");

function formatStackPreview(
  { stack, planError }: Preview,
  sections: Section[],
  remainingCharacters: number,
): string {
  const expanded = sections.filter(({ isExpanded }) => isExpanded);
  const collapsed = sections.filter(({ isExpanded }) => !isExpanded);
  const formatSections = (group: Section[]) =>
    group.map((section) => formatSection(section, remainingCharacters / sections.length));
  const changes = sections.filter(({ noun }) => noun !== "note" && noun !== "warning");
  const outcome =
    formatSectionCounts(changes) || (planError === undefined ? "no changes" : "no changes to Pulumi's state");
  return [
    `### ${escapeMarkdown(stack)}: ${outcome}`,
    ...formatSections(expanded),
    ...(planError === undefined
      ? []
      : [
          `> The broker was not read, so there are no message counts, and rebuilds, removals and refusals may be missing. ${escapeMarkdown(planError)}`,
        ]),
    ...(collapsed.length > 0
      ? [
          `<details><summary>${formatSectionCounts(collapsed)}</summary>`,
          ...formatSections(collapsed),
          "</details>",
        ]
      : []),
  ].join("\n\n");
}

/** Stacks that need a reviewer's attention come first. */
export function toMarkdown(previews: Preview[]): string {
  return previews
    .map((preview) => ({ preview, sections: buildSections(preview) }))
    .sort((a, b) => Number(b.sections[0]?.isExpanded ?? false) - Number(a.sections[0]?.isExpanded ?? false))
    .map(({ preview, sections }) =>
      formatStackPreview(preview, sections, MAX_LIST_CHARACTERS / previews.length),
    )
    .join("\n\n");
}
