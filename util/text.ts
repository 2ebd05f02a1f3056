/** Quoted, so that spaces and control characters in a name cannot be confused with the message around it. */
export const quoteName = (name: string): string => JSON.stringify(name);

/** The first use of a locale takes Node tens of milliseconds, which most counts do not need. */
const formatNumber = (count: number) => (/^\d{1,3}$/.test(`${count}`) ? count : count.toLocaleString("en"));

export const formatCount = (count: number, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Replaces control characters, which SVG and Mermaid do not allow, with their code points. */
export const escapeControlCharacters = (text: string) =>
  text.replace(
    /[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu,
    (char) => `U+${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Joins the first `maxItems` of `items`, followed by the count of the rest. */
export function formatTruncatedList(items: string[], maxItems = 3): string {
  const suffix = items.length > maxItems ? ` and ${items.length - maxItems} more` : "";
  return items.slice(0, maxItems).join(", ") + suffix;
}
