// The checkout's root and manifest, and the location of the state that `npm start` creates.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { toBackendUrl } from "./paths.js";

export const root = dirname(import.meta.dirname);
export const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

export const stateDirectory = join(root, ".warren");
export const passphraseFile = join(stateDirectory, "passphrase");
export const stateEnv = {
  PULUMI_BACKEND_URL: toBackendUrl(stateDirectory),
  PULUMI_CONFIG_PASSPHRASE_FILE: passphraseFile,
  // Pulumi prefers this variable to the file, and the user's own value would not decrypt the sandbox's secrets.
  PULUMI_CONFIG_PASSPHRASE: undefined,
};
