import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { codeOf, HandoffError, messageOf } from "../../exporters/format/errors.js";
import { MAX_TREE_BYTES, MAX_TREE_ENTRIES, MIB } from "../../exporters/format/limits.js";
import { nameFromBytes } from "../../exporters/format/names.js";
import { ByteReader, invalidTar } from "./byte-reader.js";
import { BLOCK, decodeHeader, decodePax, type Header, microsecondsIn, padded, untilNul } from "./tar-header.js";
import { fillHoles, readGnuMap, readPaxMap } from "./tar-sparse.js";

export interface TarEntry {
  type: "file" | "folder" | "link" | "hardLink" | "device";
  /** Escaped, and not yet checked. */
  path: string;
  target: string;
  mode: number;
  mtime: number;
  size: number;
  /** Readable until the next entry is asked for. */
  bytes: AsyncIterable<Buffer>;
}

/** What earlier headers say about an entry, under pax's keys. */
type Extensions = Map<string, Buffer>;

/** The largest workspace, with room for each entry's headers. It also bounds what a small gzip can unfold to. */
export const MAX_TAR_BYTES = MAX_TREE_BYTES + MAX_TREE_ENTRIES * 8 * BLOCK;
const MAX_EXTENSION_BYTES = 4 * MIB;
const MAX_EXTENSIONS_PER_ENTRY = 16;
const MAX_TRAILER_BYTES = 16 * MIB;

const TYPES: Record<string, TarEntry["type"]> = {
  "\0": "file",
  "0": "file",
  "1": "hardLink",
  "2": "link",
  "3": "device",
  "4": "device",
  "5": "folder",
  "6": "device",
  "7": "file",
  D: "folder",
  S: "file",
};
/** Pax for one entry and for all, GNU's long name and long target, and a volume label. */
const EXTENSION_FLAGS = "xgLKV";
const USED_KEYS = /^(path|linkpath|size|mtime|GNU\.sparse\.(major|name|realsize|size))$/;

/** The entries of a tar or tar.gz. It ends only after the whole archive has proved intact. Throws `invalid_tar`. */
export async function* readTar(body: AsyncIterable<Uint8Array>): AsyncGenerator<TarEntry> {
  const reader = new ByteReader(unzipped(body));
  const global: Extensions = new Map();
  try {
    for (let next = await nextHeader(reader, global); next; next = await nextHeader(reader, global)) {
      const { entry, end } = await openEntry(reader, next);
      if (end > MAX_TAR_BYTES) throw new HandoffError("limit_exceeded", "the archive is larger than any workspace");
      yield entry;
      await reader.skipTo(end);
    }
    await readTrailer(reader);
  } finally {
    await reader.close();
  }
}

async function* unzipped(body: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  const reader = new ByteReader(body);
  const magic = await reader.upTo(2);
  async function* whole(): AsyncGenerator<Buffer> {
    for (let part = magic; part.length > 0; part = await reader.some(MIB)) yield part;
  }
  if (magic.toString("hex") !== "1f8b") return yield* whole();
  try {
    // The pipeline's errors surface through the iteration.
    yield* pipeline(whole(), createGunzip({ chunkSize: MIB / 4 }), () => {});
  } catch (error) {
    if (!codeOf(error)?.startsWith("Z_")) throw error;
    throw invalidTar(`the gzip stream is damaged or cut short: ${messageOf(error)}`);
  }
}

interface Described {
  header: Header;
  block: Buffer;
  extensions: Extensions;
}

/** Undefined at the end-of-archive marker. */
async function nextHeader(reader: ByteReader, global: Extensions): Promise<Described | undefined> {
  const own: Extensions = new Map();
  for (let count = 0; count <= MAX_EXTENSIONS_PER_ENTRY; count++) {
    const first = reader.position === 0;
    const block = first ? await reader.upTo(BLOCK) : await reader.exactly(BLOCK);
    if (block.length === 0) throw invalidTar("the body is empty; send a tar or tar.gz archive");
    if (block.length === BLOCK && isZero(block) && own.size === 0) return undefined;
    const header = decodeHeader(block);
    if (!header && first) throw invalidTar("the body is not a tar or tar.gz archive; zip, xz and zstd are not read");
    if (!header) throw invalidTar(`the header at byte ${reader.position - BLOCK} is damaged`);
    if (!EXTENSION_FLAGS.includes(header.flag)) return { header, block, extensions: new Map([...global, ...own]) };

    if (header.size > MAX_EXTENSION_BYTES) throw invalidTar(`an extended header has ${header.size} bytes`);
    const bytes = (await reader.exactly(padded(header.size))).subarray(0, header.size);
    if (header.flag === "L") own.set("path", untilNul(bytes));
    else if (header.flag === "K") own.set("linkpath", untilNul(bytes));
    else if (header.flag !== "V") {
      for (const [key, value] of decodePax(bytes)) {
        if (USED_KEYS.test(key) && value.length > 0) (header.flag === "g" ? global : own).set(key, value);
      }
    }
  }
  throw invalidTar(`more than ${MAX_EXTENSIONS_PER_ENTRY} extended headers precede one entry`);
}

async function openEntry(reader: ByteReader, described: Described): Promise<{ entry: TarEntry; end: number }> {
  const { header, block, extensions } = described;
  const text = (key: string): string | undefined => extensions.get(key)?.toString("latin1");
  const path = nameFromBytes(extensions.get("GNU.sparse.name") ?? extensions.get("path") ?? header.name);
  const refuse = (why: string): Error => invalidTar(`${JSON.stringify(path.slice(0, 200))} ${why}`);

  const flagged = TYPES[header.flag];
  if (!flagged) throw refuse(`has the entry type ${JSON.stringify(header.flag)}, which cannot be imported`);
  if (extensions.has("GNU.sparse.size")) throw refuse("is in sparse format 0.x; use 1.0, or leave out --sparse");
  const type = flagged === "file" && path.endsWith("/") ? "folder" : flagged;
  const stored = header.flag === "5" ? 0 : Number(text("size") ?? header.size);
  const mtime = microsecondsIn(text("mtime") ?? String(header.seconds));

  let map = header.flag === "S" ? await readGnuMap(reader, block) : undefined;
  const start = reader.position;
  if (extensions.has("GNU.sparse.major")) map = await readPaxMap(reader, Number(text("GNU.sparse.realsize")));
  const size = map?.size ?? stored;
  if (![size, stored].every((count) => Number.isSafeInteger(count) && count >= 0) || Number.isNaN(mtime)) {
    throw refuse("has a malformed size or time");
  }
  const bytes = map ? fillHoles(reader, map, start + stored - reader.position) : reader.stream(size);
  const target = nameFromBytes(extensions.get("linkpath") ?? header.target);
  return { entry: { type, path, target, mode: header.mode & 0o777, mtime, size, bytes }, end: start + padded(stored) };
}

// Reading to the very end makes gzip check its sum, and keeps a second archive from being dropped in silence.
async function readTrailer(reader: ByteReader): Promise<void> {
  const limit = reader.position + MAX_TRAILER_BYTES;
  for (let part = await reader.some(MIB); part.length > 0; part = await reader.some(MIB)) {
    if (!isZero(part) || reader.position > limit) {
      throw invalidTar("data follows the end of the archive; import joined archives one at a time");
    }
  }
}

function isZero(bytes: Buffer): boolean {
  return bytes.every((byte) => byte === 0);
}
