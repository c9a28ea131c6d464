import { createHash } from "node:crypto";
import { HandoffError } from "../../common/errors.js";
import { type Digest, isDigest, sha256 } from "./digest.js";
import { CHUNK_BYTES, MAX_LINK_BYTES, MAX_NODE_BYTES, MAX_TREE_BYTES, MAX_TREE_ENTRIES } from "./limits.js";
import { byteLength, isCanonical, isValidName } from "./names.js";

const NODE_FORMAT = 1;
/** Hashing line by line is slow, and all at once holds a large folder in memory twice. */
const HASH_AT_CHARACTERS = 16 * 1024;

/** Names a folder's content. */
export interface TreeRef {
  /** Where its node is stored. Covers modification times. */
  node: Digest;
  /** Covers names, types, modes and bytes, never times. Two trees are "the same" when this matches. */
  digest: Digest;
  /** Bytes in all files below. */
  size: number;
  /** Entries of any type below. */
  count: number;
}

interface Named {
  name: string;
  /** Whole microseconds since 1970. */
  mtime: number;
}

export interface FileEntry extends Named {
  type: "file";
  mode: number;
  size: number;
  /** What `sha256sum` prints. */
  digest: Digest;
  /** Present exactly when the file is longer than one chunk. */
  chunks?: Digest[];
}

export interface LinkEntry extends Named {
  type: "link";
  target: string;
}

export interface FolderEntry extends Named, TreeRef {
  type: "folder";
  mode: number;
}

export type Entry = FileEntry | LinkEntry | FolderEntry;

export interface TreeNode {
  ref: TreeRef;
  /** Sorted by `byName`. */
  entries: Entry[];
}

export interface Chunk {
  digest: Digest;
  offset: number;
  size: number;
}

function byName(a: { name: string }, b: { name: string }): number {
  return a.name < b.name ? -1 : a.name > b.name ? 1 : 0;
}

export function refOf({ node, digest, size, count }: TreeRef): TreeRef {
  return { node, digest, size, count };
}

/** The stored objects that make up a file. An empty file has none. */
export function chunksOf(file: FileEntry): Chunk[] {
  if (file.size === 0) return [];
  return (file.chunks ?? [file.digest]).map((digest, index) => {
    const offset = index * CHUNK_BYTES;
    return { digest, offset, size: Math.min(CHUNK_BYTES, file.size - offset) };
  });
}

/** A file's or folder's digest, or that of a link's text. */
export function digestOf(entry: Entry): Digest {
  return entry.type === "link" ? sha256(entry.target) : entry.digest;
}

/** Whether two entries have equal type, mode and content. Times never count. */
export function sameContent(a: Entry | undefined, b: Entry | undefined): boolean {
  if (!a || !b) return a === b;
  if (a.type === "link" || b.type === "link") return a.type === "link" && b.type === "link" && a.target === b.target;
  return a.type === b.type && a.mode === b.mode && a.digest === b.digest;
}

/** Sorts, validates and encodes one folder. Whatever this accepts, `decodeNode` accepts. */
export function encodeNode(unsorted: readonly Entry[]): TreeNode & { bytes: Buffer } {
  const entries = unsorted.map(checkedEntry).sort(byName);
  const bytes = Buffer.from(JSON.stringify({ format: NODE_FORMAT, entries }));
  if (bytes.length > MAX_NODE_BYTES) {
    throw new HandoffError("limit_exceeded", `a folder of ${entries.length} entries is too large to record`);
  }
  return { ref: summarise(sha256(bytes), entries), entries, bytes };
}

/** Parses bytes that are already known to hash to `node`. Throws `invalid_tree`. */
export function decodeNode(node: Digest, bytes: Buffer): TreeNode {
  let parsed: { format?: unknown; entries?: unknown } | null;
  try {
    parsed = JSON.parse(bytes.toString());
  } catch {
    throw invalid(`node ${node} is not JSON`);
  }
  if (parsed?.format !== NODE_FORMAT || !Array.isArray(parsed.entries)) {
    throw invalid(`node ${node} is not in format ${NODE_FORMAT}`);
  }
  const entries = parsed.entries.map(checkedEntry);
  return { ref: summarise(node, entries), entries };
}

function summarise(node: Digest, entries: readonly Entry[]): TreeRef {
  const content = createHash("sha256").update("folder\0");
  let size = 0;
  let count = entries.length;
  let previous = "";
  let lines = "";
  for (const entry of entries) {
    if (entry.name <= previous) throw invalid(`${JSON.stringify(entry.name)} is repeated or out of order`);
    previous = entry.name;
    const value = entry.type === "link" ? entry.target : `${entry.mode} ${entry.digest}`;
    lines += `${entry.type}\0${entry.name}\0${value}\0`;
    if (lines.length >= HASH_AT_CHARACTERS) {
      content.update(lines);
      lines = "";
    }
    if (entry.type !== "link") size += entry.size;
    if (entry.type === "folder") count += entry.count;
  }
  assertWithinLimits(size, count);
  return { node, digest: content.update(lines).digest("hex"), size, count };
}

export function assertWithinLimits(size: number, count: number): void {
  if (count > MAX_TREE_ENTRIES) {
    throw new HandoffError("limit_exceeded", `a workspace holds at most ${MAX_TREE_ENTRIES} files, folders and links`);
  }
  if (size > MAX_TREE_BYTES) {
    throw new HandoffError("limit_exceeded", `a workspace holds at most ${MAX_TREE_BYTES / 2 ** 30} GiB`);
  }
}

/** Whether this is a number of microseconds that fits a file system's 64-bit seconds. */
export function isTime(value: unknown): boolean {
  return Number.isInteger(value) && Math.abs(value as number) <= 2 ** 63 * 1e6;
}

const isCount = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;
const EMPTY_FILE = sha256("");

// Handwritten because it runs for every entry of every scan, and inside the runner.
// It returns a copy with fixed key order, so equal folders encode to equal bytes.
function checkedEntry(entry: Entry): Entry {
  if (typeof entry?.name !== "string" || !isValidName(entry.name)) {
    throw invalid(`${JSON.stringify(entry?.name)} is not a file name`);
  }
  const { name, mtime } = entry;
  const expect = (holds: boolean, field: string): void => {
    if (!holds) throw invalid(`${JSON.stringify(name)} has a malformed ${field}`);
  };
  expect(isTime(mtime), "mtime");
  if (entry.type === "link") {
    const { type, target } = entry;
    expect(typeof target === "string" && target !== "" && isCanonical(target), "target");
    expect(byteLength(target) <= MAX_LINK_BYTES, "target");
    return { type, name, mtime, target };
  }
  const { mode, size, digest } = entry;
  expect(isCount(mode) && mode <= 0o777, "mode");
  expect(isCount(size), "size");
  expect(isDigest(digest), "digest");
  if (entry.type === "folder") {
    const { type, count, node } = entry;
    expect(isCount(count) && isDigest(node), "node");
    return { type, name, mtime, mode, size, digest, count, node };
  }
  const { type, chunks } = entry;
  expect(type === "file", "type");
  expect((size === 0) === (digest === EMPTY_FILE), "digest");
  if (size <= CHUNK_BYTES) {
    expect(chunks === undefined, "chunk list");
    return { type, name, mtime, mode, size, digest };
  }
  expect(
    Array.isArray(chunks) && chunks.length === Math.ceil(size / CHUNK_BYTES) && chunks.every(isDigest),
    "chunk list",
  );
  return { type, name, mtime, mode, size, digest, chunks };
}

function invalid(message: string): HandoffError {
  return new HandoffError("invalid_tree", message);
}

/** The empty folder. Every reader knows it, so it is never stored. */
export const EMPTY_TREE: TreeRef = encodeNode([]).ref;
