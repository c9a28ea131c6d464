import { LRUCache } from "lru-cache";
import type { Digest } from "../../../../exporters/format/digest.js";
import { MIB } from "../../../../exporters/format/limits.js";
import { nameFromBytes } from "../../../../exporters/format/names.js";
import { chunksOf, type Entry, type FileEntry, refOf, type TreeRef } from "../../../../exporters/format/tree.js";
import { contentOf } from "../../../../exporters/format/tree-diff.js";
import type { TreeEditor } from "../../tree-editor.js";

/** Fetches verified chunks of files. Throws `content_missing` or `content_corrupt` unless it has them all. */
export type LoadChunks = (digests: Digest[]) => Promise<ReadonlyMap<Digest, Buffer>>;

/** New entries by path, or undefined to remove one. */
export type Edits = Map<string, Entry | undefined>;

/** A repository is damaged, or is in a state that has no one right merge. The message completes a conflict's reason. */
export class Unmergeable extends Error {}

/** Of a file that is read whole, such as an index or `packed-refs`. */
const MAX_PARSED_BYTES = 256 * MIB;
/** What one merge may unpack. A small file can unpack to a thousand times its size. */
const MAX_UNPACKED_BYTES = 8 * 1024 * MIB;
const CACHED_BYTES = 48 * MIB;
const AT_ONCE = { files: 1024, bytes: 16 * MIB };

/** Reads and makes the files of stored repositories. Reads made in the same tick share one request. */
export class Files {
  readonly #cache = new LRUCache<Digest, Buffer>({ maxSize: CACHED_BYTES, sizeCalculation: (bytes) => bytes.length });
  #batch?: { wanted: Set<Digest>; loaded: ReturnType<LoadChunks> };
  #unpacked = 0;

  constructor(
    readonly editor: TreeEditor,
    private readonly load: LoadChunks,
  ) {}

  at(folder: Entry | undefined, path: string): Promise<Entry | undefined> {
    return this.editor.reader.lookup(contentOf(folder), path);
  }

  async *stream(file: FileEntry): AsyncGenerator<Buffer> {
    for (const { digest } of chunksOf(file)) yield await this.#chunk(digest);
  }

  /** Fewer bytes come back if the file ends first. */
  async range(file: FileEntry, from: number, length: number): Promise<Buffer> {
    const end = from + length;
    const chunks = chunksOf(file).filter(({ offset, size }) => offset < end && offset + size > from);
    const parts = await Promise.all(
      chunks.map(async ({ digest, offset }) =>
        (await this.#chunk(digest)).subarray(Math.max(from - offset, 0), end - offset),
      ),
    );
    return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts);
  }

  /** `shown` names the entry in a reason. */
  async bytes(entry: Entry, shown: string): Promise<Buffer> {
    if (entry.type !== "file") throw new Unmergeable(`${shown} is a ${entry.type}, not a file`);
    if (entry.size > MAX_PARSED_BYTES) throw new Unmergeable(`${shown} is over ${MAX_PARSED_BYTES / MIB} MiB`);
    return this.range(entry, 0, entry.size);
  }

  textFile(text: string): FileEntry {
    return this.editor.file("", Buffer.from(text, "latin1"));
  }

  /** Works on many files, in groups that share requests and fit in memory. */
  async each<T>(items: Iterable<T>, sizeOf: (item: T) => number, work: (item: T) => Promise<void>): Promise<void> {
    let group: T[] = [];
    let bytes = 0;
    for (const item of items) {
      group.push(item);
      bytes += sizeOf(item);
      if (group.length < AT_ONCE.files && bytes < AT_ONCE.bytes) continue;
      await Promise.all(group.map(work));
      [group, bytes] = [[], 0];
    }
    await Promise.all(group.map(work));
  }

  countUnpacked(bytes: number): void {
    this.#unpacked += bytes;
    if (this.#unpacked <= MAX_UNPACKED_BYTES) return;
    throw new Unmergeable(`its new objects unpack to over ${MAX_UNPACKED_BYTES / 1024 / MIB} GiB`);
  }

  /** Applies all edits with one new record for each folder, where `editor.put` would make one for each edit. */
  async edited(tree: TreeRef, edits: Edits): Promise<TreeRef> {
    const { editor } = this;
    const entries = new Map<string, Entry | undefined>((await editor.reader.entries(tree)).map((e) => [e.name, e]));
    const below = new Map<string, Edits>();
    for (const [path, entry] of edits) {
      const [name = "", ...rest] = path.split("/");
      if (rest.length === 0) entries.set(name, entry && { ...entry, name });
      else below.set(name, (below.get(name) ?? new Map()).set(rest.join("/"), entry));
    }
    for (const [name, inner] of below) {
      const old = entries.get(name);
      const content = await this.edited(contentOf(old), inner);
      if (old?.type === "folder") entries.set(name, { ...old, ...refOf(content) });
      else if (content.count > 0) entries.set(name, editor.newFolder(name, content));
    }
    return editor.tree([...entries.values()]);
  }

  async #chunk(digest: Digest): Promise<Buffer> {
    const known = this.editor.nodes.get(digest) ?? this.#cache.get(digest);
    if (known) return known;
    if (!this.#batch) {
      const wanted = new Set<Digest>();
      const loaded = new Promise((resolve) => setImmediate(resolve)).then(() => {
        this.#batch = undefined;
        return this.load([...wanted]);
      });
      this.#batch = { wanted, loaded };
    }
    this.#batch.wanted.add(digest);
    const loaded = await this.#batch.loaded;
    // A copy, so that keeping it does not keep its block.
    const bytes = this.#cache.get(digest) ?? Buffer.from(loaded.get(digest) as Buffer);
    this.#cache.set(digest, bytes);
    return bytes;
  }
}

/** Git's files are read as one character for each byte. This gives a path in them the spelling that a tree uses. */
export function treeName(bytes: string): string {
  return nameFromBytes(Buffer.from(bytes, "latin1"));
}

export function quoted(name: string): string {
  return JSON.stringify(name.slice(0, 200));
}
