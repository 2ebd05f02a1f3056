import { distance } from "fastest-levenshtein";

const normaliseWord = (word: string) => word.toLowerCase().replace(/[-_. ]/g, "");

/** The candidate that `word` is probably a misspelling of. */
export function findNearestWord(word: string, candidates: Iterable<string>): string | undefined {
  const normalised = normaliseWord(word);
  let nearest: string | undefined;
  let minDistance = normalised.length > 4 ? 3 : 2;
  for (const candidate of candidates) {
    const normalisedCandidate = normaliseWord(candidate);
    if (Math.abs(normalisedCandidate.length - normalised.length) >= minDistance) continue;
    // Two swapped letters count as two edits, which would exceed the limit for a short word.
    const isTransposition =
      normalised.length <= 4 && [...normalised].sort().join() === [...normalisedCandidate].sort().join();
    const edits = Math.min(distance(normalised, normalisedCandidate), isTransposition ? 1 : minDistance);
    if (edits < minDistance) [nearest, minDistance] = [candidate, edits];
  }
  return nearest;
}

export function formatSuggestion(word: string, candidates: Iterable<string>): string | undefined {
  const suggestion = findNearestWord(word, candidates);
  return suggestion === undefined ? undefined : `Did you mean ${JSON.stringify(suggestion)}?`;
}
