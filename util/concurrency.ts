import pMap, { pMapSkip } from "p-map";

/** After a failure or an abort, starts no further call and awaits the running ones, so that the caller can roll back. */
export async function mapConcurrently<Item, Result>(
  items: Iterable<Item>,
  mapItem: (item: Item) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result[]> {
  const failures: unknown[] = [];
  async function tryMapItem(item: Item) {
    try {
      signal?.throwIfAborted();
      if (failures.length === 0) return await mapItem(item);
    } catch (error) {
      failures.push(error);
    }
    return pMapSkip;
  }
  const results = await pMap(items, tryMapItem, { concurrency: CONCURRENCY });
  if (failures.length > 0) throw failures[0];
  return results;
}

/** How many requests are in flight at once; more gains little from the broker. */
export const CONCURRENCY = 32;
