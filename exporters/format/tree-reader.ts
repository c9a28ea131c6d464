import { LRUCache } from "lru-cache";
import { HandoffError } from "../../common/errors.js";
import { Pacer } from "../directory/pacer.js";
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

interface Frame {
  path: string;
  entries: Entry[];
  next: number;
  /** The folders before this entry have been loaded. */
  loaded: number;
}

/** What decoding a node gave, or threw. */
type Decoded = Map<Digest, TreeNode | { error: unknown }>;

const LOAD_BATCH = 4096;
/** Entries that a walk decodes before it needs them. More takes memory; fewer takes more rounds of loading. */
const ENTRIES_AHEAD = 32_768;
/** A folder's count includes all that lies deeper, so a large one says little about its own entries. */
const COUNTED_PER_FOLDER = 1024;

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
  #batch?: { wanted: Set<Digest>; loaded: Promise<Decoded> };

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
    const decoded = (await this.#loadSoon(node)).get(node);
    if (!decoded) {
      throw new HandoffError("content_missing", `folder record ${node} cannot be found`, {
        details: { digests: [node] },
      });
    }
    if ("error" in decoded) throw decoded.error;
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
      if (frame.next === frame.loaded && frame.next < frame.entries.length) await this.#loadAhead(frame);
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

  async #enter(folder: TreeRef, path: string): Promise<Frame> {
    return { path, entries: await this.entries(folder), next: 0, loaded: 0 };
  }

  async #loadAhead(frame: Frame): Promise<void> {
    const { folders, end } = foldersAhead(frame.entries, frame.loaded);
    frame.loaded = end;
    await Promise.all(folders.map(({ node }) => this.node(node)));
  }

  #loadSoon(node: Digest): Promise<Decoded> {
    if (!this.#batch || this.#batch.wanted.size >= LOAD_BATCH) {
      const wanted = new Set<Digest>();
      const loaded = new Promise((resolve) => setImmediate(resolve)).then(() => {
        if (this.#batch?.wanted === wanted) this.#batch = undefined;
        return this.#loadAndDecode([...wanted]);
      });
      this.#batch = { wanted, loaded };
    }
    this.#batch.wanted.add(node);
    return this.#batch.loaded;
  }

  async #loadAndDecode(nodes: Digest[]): Promise<Decoded> {
    const loaded = await this.#load(nodes);
    const decoded: Decoded = new Map();
    const pacer = new Pacer();
    for (const node of nodes) {
      const bytes = loaded.get(node);
      if (!bytes) continue;
      if (pacer.due) await pacer.rest();
      try {
        const tree = decodeNode(node, bytes);
        this.#cache.set(node, tree, { size: bytes.length });
        decoded.set(node, tree);
      } catch (error) {
        // Only those who asked for this node hear of it.
        decoded.set(node, { error });
      }
    }
    return decoded;
  }
}

/** As many of the folders from `start` on as are worth loading together, and the index at which they `end`. */
export function foldersAhead(entries: readonly Entry[], start: number): { folders: FolderEntry[]; end: number } {
  const folders: FolderEntry[] = [];
  let end = start;
  for (let counted = 0; end < entries.length && counted < ENTRIES_AHEAD && folders.length < LOAD_BATCH; end++) {
    const entry = entries[end] as Entry;
    if (entry.type !== "folder") continue;
    folders.push(entry);
    counted += Math.min(entry.count, COUNTED_PER_FOLDER);
  }
  return { folders, end };
}

/** Joins, and refuses a path too long to restore. */
export function childPath(folder: string, name: string): string {
  const path = joinPath(folder, name);
  if (path.length * 3 > MAX_PATH_BYTES && byteLength(path) > MAX_PATH_BYTES) {
    throw new HandoffError("limit_exceeded", `${path.slice(0, 80)}… is longer than ${MAX_PATH_BYTES} bytes`);
  }
  return path;
}
