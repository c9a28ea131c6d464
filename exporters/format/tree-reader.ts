import { LRUCache } from "lru-cache";
import { HandoffError } from "../../common/errors.js";
import type { Digest } from "./digest.js";
import { MAX_PATH_BYTES, MIB } from "./limits.js";
import { byteLength, joinPath, splitPath } from "./names.js";
import { decodeNode, EMPTY_TREE, type Entry, type FolderEntry, refOf, type TreeNode, type TreeRef } from "./tree.js";

/** Fetches nodes whose bytes it has checked against their digests. It leaves out those it does not have. */
export type NodeLoader = (nodes: Digest[]) => Promise<ReadonlyMap<Digest, Buffer>>;

export interface Located {
  path: string;
  entry: Entry;
}

const LOAD_BATCH = 4096;

/** Decoded nodes that one reader keeps, counted by their encoded size. */
const CACHED_BYTES = 24 * MIB;

/** A tree's root as a folder entry. The root's own mode and time are not recorded. */
export function rootEntry(tree: TreeRef): FolderEntry {
  return { type: "folder", name: "", mode: 0o755, mtime: 0, ...refOf(tree) };
}

export function findEntry(entries: readonly Entry[], name: string): Entry | undefined {
  let low = 0;
  for (let high = entries.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if ((entries[middle] as Entry).name < name) low = middle + 1;
    else high = middle;
  }
  return entries[low]?.name === name ? entries[low] : undefined;
}

/** Reads trees lazily. Reads made in the same tick share one call to the loader. */
export class TreeReader {
  readonly #load: NodeLoader;
  readonly #cache = new LRUCache<Digest, TreeNode>({ maxSize: CACHED_BYTES });
  #batch?: { wanted: Set<Digest>; loaded: Promise<ReadonlyMap<Digest, Buffer>> };

  constructor(load: NodeLoader) {
    this.#load = load;
  }

  /** A reader that looks in `nodes` first, for trees that are not stored yet. */
  including(nodes: ReadonlyMap<Digest, Buffer>): TreeReader {
    return new TreeReader(async (wanted) => {
      const rest = wanted.filter((node) => !nodes.has(node));
      const found = new Map(rest.length > 0 ? await this.#load(rest) : []);
      for (const node of wanted) {
        const bytes = nodes.get(node);
        if (bytes) found.set(node, bytes);
      }
      return found;
    });
  }

  /** Throws `content_missing` if the loader lacks the node. */
  async node(node: Digest): Promise<TreeNode> {
    if (node === EMPTY_TREE.node) return { ref: EMPTY_TREE, entries: [] };
    const cached = this.#cache.get(node);
    if (cached) return cached;
    const bytes = (await this.#loadSoon(node)).get(node);
    if (!bytes) {
      throw new HandoffError("content_missing", `folder record ${node} cannot be found`, {
        details: { digests: [node] },
      });
    }
    const decoded = decodeNode(node, bytes);
    this.#cache.set(node, decoded, { size: bytes.length });
    return decoded;
  }

  /** A folder's entries, after checking that they are what its parent claims. */
  async entries(folder: TreeRef): Promise<Entry[]> {
    const { ref, entries } = await this.node(folder.node);
    if (ref.digest !== folder.digest || ref.size !== folder.size || ref.count !== folder.count) {
      throw new HandoffError("invalid_tree", `node ${folder.node} does not match the entry that names it`);
    }
    return entries;
  }

  /** Never follows a link. */
  async lookup(tree: TreeRef, path: string): Promise<Entry | undefined> {
    let entry: Entry | undefined = rootEntry(tree);
    for (const name of splitPath(path)) {
      if (entry?.type !== "folder") return undefined;
      entry = findEntry(await this.entries(entry), name);
    }
    return entry;
  }

  /** Every entry below `folder`, depth first in name order, a folder before its content. */
  async *walk(folder: TreeRef, path = ""): AsyncGenerator<Located> {
    const frames = [await this.#enter(folder, path)];
    for (let frame = frames.at(-1); frame; frame = frames.at(-1)) {
      const entry = frame.entries[frame.next++];
      if (!entry) {
        frames.pop();
        continue;
      }
      const located = { path: childPath(frame.path, entry.name), entry };
      yield located;
      if (entry.type === "folder") frames.push(await this.#enter(entry, located.path));
    }
  }

  async #enter(folder: TreeRef, path: string): Promise<{ path: string; entries: Entry[]; next: number }> {
    const entries = await this.entries(folder);
    const folders = entries.filter((entry) => entry.type === "folder").slice(0, LOAD_BATCH);
    await Promise.all(folders.map(({ node }) => this.node(node)));
    return { path, entries, next: 0 };
  }

  #loadSoon(node: Digest): Promise<ReadonlyMap<Digest, Buffer>> {
    if (!this.#batch || this.#batch.wanted.size >= LOAD_BATCH) {
      const wanted = new Set<Digest>();
      const loaded = new Promise((resolve) => setImmediate(resolve)).then(() => {
        if (this.#batch?.wanted === wanted) this.#batch = undefined;
        return this.#load([...wanted]);
      });
      this.#batch = { wanted, loaded };
    }
    this.#batch.wanted.add(node);
    return this.#batch.loaded;
  }
}

/** Joins, and refuses a path too long to restore. */
export function childPath(folder: string, name: string): string {
  const path = joinPath(folder, name);
  if (path.length * 3 > MAX_PATH_BYTES && byteLength(path) > MAX_PATH_BYTES) {
    throw new HandoffError("limit_exceeded", `${path.slice(0, 80)}… is longer than ${MAX_PATH_BYTES} bytes`);
  }
  return path;
}
