// Reads the paths in a git index, as gitformat-index(5) lays it out. The file may be damaged or hostile.
import { createHash, type Hash } from "node:crypto";
import { MIB } from "../../format/limits.js";
import { nameToBytes } from "../../format/names.js";

/** Bounds the file and, since version 4 shares prefixes, also its paths once they are spelled out. */
export const MAX_INDEX_BYTES = 256 * MIB;

/** SHA-1 and SHA-256. The index does not say which it uses, but only one makes its lengths add up. */
const HASH_WIDTHS = [20, 32];
const HEADER_BYTES = 12;
const STAT_BYTES = 40;
const MODE_AT = 24;
const EXTENDED = 0x4000;
const NAME_LENGTH = 0xfff;
const GITLINK = 0o160000;

interface Index {
  /** One character for each byte. A submodule's ends in NUL, and a folder of a sparse index in "/". */
  paths: string[];
  /** In a split index: the shared index's hash, and the bitmap of its entries that no longer count. */
  link?: { shared: string; bitmaps: Buffer };
}

/** "parent" is a folder that holds something tracked. */
export type Tracking = "file" | "submodule" | "parent";

/** What one index tracks, by paths that start at its work tree. */
export class Tracked {
  readonly #paths: string[];
  readonly #sparseFolders: Set<string>;

  constructor(paths: string[]) {
    this.#paths = paths.sort();
    this.#sparseFolders = new Set(paths.filter((path) => path.endsWith("/")));
  }

  of(path: string, isFolder: boolean): Tracking | undefined {
    const bytes = nameToBytes(path).toString("latin1");
    // A sparse index does not list what lies outside the cone, so any of it may be tracked.
    if (this.#inSparseFolder(bytes)) return isFolder ? "parent" : "file";
    if (!isFolder) return this.#from(bytes) === bytes ? "file" : undefined;
    if (this.#from(`${bytes}\0`) === `${bytes}\0`) return "submodule";
    return this.#from(`${bytes}/`)?.startsWith(`${bytes}/`) ? "parent" : undefined;
  }

  #inSparseFolder(path: string): boolean {
    if (this.#sparseFolders.size === 0) return false;
    for (let end = path.indexOf("/"); end >= 0; end = path.indexOf("/", end + 1)) {
      if (this.#sparseFolders.has(path.slice(0, end + 1))) return true;
    }
    return false;
  }

  /** The first path that does not sort before `path`. */
  #from(path: string): string | undefined {
    let low = 0;
    for (let high = this.#paths.length; low < high; ) {
      const middle = (low + high) >>> 1;
      if ((this.#paths[middle] as string) < path) low = middle + 1;
      else high = middle;
    }
    return this.#paths[low];
  }
}

/** Undefined if the index is damaged. `readBeside` gives another file of its folder. */
export async function readIndex(
  bytes: Buffer,
  readBeside: (name: string) => Promise<Buffer | undefined>,
): Promise<Tracked | undefined> {
  const index = decode(bytes);
  if (!index?.link) return index && new Tracked(index.paths);
  const sharedBytes = await readBeside(`sharedindex.${index.link.shared}`);
  const shared = sharedBytes && decode(sharedBytes);
  const deleted = shared && bitsOf(index.link.bitmaps, shared.paths.length);
  if (!shared || !deleted) return undefined;
  // An entry that replaces a shared one has no path of its own.
  const added = index.paths.filter((path) => path !== "" && path !== "\0");
  return new Tracked(shared.paths.filter((_, position) => !deleted[position]).concat(added));
}

export const NOTHING_STAGED = createHash("sha256").digest("hex");

/**
 * A digest of what an index stages: each path with its mode, object and flags. It leaves out the cached file times that
 * `git status` refreshes. Undefined if the index is damaged, or is split and so holds only some of that.
 */
export function stagedDigest(bytes: Buffer): string | undefined {
  const index = decode(bytes, () => createHash("sha256"));
  return index?.link ? undefined : index?.staged?.digest("hex");
}

/** Gets each path, and where the file times, mode, object and flags that precede it lie in the index. */
type Visit = (path: string, from: number, to: number) => void;

/** Undefined if the index is damaged, which may show only after some visits. */
export function visitIndex(bytes: Buffer, hashWidth: number, visit: Visit): { isSplit: boolean } | undefined {
  const index = decodeAs(bytes, hashWidth, visit);
  return index && { isSplit: index.link !== undefined };
}

function decode(bytes: Buffer, newHash?: () => Hash): (Index & { staged?: Hash }) | undefined {
  for (const hashWidth of HASH_WIDTHS) {
    const staged = newHash?.();
    const digest: Visit = (path, from, to) => {
      const mode = bytes.readUInt32BE(from + MODE_AT);
      staged?.update(`${mode} ${bytes.toString("latin1", from + STAT_BYTES, to)}${path}\0`, "latin1");
    };
    const index = decodeAs(bytes, hashWidth, staged && digest);
    if (index) return { ...index, staged };
  }
  return undefined;
}

function decodeAs(bytes: Buffer, hashWidth: number, visit?: Visit): Index | undefined {
  const body = bytes.subarray(0, -hashWidth);
  if (body.length < HEADER_BYTES || body.toString("latin1", 0, 4) !== "DIRC") return undefined;
  const entries = entriesOf(body, hashWidth, visit);
  return entries && withExtensions(entries.paths, body.subarray(entries.end), hashWidth);
}

function entriesOf(body: Buffer, hashWidth: number, visit?: Visit): { paths: string[]; end: number } | undefined {
  const version = body.readUInt32BE(4);
  if (version < 2 || version > 4) return undefined;
  const paths: string[] = [];
  let [at, spelledOut, path] = [HEADER_BYTES, 0, ""];
  for (let left = body.readUInt32BE(8); left > 0; left--) {
    const flagsAt = at + STAT_BYTES + hashWidth;
    if (flagsAt + 2 > body.length) return undefined;
    const flags = body.readUInt16BE(flagsAt);
    const flagsEnd = flagsAt + (flags & EXTENDED ? 4 : 2);
    let nameAt = flagsEnd;
    let prefix = "";
    if (version === 4) {
      // How much to drop from the end of the previous path, in git's variable-width encoding.
      let dropped = -1;
      for (let byte = 0x80; byte & 0x80; ) {
        byte = body[nameAt++] ?? 0;
        dropped = (dropped + 1) * 0x80 + (byte & 0x7f);
        if (dropped > path.length) return undefined;
      }
      prefix = path.slice(0, path.length - dropped);
    }
    const nameEnd = body.indexOf(0, nameAt);
    const length = prefix.length + nameEnd - nameAt;
    spelledOut += length;
    if (nameEnd < 0 || Math.min(length, NAME_LENGTH) !== (flags & NAME_LENGTH)) return undefined;
    if (spelledOut > MAX_INDEX_BYTES) return undefined;
    path = prefix + body.toString("latin1", nameAt, nameEnd);
    paths.push(body.readUInt32BE(at + MODE_AT) === GITLINK ? `${path}\0` : path);
    visit?.(path, at, flagsEnd);
    // Before version 4, an entry is padded with NULs to a multiple of eight bytes.
    at = version === 4 ? nameEnd + 1 : at + ((nameEnd - at + 8) & ~7);
  }
  return at <= body.length ? { paths, end: at } : undefined;
}

function withExtensions(paths: string[], extensions: Buffer, hashWidth: number): Index | undefined {
  const index: Index = { paths };
  for (let at = 0; at < extensions.length; ) {
    if (at + 8 > extensions.length) return undefined;
    const end = at + 8 + extensions.readUInt32BE(at + 4);
    if (end > extensions.length) return undefined;
    if (extensions.toString("latin1", at, at + 4) === "link") {
      const link = extensions.subarray(at + 8, end);
      const shared = link.toString("hex", 0, hashWidth);
      if (/[^0]/.test(shared)) index.link = { shared, bitmaps: link.subarray(hashWidth) };
    }
    at = end;
  }
  return index;
}

/**
 * The first `count` bits of an EWAH bitmap. After two counts come 64-bit words. A marker word holds, from its low end,
 * a bit, how many words repeat that bit (32 bits), and how many literal words follow (31 bits).
 */
function bitsOf(bitmap: Buffer, count: number): Uint8Array | undefined {
  const bits = new Uint8Array(count);
  if (bitmap.length === 0) return bits;
  const end = bitmap.length < 8 ? Number.POSITIVE_INFINITY : 8 + 8 * bitmap.readUInt32BE(4);
  if (end > bitmap.length) return undefined;
  for (let at = 8, position = 0, literals = 0; at < end && position < count; at += 8) {
    const word = bitmap.readBigUInt64BE(at);
    if (literals > 0) {
      literals--;
      for (let bit = 0n; bit < 64n; bit++) bits[position++] = Number((word >> bit) & 1n);
    } else {
      const run = 64 * Number((word >> 1n) & 0xffffffffn);
      bits.fill(Number(word & 1n), position, position + run);
      position += run;
      literals = Number(word >> 33n);
    }
  }
  return bits;
}
