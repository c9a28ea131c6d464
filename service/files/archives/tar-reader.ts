import { HandoffError } from "../../../common/errors.js";
import { MIB } from "../../../exporters/format/limits.js";
import { nameFromBytes } from "../../../exporters/format/names.js";
import { type ArchiveEntry, MAX_ARCHIVE_BYTES } from "./archive-entry.js";
import { ByteReader, invalidTar } from "./byte-reader.js";
import { BLOCK, decodeHeader, decodePax, type Header, microsecondsIn, padded, untilNul } from "./tar-header.js";
import { fillHoles, readGnuMap, readPaxMap } from "./tar-sparse.js";

/** What earlier headers say about an entry, under pax's keys. */
type Extensions = Map<string, Buffer>;

const MAX_EXTENSION_BYTES = 4 * MIB;
const MAX_EXTENSIONS_PER_ENTRY = 16;
const MAX_TRAILER_BYTES = 16 * MIB;

const TYPES: Record<string, ArchiveEntry["type"]> = {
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
/** Pax for one entry (X on Solaris) and for all, GNU's long name and long target, a volume label and a Solaris ACL. */
const EXTENSION_FLAGS = "xXgLKVA";
const USED_KEYS = /^(path|linkpath|size|mtime|GNU\.sparse\.(major|map|name|realsize|size))$/;
/** Sparse format 0.0 repeats these for each span, where 0.1 has one list. */
const SPAN_KEYS = ["GNU.sparse.offset", "GNU.sparse.numbytes"];

/**
 * The entries of a tar. It ends only after the whole archive has proved intact. With `endIsProved`, the body itself
 * throws if it is cut short, so the blocks that end a tar may be missing. Throws `invalid_tar`.
 */
export async function* readTar(
  body: AsyncIterable<Uint8Array>,
  { endIsProved }: { endIsProved: boolean },
): AsyncGenerator<ArchiveEntry> {
  const reader = new ByteReader(body);
  const global: Extensions = new Map();
  try {
    while (!(endIsProved && (await reader.ended()))) {
      const next = await nextHeader(reader, global);
      if (!next) break;
      const { entry, end } = await openEntry(reader, next);
      if (end > MAX_ARCHIVE_BYTES) throw new HandoffError("limit_exceeded", "the archive is larger than any workspace");
      yield entry;
      await reader.skipTo(end);
    }
    await readTrailer(reader);
  } finally {
    await reader.close();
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
    if (block.length === BLOCK && isZero(block) && own.size === 0) return undefined;
    const header = decodeHeader(block);
    if (!header && first) throw invalidTar("the body is neither a zip nor a tar (plain, gzip, zstd, xz or bzip2)");
    if (!header) throw invalidTar(`the header at byte ${reader.position - BLOCK} is damaged`);
    if (!EXTENSION_FLAGS.includes(header.flag)) return { header, block, extensions: new Map([...global, ...own]) };

    if (header.size > MAX_EXTENSION_BYTES) throw invalidTar(`an extended header has ${header.size} bytes`);
    const bytes = (await reader.exactly(padded(header.size))).subarray(0, header.size);
    if (header.flag === "L") own.set("path", untilNul(bytes));
    else if (header.flag === "K") own.set("linkpath", untilNul(bytes));
    else if (header.flag !== "V" && header.flag !== "A") {
      const into = header.flag === "g" ? global : own;
      const spans: Buffer[] = [];
      for (const [key, value] of decodePax(bytes)) {
        if (USED_KEYS.test(key) && value.length > 0) into.set(key, value);
        else if (SPAN_KEYS.includes(key)) spans.push(value);
      }
      if (spans.length > 0) into.set("GNU.sparse.map", Buffer.from(spans.join(",")));
    }
  }
  throw invalidTar(`more than ${MAX_EXTENSIONS_PER_ENTRY} extended headers precede one entry`);
}

async function openEntry(reader: ByteReader, described: Described): Promise<{ entry: ArchiveEntry; end: number }> {
  const { header, block, extensions } = described;
  const text = (key: string): string | undefined => extensions.get(key)?.toString("latin1");
  const path = nameFromBytes(extensions.get("GNU.sparse.name") ?? extensions.get("path") ?? header.name);
  const refuse = (why: string): Error => invalidTar(`${JSON.stringify(path.slice(0, 200))} ${why}`);

  const flagged = TYPES[header.flag];
  if (!flagged) throw refuse(`has the entry type ${JSON.stringify(header.flag)}, which cannot be imported`);
  const type = flagged === "file" && path.endsWith("/") ? "folder" : flagged;
  // Some writers give a size to entries that have no bytes. Skipping that many would lose the entries after them.
  const hasBytes = type === "file" || header.flag === "D" || (type === "hardLink" && extensions.has("size"));
  const stored = hasBytes ? Number(text("size") ?? header.size) : 0;
  const mtime = microsecondsIn(text("mtime") ?? String(header.seconds));

  let map = header.flag === "S" ? await readGnuMap(reader, block) : undefined;
  const start = reader.position;
  const sparseSize = text("GNU.sparse.realsize") ?? text("GNU.sparse.size");
  if (Number(text("GNU.sparse.major")) > 0) map = await readPaxMap(reader, Number(sparseSize));
  else if (sparseSize ?? text("GNU.sparse.map")) {
    map = { size: Number(sparseSize), spans: text("GNU.sparse.map")?.split(",").map(Number) ?? [] };
  }
  const size = map?.size ?? stored;
  if (![size, stored].every((count) => Number.isSafeInteger(count) && count >= 0) || Number.isNaN(mtime)) {
    throw refuse("has a malformed size or time");
  }
  const bytes = map ? fillHoles(reader, map, start + stored - reader.position) : reader.stream(size);
  const target = nameFromBytes(extensions.get("linkpath") ?? header.target);
  return { entry: { type, path, target, mode: header.mode & 0o777, mtime, size, bytes }, end: start + padded(stored) };
}

// Reading to the very end makes a decoder check its sum, and keeps a second archive from being dropped in silence.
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
