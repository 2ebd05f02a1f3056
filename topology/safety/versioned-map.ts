/** A key's value from `version` on, linked to its earlier values. */
interface Entry<Value> {
  version: number;
  value: Value | undefined;
  previous: Entry<Value> | undefined;
}

/** An immutable map whose update costs only the changed entries. Only the newest version can be updated. */
export class VersionedMap<Value> {
  readonly size: number;
  private readonly latestEntries: Map<string, Entry<Value>>;
  private readonly version: number;

  constructor(latestEntries = new Map<string, Entry<Value>>(), version = 0, size = 0) {
    this.latestEntries = latestEntries;
    this.version = version;
    this.size = size;
  }

  get(key: string): Value | undefined {
    let entry = this.latestEntries.get(key);
    while (entry && entry.version > this.version) entry = entry.previous;
    return entry?.value;
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  keys(): IteratorObject<string> {
    return this.latestEntries.keys().filter((key) => this.has(key));
  }

  values(): IteratorObject<Value> {
    return this.keys().map((key) => this.get(key) as Value);
  }

  /** An undefined value deletes its key. */
  withEntries(entries: ReadonlyMap<string, Value | undefined>): VersionedMap<Value> {
    const version = this.version + 1;
    let { size } = this;
    for (const [key, value] of entries) {
      const previous = this.latestEntries.get(key);
      size += Number(value !== undefined) - Number(previous?.value !== undefined);
      this.latestEntries.set(key, { version, value, previous });
    }
    return new VersionedMap(this.latestEntries, version, size);
  }
}
