import { type Digest, sha256 } from "../../exporters/format/digest.js";
import { CHUNK_BYTES } from "../../exporters/format/limits.js";
import { splitPath } from "../../exporters/format/names.js";
import {
  chunksOf,
  type Entry,
  encodeNode,
  type FileEntry,
  type FolderEntry,
  refOf,
  sameContent,
  type TreeRef,
} from "../../exporters/format/tree.js";
import { contentOf } from "../../exporters/format/tree-diff.js";
import { findEntry, type TreeReader } from "../../exporters/format/tree-reader.js";

export const NEW_FILE_MODE = 0o644;
const NEW_FOLDER_MODE = 0o755;

/** Makes new trees from stored ones. The nodes and files that it makes stay in `nodes` until an export stores them. */
export class TreeEditor {
  readonly nodes = new Map<Digest, Buffer>();
  readonly reader: TreeReader;
  /** Microseconds, for whatever an edit changes. */
  readonly mtime: number;

  constructor(stored: TreeReader, nowMs: number) {
    this.reader = stored.including(this.nodes);
    this.mtime = nowMs * 1000;
  }

  tree(entries: readonly (Entry | undefined)[]): TreeRef {
    const { ref, bytes } = encodeNode(entries.filter((entry) => entry !== undefined));
    this.nodes.set(ref.node, bytes);
    return ref;
  }

  file(name: string, bytes: Buffer, mode = NEW_FILE_MODE): FileEntry {
    const chunks: Digest[] = [];
    for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
      const chunk = bytes.subarray(offset, offset + CHUNK_BYTES);
      const digest = sha256(chunk);
      this.nodes.set(digest, chunk);
      chunks.push(digest);
    }
    const content = { size: bytes.length, digest: sha256(bytes), ...(chunks.length > 1 && { chunks }) };
    return { type: "file", name, mode, mtime: this.mtime, ...content };
  }

  /** The bytes of a file that `file` made, which the store does not have yet. */
  madeChunks(file: FileEntry): Buffer[] | undefined {
    const chunks = chunksOf(file).map(({ digest }) => this.nodes.get(digest));
    return chunks.every((chunk) => chunk !== undefined) ? chunks : undefined;
  }

  entriesOf(entry: Entry | undefined): Promise<Entry[]> {
    return this.reader.entries(contentOf(entry));
  }

  newFolder(name: string, content: TreeRef): FolderEntry {
    return { ...refOf(content), type: "folder", name, mode: NEW_FOLDER_MODE, mtime: this.mtime };
  }

  /** Sets or removes one path. Whatever stands where a parent folder is needed gives way to one. */
  async put(tree: TreeRef, path: string, entry: Entry | undefined): Promise<TreeRef> {
    const [name, ...below] = splitPath(path);
    if (name === undefined) return refOf(contentOf(entry));
    const entries = await this.reader.entries(tree);
    const existing = findEntry(entries, name);
    let placed = entry && { ...entry, name };
    if (below.length > 0) {
      if (!entry && existing?.type !== "folder") return tree;
      const content = await this.put(contentOf(existing), below.join("/"), entry);
      placed = existing?.type === "folder" ? { ...existing, ...refOf(content) } : this.newFolder(name, content);
    }
    return this.tree([...entries.filter((other) => other !== existing), placed]);
  }

  /** `entry` as it replaces `previous`: what differs gets the current time, so `make` sees it, and the rest keeps its own. */
  async replacing(previous: Entry | undefined, entry: Entry | undefined): Promise<Entry | undefined> {
    if (sameContent(previous, entry)) return previous;
    if (entry?.type !== "folder") return entry && { ...entry, mtime: this.mtime };
    const [before, after] = await Promise.all([this.entriesOf(previous), this.entriesOf(entry)]);
    const entries = await Promise.all(after.map((inner) => this.replacing(findEntry(before, inner.name), inner)));
    return { ...entry, ...this.tree(entries), mtime: this.mtime };
  }
}
