// The files of the `local` stack: its passphrase, and a config that tracks Pulumi.dev.yaml.
import { randomBytes } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
// Unlike js-yaml, which the shipped code uses, `yaml` edits a file and keeps its comments.
import { isMap, parseDocument, YAMLMap } from "yaml";

function readYamlDocument(file) {
  const document = parseDocument(existsSync(file) ? readFileSync(file, "utf8") : "");
  if (document.errors.length > 0) throw new Error(`${basename(file)}: ${document.errors[0].message}`);
  return document;
}

const isSecret = (value) => value?.secure !== undefined;
const isSection = (value) => value?.constructor === Object && !isSecret(value);

/** Applies the differences between `before` and `after` at `path` to `localDocument`, and keeps its other values. */
function applyChanges(localDocument, path, before, after) {
  if (isDeepStrictEqual(before, after)) return;
  if (isSection(after)) {
    if (!isMap(localDocument.getIn(path))) localDocument.setIn(path, new YAMLMap());
    const previousSection = isSection(before) ? before : {};
    for (const key of Object.keys({ ...previousSection, ...after })) {
      applyChanges(localDocument, [...path, key], previousSection[key], after[key]);
    }
  } else if (isSecret(after)) {
    const key = path.slice(1).join(".");
    console.error(`Only the dev stack can decrypt ${key}. To set it in the sandbox too:`);
    console.error(`  npm run lab -- pulumi config set --stack local --secret --path '${key}'`);
  } else if (after === undefined) {
    localDocument.deleteIn(path);
  } else {
    localDocument.setIn(path, after);
  }
}

export function prepareLocalStack({ root, stateDirectory, passphraseFile }) {
  const devFile = join(root, "Pulumi.dev.yaml");
  const localFile = join(root, "Pulumi.local.yaml");
  const devSnapshotFile = join(stateDirectory, "followed.yaml");
  const readConfig = (file) => readYamlDocument(file).toJS()?.config ?? {};

  const localDocument = readYamlDocument(localFile);
  applyChanges(
    localDocument,
    ["config"],
    existsSync(localFile) ? readConfig(devSnapshotFile) : undefined,
    readConfig(devFile),
  );

  if (!existsSync(passphraseFile)) {
    mkdirSync(stateDirectory, { recursive: true, mode: 0o700 });
    writeFileSync(passphraseFile, randomBytes(32).toString("base64url"), { mode: 0o600 });
    // A salt left from deleted state would reject the new passphrase.
    if (localDocument.has("encryptionsalt")) localDocument.delete("encryptionsalt");
  }
  writeFileSync(localFile, localDocument.toString());
  copyFileSync(devFile, devSnapshotFile);
}
