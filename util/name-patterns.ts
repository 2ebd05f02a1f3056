/** Whether `name` equals `pattern`, in which each `*` matches any text. Never backtracks. */
export function matchesWildcardPattern(pattern: string, name: string): boolean {
  const [prefix = "", ...parts] = pattern.split("*");
  const suffix = parts.pop();
  if (suffix === undefined) return name === pattern;
  if (!name.startsWith(prefix)) return false;
  let offset = prefix.length;
  for (const part of parts) {
    const index = name.indexOf(part, offset);
    if (index < 0) return false;
    offset = index + part.length;
  }
  return name.slice(offset).endsWith(suffix);
}

/** A set of names that also contains whatever its entries with a `*` match. Iteration yields only the entries. */
export class NamePatternSet extends Set<string> {
  private readonly patterns: string[];

  constructor(entries: string[]) {
    super(entries);
    this.patterns = entries.filter((entry) => entry.includes("*"));
  }

  override has(name: string): boolean {
    return super.has(name) || this.patterns.some((pattern) => matchesWildcardPattern(pattern, name));
  }
}
