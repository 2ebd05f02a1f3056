// Stores JSON values of any size in global parameters, which RabbitMQ 4.4 limits to 128 KiB each.
//
// A value that fits is stored unchanged. A larger one is compressed and split into chunk parameters, whose names
// contain its hash, and the parameter itself holds a manifest. The manifest is written after its chunks and the old
// chunks are deleted after the manifest, so an interrupted write leaves either the old value or the new one.
import { createHash } from "node:crypto";
import { gunzipSync, gzipSync } from "node:zlib";
import type { Json } from "../../topology/model/objects.ts";
import type { Snapshot } from "../../topology/model/snapshot.ts";
import { mapConcurrently } from "../../util/concurrency.ts";
import { UserError } from "../../util/errors.ts";
import { computeDigest } from "../../util/hash.ts";
import { quoteName } from "../../util/text.ts";
import { encodePath, type ManagementClient } from "../client/management.ts";

const CHUNK_PREFIX = "warren.chunk.";
/** Leaves a margin below the broker's 128 KiB. */
const MAX_VALUE_BYTES = 120 * 1024;
/** An upper bound on what Erlang's external term format adds to one JSON value or key. */
const TERM_OVERHEAD_BYTES = 10;
const ENCODING = "gzip+base64";

interface Manifest {
  /** A release that reads only unchunked values, in format 1, reports this as a newer format. */
  format: 2;
  encoding: typeof ENCODING;
  sha256: string;
  chunkCount: number;
}

type StoredParameters = Pick<Snapshot, "globalParameters">;

const getParameterPath = (name: string) => encodePath`global-parameters/${name}`;
const getChunkPrefix = (name: string) => `${CHUNK_PREFIX}${computeDigest(name)}.`;
const computeSha256 = (text: string) => createHash("sha256").update(text).digest("hex");

const isManifest = (value: unknown): value is Manifest =>
  (value as Partial<Manifest> | null)?.encoding === ENCODING;

const getChunkNames = (name: string, { sha256, chunkCount }: Manifest): string[] =>
  Array.from({ length: chunkCount }, (_, index) => `${getChunkPrefix(name)}${sha256.slice(0, 16)}.${index}`);

/** An upper bound on the size of `value` as the broker measures it. */
function estimateTermBytes(value: unknown): number {
  if (typeof value === "string") return TERM_OVERHEAD_BYTES + Buffer.byteLength(value);
  if (typeof value !== "object" || value === null) return TERM_OVERHEAD_BYTES;
  const children: unknown[] = Array.isArray(value) ? value : Object.entries(value).flat();
  return children.reduce<number>((sum, child) => sum + estimateTermBytes(child), TERM_OVERHEAD_BYTES);
}

async function listChunkNames(api: ManagementClient, name: string): Promise<Set<string>> {
  const parameters = await api.get<{ name: string }[]>("global-parameters?columns=name");
  const prefix = getChunkPrefix(name);
  return new Set(parameters.map((parameter) => parameter.name).filter((other) => other.startsWith(prefix)));
}

async function deleteParameters(api: ManagementClient, names: Iterable<string>): Promise<void> {
  await mapConcurrently(names, (name) => api.delete(getParameterPath(name)));
}

/**
 * Replaces the value of `name` atomically. The caller must hold the broker lock. A value that fits takes one request,
 * and leaves the chunks of its predecessor to `deleteGlobalParameter` or `deleteUnreferencedChunks`.
 */
export async function writeGlobalParameter(
  api: ManagementClient,
  name: string,
  value: object,
): Promise<void> {
  if (estimateTermBytes(value) <= MAX_VALUE_BYTES) return api.put(getParameterPath(name), { value });
  const encoded = gzipSync(JSON.stringify(value)).toString("base64");
  const manifest: Manifest = {
    format: 2,
    encoding: ENCODING,
    sha256: computeSha256(encoded),
    chunkCount: Math.ceil(encoded.length / MAX_VALUE_BYTES),
  };
  const chunkNames = getChunkNames(name, manifest);
  const existingNames = await listChunkNames(api, name);
  await mapConcurrently(chunkNames.entries(), async ([index, chunkName]) => {
    if (existingNames.has(chunkName)) return;
    const data = encoded.slice(index * MAX_VALUE_BYTES, (index + 1) * MAX_VALUE_BYTES);
    await api.put(getParameterPath(chunkName), { value: { data } });
  });
  await api.put(getParameterPath(name), { value: manifest });
  await deleteParameters(api, existingNames.difference(new Set(chunkNames)));
}

/** Deletes `name`, then its chunks. Succeeds if it does not exist. */
export async function deleteGlobalParameter(api: ManagementClient, name: string): Promise<void> {
  await api.delete(getParameterPath(name));
  await deleteParameters(api, await listChunkNames(api, name));
}

function decodeChunks({ globalParameters }: StoredParameters, name: string, manifest: Manifest): Json {
  const encoded = getChunkNames(name, manifest)
    .map((chunkName) => (globalParameters.get(chunkName) as { data?: string } | undefined)?.data)
    .join("");
  if (computeSha256(encoded) !== manifest.sha256) {
    throw new UserError(
      `Cannot read the global parameter ${quoteName(name)}: one of its chunks, ${getChunkPrefix(name)}*, is missing or modified. ` +
        "Retry if another Warren run is changing this broker; otherwise restore the global parameters from a backup.",
    );
  }
  return JSON.parse(gunzipSync(Buffer.from(encoded, "base64")).toString());
}

/** The values that were passed to `writeGlobalParameter` under names that start with `prefix`, by full name. */
export function readGlobalParameters(snapshot: StoredParameters, prefix: string): Map<string, Json> {
  return new Map(
    snapshot.globalParameters
      .entries()
      .filter(([name]) => name.startsWith(prefix))
      .map(([name, value]) => [name, isManifest(value) ? decodeChunks(snapshot, name, value) : value]),
  );
}

/** Deletes the chunks that no manifest refers to. The caller must have held the broker lock since it read `snapshot`. */
export function deleteUnreferencedChunks(
  api: ManagementClient,
  { globalParameters }: StoredParameters,
): Promise<void> {
  const referencedNames = new Set(
    globalParameters
      .entries()
      .flatMap(([name, value]) => (isManifest(value) ? getChunkNames(name, value) : [])),
  );
  return deleteParameters(
    api,
    globalParameters.keys().filter((name) => name.startsWith(CHUNK_PREFIX) && !referencedNames.has(name)),
  );
}
