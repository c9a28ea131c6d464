export interface ByteRange {
  offset: number;
  length: number;
}

export interface StoredKey {
  key: string;
  size: number;
}

/** The key that says whose store this is. `assert` reads it, and throws unless the store is the expected one. */
export interface Marker {
  key: string;
  assert(): Promise<void>;
}

/**
 * Authoritative storage: create-only bytes under slash-separated keys of `[A-Za-z0-9._-]` names.
 * A store retries what is worth retrying, then throws `store_unavailable` (or `disk_full`). No call hangs.
 */
export interface Store {
  /** Where the bytes are, for people: a folder or an `s3://` URL, never with credentials. */
  readonly location: string;

  /**
   * Writes durably and atomically, only if the key is new. Repeating it with equal bytes succeeds; other bytes
   * throw `store_conflict`. Success is the store's own claim: only reading back proves it.
   */
  create(key: string, bytes: Buffer): Promise<void>;

  /** `create` by the route that large values take, in a store that has a second route. For `probeStore`. */
  createInParts?(key: string, bytes: Buffer): Promise<void>;

  /** The whole value or the part of `range` that exists; undefined if the key does not. A cut transfer throws. */
  read(key: string, range?: ByteRange): Promise<Buffer | undefined>;

  /** Undefined if the key does not exist. */
  size(key: string): Promise<number | undefined>;

  /**
   * Keys at any depth under `prefix`, which is "" or ends in "/", in byte order, starting past `after`. Some S3
   * servers sort folder by folder, so rely on the order only among keys whose names have equal lengths.
   */
  list(prefix: string, after?: string): AsyncIterable<StoredKey>;

  /** Deleting a key that does not exist succeeds. */
  delete(key: string): Promise<void>;

  /**
   * For a store that can be moved away unnoticed. From now on it changes no other key, and calls none absent, unless
   * the marker is in place.
   */
  tie?(marker: Marker): void;

  close(): Promise<void>;
}
