import type { Path } from "../../config/findings.ts";

/** Reports an object that an import omitted, or an assumption that it made. */
export interface Note {
  subject: string;
  message: string;
  /** The path of the value in the definitions, if the user must edit it there. */
  path?: Path;
}

export class Notes {
  readonly all: Note[] = [];

  add(subject: string, message: string, path?: Path): void {
    this.all.push({ subject, message, ...(path && { path }) });
  }

  addOmission(subject: string, reason: string, path?: Path): void {
    this.add(subject, `left out: ${reason}`, path);
  }
}

/** Each message once, with its subjects under it. */
export function formatNotes(notes: Note[]): string {
  return [...Map.groupBy(notes, ({ message }) => message)]
    .flatMap(([message, group]) => [
      message.charAt(0).toUpperCase() + message.slice(1),
      ...group.map(({ subject }) => `  ${subject}`),
    ])
    .join("\n");
}
