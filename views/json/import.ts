import type { Note } from "../../topology/import/notes.ts";
import type { Table } from "../../topology/model/objects.ts";

/** The output of `warren import --json`. `topology` is already in the format of a topology file. */
export const toImportJson = (topology: Table, notes: Note[]) => ({
  topology,
  notes: notes.map(({ subject, message }) => ({ subject, message })),
});
