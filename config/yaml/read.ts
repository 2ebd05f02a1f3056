import { readFileSync, statSync } from "node:fs";
import { EVENT_ID, type Event, getScalarValue, parseEvents, SCALAR_STYLE, YAMLException } from "js-yaml";
import { UserError } from "../../util/errors.ts";
import { type Finding, InvalidConfig, type Path } from "../findings.ts";
import { isEmpty, type Node } from "./tree.ts";

export const LIMITS = { bytes: 32 * 2 ** 20, depth: 64, values: 2_000_000 };

const NULL = /^(~|null|Null|NULL)$/;
const QUOTING_FIX = "If this is text, such as a key that starts with *, put it in quotes.";

export function createFileError(
  file: string | undefined,
  line: number | undefined,
  rule: string,
  message: string,
  fix?: string,
) {
  return new InvalidConfig([{ severity: "error", rule, path: [], message, fix, file, line }]);
}

/** Builds the tree from the parser's events, which unlike its values keep each scalar's text and position. */
class TreeBuilder {
  readonly findings: Finding[] = [];
  private readonly anchors = new Map<string, { node: Node; values: number; height: number }>();
  private readonly path: (string | number)[] = [];
  private index = 0;
  private values = 0;
  private maxDepth = 0;
  private line = 1;
  private lineBreak: RegExpExecArray | null;
  private readonly lineBreaks = /\r\n?|\n/g;
  private readonly file: string;
  private readonly text: string;
  private readonly events: Event[];

  constructor(file: string, text: string, events: Event[]) {
    this.file = file;
    this.text = text;
    this.events = events;
    this.lineBreak = this.lineBreaks.exec(text);
  }

  readDocuments(): Node[] {
    const documents: Node[] = [];
    while (this.events[this.index++]) while (!this.consumeEndEvent()) documents.push(this.readNode());
    return documents;
  }

  private consumeEndEvent(): boolean {
    const isEnd = this.events[this.index]?.type === EVENT_ID.POP;
    if (isEnd) this.index++;
    return isEnd;
  }

  private advanceLine(offset: number): void {
    for (; this.lineBreak && this.lineBreak.index < offset; this.line++) {
      this.lineBreak = this.lineBreaks.exec(this.text);
    }
  }

  private throwError(rule: string, message: string, fix?: string): never {
    throw createFileError(this.file, this.line, rule, message, fix);
  }

  private countValues(values: number, height: number): void {
    this.values += values;
    this.maxDepth = Math.max(this.maxDepth, this.path.length + height);
    if (this.values > LIMITS.values)
      this.throwError(
        "limit",
        `with its aliases expanded, the file contains more than ${LIMITS.values} values`,
      );
    if (this.maxDepth > LIMITS.depth)
      this.throwError("limit", `nesting is deeper than ${LIMITS.depth} levels`);
  }

  private readNode(): Node {
    const event = this.events[this.index++] as Extract<Event, { anchorStart: number }>;
    const anchor = event.anchorStart < 0 ? undefined : this.text.slice(event.anchorStart, event.anchorEnd);
    if (event.type === EVENT_ID.ALIAS) {
      this.advanceLine(event.anchorStart);
      const target = this.anchors.get(anchor ?? "");
      if (!target)
        this.throwError(
          "syntax",
          `*${anchor} is an alias, but no anchor before it has that name`,
          QUOTING_FIX,
        );
      this.countValues(target.values, target.height);
      return { ...target.node, line: this.line };
    }
    const { values, maxDepth } = this;
    this.maxDepth = 0;
    this.countValues(1, 0);
    const node = this.readContent(event);
    if (anchor !== undefined)
      this.anchors.set(anchor, {
        node,
        values: this.values - values,
        height: this.maxDepth - this.path.length,
      });
    this.maxDepth = Math.max(maxDepth, this.maxDepth);
    return node;
  }

  private readContent(event: Extract<Event, { tagStart: number }>): Node {
    this.advanceLine(event.type === EVENT_ID.SCALAR ? event.valueStart : event.start);
    const { file, line } = this;
    const tag = event.tagStart < 0 ? "" : this.text.slice(event.tagStart, event.tagEnd);
    if (tag && !/^!!(str|int|float|bool|null|map|seq|merge)$/.test(tag))
      this.throwError("syntax", `the tag ${tag} is not supported`, QUOTING_FIX);
    if (event.type === EVENT_ID.MAPPING) return { kind: "mapping", file, line, entries: this.readEntries() };
    if (event.type === EVENT_ID.SEQUENCE) {
      const items: Node[] = [];
      while (!this.consumeEndEvent()) items.push(this.readChild(items.length));
      return { kind: "list", file, line, items };
    }
    const text = getScalarValue(this.text, event);
    if (tag ? tag === "!!str" : event.style !== SCALAR_STYLE.PLAIN)
      return { kind: "value", file, line, value: text };
    return { kind: "unquoted", file, line, text };
  }

  private readChild(key: string | number): Node {
    this.path.push(key);
    const node = this.readNode();
    this.path.pop();
    if (node.kind !== "unquoted" || !NULL.test(node.text)) return node;
    return { kind: "value", file: node.file, line: node.line, value: null };
  }

  private readEntries(): Map<string, Node> {
    const entries = new Map<string, Node>();
    const inherited: Node[] = [];
    while (!this.consumeEndEvent()) {
      const key = this.readNode();
      if (key.kind === "mapping" || key.kind === "list")
        this.throwError("syntax", "a key must be text", QUOTING_FIX);
      const name = key.kind === "unquoted" ? key.text : String(key.value);
      const node = this.readChild(name);
      node.line = key.line;
      const firstNode = entries.get(name);
      if (key.kind === "unquoted" && name === "<<")
        inherited.push(...(node.kind === "list" ? node.items : [node]));
      else if (firstNode) this.reportDuplicate([...this.path, name], firstNode, node);
      else entries.set(name, node);
    }
    for (const source of inherited) {
      if (source.kind !== "mapping") this.throwError("syntax", "<< takes a mapping, or a list of mappings");
      for (const [name, node] of source.entries) if (!entries.has(name)) entries.set(name, node);
    }
    return entries;
  }

  private reportDuplicate(path: Path, firstNode: Node, { file, line }: Node): void {
    const message = `is a duplicate of the key on line ${firstNode.line}`;
    const fix = "Join the two entries, or rename one.";
    this.findings.push({ severity: "error", rule: "duplicate-key", path, message, fix, file, line });
  }
}

export function readText(file: string): string {
  try {
    if (statSync(file).size <= LIMITS.bytes)
      return new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(file));
  } catch (error) {
    if (!(error instanceof TypeError))
      throw new UserError(`Cannot read ${file}: ${(error as Error).message}`);
    throw createFileError(
      file,
      undefined,
      "syntax",
      "the file is not UTF-8 text",
      "Save it with the UTF-8 encoding.",
    );
  }
  throw createFileError(file, undefined, "limit", `the file is larger than ${LIMITS.bytes / 2 ** 20} MiB`);
}

/** Pasted text that causes a parse error whose message does not name it, with the fix. */
const PASTE_ARTIFACTS: [RegExp, string][] = [
  [/^```/m, "Remove the Markdown fence (```)."],
  [/\u00a0/, "The file contains a non-breaking space: replace it with a plain one."],
  [/^\s*\/\//m, "Comments start with #, not //."],
  [/^<<<<<<< /m, "Resolve the merge conflict."],
];

function parseYamlEvents(file: string, text: string): Event[] {
  try {
    return parseEvents(text, { maxDepth: LIMITS.depth + 2 });
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    const line = error.mark && error.mark.line + 1;
    if (error.reason.includes("maxDepth"))
      throw createFileError(file, line, "limit", `nesting is deeper than ${LIMITS.depth} levels`);
    const fix = error.reason.includes("alias")
      ? QUOTING_FIX
      : PASTE_ARTIFACTS.find(([pattern]) => pattern.test(text))?.[1];
    throw createFileError(file, line, "syntax", `is not valid YAML or JSON: ${error.reason}`, fix);
  }
}

/** Reads one YAML or JSON file. Throws InvalidConfig if it cannot be parsed. */
export function readTree(file: string, text = readText(file)): { root: Node; findings: Finding[] } {
  // A command that failed leaves an empty file behind, and an empty topology removes everything.
  if (text.trim() === "")
    throw createFileError(file, 1, "syntax", "the file is empty", "If this is meant, write {}.");
  const builder = new TreeBuilder(file, text, parseYamlEvents(file, text));
  const [root, secondDocument] = builder.readDocuments().filter((node) => !isEmpty(node));
  if (secondDocument)
    throw createFileError(
      file,
      secondDocument.line,
      "syntax",
      "a second document starts here",
      "Give each its own file.",
    );
  if (root && root.kind !== "mapping")
    throw createFileError(file, root.line, "syntax", "expected a mapping of sections, such as `vhosts:`");
  return { root: root ?? { kind: "mapping", file, line: 1, entries: new Map() }, findings: builder.findings };
}
