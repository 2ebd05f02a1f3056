// Splits a list of names among several policy patterns. A suffix determines which names belong to its partition,
// so a name never moves between two policies that both outlast an update, and is never left without one.
import { computeDigest } from "../../util/hash.ts";
import { buildCompactPattern, buildExactPattern, buildMinifiedPattern } from "../rabbitmq/patterns.ts";

export interface NamePartition {
  /** Appended to the policy's name. Empty if there is only one partition. */
  suffix: string;
  pattern: string;
}

/** The broker's regular expressions compile to at most 64 KiB, at about two bytes for each byte of a name. */
const MAX_NAME_BYTES_PER_POLICY = 6000;
/** Each queue stores its policy, pattern included, so adding a name rewrites every queue of that policy. */
const MAX_NAMES_PER_POLICY = 1000;

/** A short list stays readable. A long one is compacted, because the broker compiles it again for every queue. */
const buildReadablePattern = (names: string[]) =>
  names.join("|").length > 1000 ? buildCompactPattern(names) : buildExactPattern(names);

const fitsOnePolicy = (names: string[]) => Buffer.byteLength(names.join("|")) <= MAX_NAME_BYTES_PER_POLICY;

/** Splits on successive bits of each name's hash. */
function partitionByHash(names: string[], depth = 0, suffix = ""): NamePartition[] {
  if (fitsOnePolicy(names)) return [{ suffix, pattern: buildReadablePattern(names) }];
  const halves = Map.groupBy(
    names,
    (name) => Math.floor(Number.parseInt(computeDigest(name), 16) / 2 ** depth) % 2,
  );
  return [...halves].flatMap(([bit, half]) => partitionByHash(half, depth + 1, `${suffix || "."}${bit}`));
}

/** The sorted names from index `start` up to, but not including, `end`. */
interface NameRange {
  start: number;
  end: number;
  pattern: string;
}

/**
 * Splits into alphabetical ranges, whose shared prefixes minify well. A range that is too long is cut before the
 * name with the lowest hash, so adding a name leaves distant cuts where they are.
 */
function partitionByRange(names: string[], maxPatternBytes: number): NamePartition[] {
  const digests = names.map((name) => computeDigest(name));

  function tryBuildRange(start: number, end: number): NameRange | undefined {
    if (end - start > MAX_NAMES_PER_POLICY) return undefined;
    const pattern = buildMinifiedPattern(names.slice(start, end));
    return end - start === 1 || Buffer.byteLength(pattern) <= maxPatternBytes
      ? { start, end, pattern }
      : undefined;
  }

  function splitRange(start: number, end: number): NameRange[] {
    const range = tryBuildRange(start, end);
    if (range) return [range];
    let cut = start + 1;
    for (let index = cut; index < end; index++)
      if (String(digests[index]) < String(digests[cut])) cut = index;
    const [left, right] = [splitRange(start, cut), splitRange(cut, end)];
    const merged = tryBuildRange((left.at(-1) as NameRange).start, (right[0] as NameRange).end);
    return merged ? [...left.slice(0, -1), merged, ...right.slice(1)] : [...left, ...right];
  }

  return splitRange(0, names.length).map(({ start, end, pattern }, _, ranges) => ({
    suffix: ranges.length > 1 ? `.${computeDigest([start > 0 ? names[start] : "", names[end] ?? ""])}` : "",
    pattern,
  }));
}

/** Returns patterns of at most `maxPatternBytes` that together match exactly `names`, each name once. */
export function partitionNames(names: string[], maxPatternBytes: number): NamePartition[] {
  const sorted = names.toSorted();
  if (maxPatternBytes === Infinity) return partitionByHash(sorted);
  const pattern = fitsOnePolicy(sorted) && buildReadablePattern(sorted);
  if (pattern && Buffer.byteLength(pattern) <= maxPatternBytes) return [{ suffix: "", pattern }];
  return partitionByRange(sorted, maxPatternBytes);
}
