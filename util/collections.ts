/** Puts each item in the group of every one of its keys. */
export function groupByEach<Item, Key>(
  items: Iterable<Item>,
  getKeys: (item: Item) => Iterable<Key>,
): Map<Key, Item[]> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    for (const key of getKeys(item)) groups.getOrInsertComputed(key, () => []).push(item);
  }
  return groups;
}

export function omitUndefined<Value>(record: Record<string, Value | undefined>): Record<string, Value> {
  return Object.fromEntries(
    Object.entries(record).filter((entry): entry is [string, Value] => entry[1] !== undefined),
  );
}

/** A map from user input may lack a name that every object inherits, such as `constructor`. */
export const getOwnProperty = <Value>(record: Record<string, Value>, name: string): Value | undefined =>
  Object.hasOwn(record, name) ? record[name] : undefined;
