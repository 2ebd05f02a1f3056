import { boolCoreTag, boolYaml11Tag, floatCoreTag, intCoreTag, NOT_RESOLVED } from "js-yaml";
import type { Finding } from "../findings.ts";
import type { Shape } from "../shape.ts";
import { isNull, type Node } from "./tree.ts";

/** Turns a tree into plain values, reading each unquoted scalar as what the schema expects at its path. */
export function toPlainValues(root: Node, rootShape: Shape): { value: unknown; findings: Finding[] } {
  const findings: Finding[] = [];
  const path: (string | number)[] = [];

  function addFinding(severity: Finding["severity"], rule: string, message: string, fix: string): undefined {
    findings.push({ severity, rule, path: [...path], message, fix });
  }

  function readEmptyValue(shape: Shape): unknown {
    if (shape.accepts("object", "record") && !shape.accepts("string")) return {};
    if (shape.accepts("array") && !shape.accepts("string")) return [];
    const fix = 'Give it one. An unquoted # starts a comment: write "#".';
    return addFinding("error", "schema", "has no value", fix);
  }

  function readUnquotedScalar(text: string, shape: Shape): unknown {
    if (text === "") return readEmptyValue(shape);
    const acceptsString = shape.accepts("string");
    if (shape.accepts("boolean")) {
      const flag = (acceptsString ? boolCoreTag : boolYaml11Tag).resolve(text, false, "");
      if (flag !== NOT_RESOLVED) return flag;
    }
    if (acceptsString && !shape.accepts("number")) return text;
    const integer = intCoreTag.resolve(text, false, "");
    const number = integer === NOT_RESOLVED ? floatCoreTag.resolve(text, false, "") : integer;
    if (number === NOT_RESOLVED) return text;
    if (Math.abs(number) <= Number.MAX_SAFE_INTEGER) return number;
    const fix = `Use a number up to ${Number.MAX_SAFE_INTEGER}, or quote it if it is text.`;
    return addFinding("error", "schema", `${text} cannot be carried without rounding`, fix);
  }

  function readEntry(key: string, node: Node, shape: Shape, inList: boolean): unknown {
    if (key === "__proto__")
      return addFinding("error", "schema", "this name is not supported", "Choose another.");
    // Lists replace rather than merge, so a null inside one is a value.
    if (!isNull(node) || inList) return readNode(node, shape.getChild(key), inList);
    if (shape.fields.has(key)) return undefined;
    const fix = "Check the name. To declare it with no settings, write {}.";
    return addFinding("warning", "removes-nothing", "null removes this, but no earlier file sets it", fix);
  }

  function withPathSegment(key: string | number, value: () => unknown): unknown {
    path.push(key);
    const result = value();
    path.pop();
    return result;
  }

  function readNode(node: Node, shape: Shape, inList: boolean): unknown {
    if (node.kind === "value") return node.value;
    if (node.kind === "unquoted") return readUnquotedScalar(node.text, shape);
    if (node.kind === "list")
      return node.items.map((item, index) =>
        withPathSegment(index, () => readNode(item, shape.getChild(index), true)),
      );
    const mapping: Record<string, unknown> = {};
    for (const [key, child] of node.entries) {
      // As in Compose files, a top-level x- section is outside the schema: it defines anchors or metadata.
      if (node === root && key.startsWith("x-")) continue;
      const value = withPathSegment(key, () => readEntry(key, child, shape, inList));
      if (value !== undefined) mapping[key] = value;
    }
    return mapping;
  }

  return { value: readNode(root, rootShape, false), findings };
}
