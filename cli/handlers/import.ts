import { readJson } from "../../config/json.ts";
import { BROKER_VERSION_KEY } from "../../config/load.ts";
import { readTree } from "../../config/yaml/read.ts";
import { findSourceLocation } from "../../config/yaml/tree.ts";
import { importDefinitions } from "../../topology/import/index.ts";
import { formatNotes, type Note } from "../../topology/import/notes.ts";
import { toYaml } from "../../topology/import/yaml.ts";
import { toImportJson } from "../../views/json/import.ts";
import type { StackOptions } from "../options.ts";
import { printResult } from "../output.ts";
import { writeSecrets } from "../secrets.ts";

interface ImportOptions extends StackOptions {
  vhost?: string;
  secrets?: string;
}

async function readLiveDefinitions(options: StackOptions): Promise<unknown> {
  const [{ openBroker }, { withSession }, { readDefinitions }] = await Promise.all([
    import("../context.ts"),
    import("../../live/client/session.ts"),
    import("../../live/state/snapshot.ts"),
  ]);
  return withSession((await openBroker(options)).connectionConfig, ({ api }) => readDefinitions(api));
}

/** Appends the file and line to the subject of each note that has a `path`. */
function locateNotes(file: string, notes: Note[]): Note[] {
  if (!notes.some(({ path }) => path)) return notes;
  const { root } = readTree(file);
  return notes.map((note) =>
    note.path
      ? { ...note, subject: `${note.subject} (${file}:${findSourceLocation(root, note.path).line})` }
      : note,
  );
}

export async function runImport(file: string | undefined, options: ImportOptions): Promise<void> {
  const isLive = file === undefined;
  const source = isLive ? await readLiveDefinitions(options) : readJson(file);
  const { secrets, sourceVersion, ...result } = importDefinitions(source, options.vhost, { isLive });
  const topology = { ...(sourceVersion && { [BROKER_VERSION_KEY]: sourceVersion }), ...result.topology };
  const notes = isLive ? result.notes : locateNotes(file, result.notes);
  if (options.secrets) writeSecrets(options.secrets, secrets);
  else {
    for (const [section, entries] of Object.entries(secrets)) {
      const entryCount = Object.keys(entries).length;
      const message = "left out: only --secrets FILE writes secrets";
      if (entryCount > 0) notes.push({ subject: `${section}: ${entryCount}`, message });
    }
  }
  printResult(options, toImportJson(topology, notes), () => toYaml(topology).slice(0, -1));
  if (notes.length > 0 && !options.json) console.error(formatNotes(notes));
}
