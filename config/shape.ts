import type { z } from "zod";

type Schema = z.core.$ZodType;
type Definition = z.core.$ZodTypes["_zod"]["def"];

/** The forms that a schema accepts, without its wrappers and with its unions opened. */
function listAlternatives(schema: Schema): Definition[] {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  if ("innerType" in def) return listAlternatives(def.innerType);
  if (def.type === "union") return def.options.flatMap(listAlternatives);
  if (def.type === "lazy") return listAlternatives(def.getter());
  if (def.type === "pipe") return listAlternatives(def.in._zod.def.type === "transform" ? def.out : def.in);
  return [def];
}

/** The types and fields that the schema accepts at one path in a document. */
export class Shape {
  private readonly forms: Definition[];
  private readonly children = new Map<string | undefined, Shape>();
  readonly fields: ReadonlySet<string>;

  constructor(...schemas: Schema[]) {
    this.forms = [...new Set(schemas)].flatMap(listAlternatives);
    this.fields = new Set(
      this.forms.flatMap((form) => (form.type === "object" ? Object.keys(form.shape) : [])),
    );
  }

  accepts(...types: Definition["type"][]): boolean {
    return this.forms.some(({ type }) => types.includes(type));
  }

  getChild(key: string | number): Shape {
    const field = typeof key === "string" && this.fields.has(key) ? key : undefined;
    let child = this.children.get(field);
    if (!child) {
      const schemas = this.forms.flatMap((form) => {
        if (form.type === "object") return (field && form.shape[field]) || [];
        return form.type === "record" ? form.valueType : form.type === "array" ? form.element : [];
      });
      child = new Shape(...schemas);
      this.children.set(field, child);
    }
    return child;
  }

  getDescendant(path: readonly (string | number)[]): Shape {
    return path.reduce<Shape>((shape, key) => shape.getChild(key), this);
  }
}
