import { randomBytes } from "node:crypto";
import { mkdtempDisposableSync, readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  computeSecretDigests,
  DIGEST_REQUEST_VARIABLE,
  type DigestRequest,
  listChangedSecrets,
  type SecretDigests,
} from "../../live/steps/secret-digests.ts";
import { runPulumi } from "../pulumi.ts";

interface StateResource {
  type: string;
  delete?: boolean;
  inputs?: { create?: string; stdin?: { plaintext: string } };
}

/** Reads the input of each topology's `finish` step in the last update. */
async function readDeployedDigests(stack: string, key: string): Promise<SecretDigests[]> {
  const state = JSON.parse(await runPulumi(["stack", "export", "--show-secrets", "--stack", stack]));
  const resources: StateResource[] = state.deployment?.resources ?? [];
  return resources.flatMap(({ type, delete: isDeleted, inputs: { create, stdin } = {} }) =>
    type === "command:local:Command" &&
    !isDeleted &&
    stdin &&
    /pulumi-warren\/step.*"finish"/.test(create ?? "")
      ? computeSecretDigests(JSON.parse(JSON.parse(stdin.plaintext)), key)
      : [],
  );
}

/** Calls `runPreview` with the variables that make the program report its secrets, and lists those that change. */
export async function withSecretChanges<Result>(
  stack: string,
  runPreview: (env: Record<string, string>) => Promise<Result>,
): Promise<Result & { secrets: string[] }> {
  using directory = mkdtempDisposableSync(join(tmpdir(), "warren-"));
  const request: DigestRequest = {
    file: join(directory.path, "digests"),
    key: randomBytes(32).toString("hex"),
  };
  writeFileSync(request.file, "");
  const result = await runPreview({ [DIGEST_REQUEST_VARIABLE]: JSON.stringify(request) });
  const lines = readFileSync(request.file, "utf8").split("\n").filter(Boolean);
  const deployed = lines.length > 0 ? await readDeployedDigests(stack, request.key) : [];
  const pending = lines.map((line) => JSON.parse(line));
  return { ...result, secrets: listChangedSecrets(deployed, pending) };
}
