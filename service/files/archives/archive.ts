import { pipeline } from "node:stream";
import { createGzip } from "node:zlib";
import { mapAhead } from "../../../common/concurrency.js";
import type { Content } from "../../../exporters/content.js";
import { CHUNK_BYTES, MIB, PACK_BYTES } from "../../../exporters/format/limits.js";
import { joinPath, nameToBytes } from "../../../exporters/format/names.js";
import type { Entry, FileEntry } from "../../../exporters/format/tree.js";
import type { Located } from "../../../exporters/format/tree-reader.js";
import { BLOCK, decimalSeconds, encodeHeader, encodePax, MAX_OCTAL, NAME_FIELD_BYTES, padded } from "./tar-header.js";

const ENTRIES_PER_BATCH = 4096;
const BATCHES_AHEAD = 2;
const FLAGS = { file: "0", link: "2", folder: "5" };
const NOTHING = Buffer.alloc(0);

/** A tar of what a folder holds, or of one file or link. Every byte is verified before it is yielded. */
export function archiveOf(content: Content, root: Entry, gzip: boolean, prefix = ""): AsyncIterable<Buffer> {
  const tar = tarOf(content, entriesOf(content, root, prefix));
  // The pipeline's errors surface through the iteration.
  return gzip ? pipeline(tar, createGzip({ level: 1, chunkSize: MIB / 4 }), () => {}) : tar;
}

async function* entriesOf({ reader }: Content, root: Entry, prefix: string): AsyncGenerator<Located> {
  if (root.type !== "folder") return yield { path: joinPath(prefix, root.name), entry: root };
  if (prefix) yield { path: prefix, entry: root };
  for await (const { path, entry } of reader.walk(root)) yield { path: joinPath(prefix, path), entry };
}

async function* tarOf(content: Content, entries: AsyncIterable<Located>): AsyncGenerator<Buffer> {
  const loaded = mapAhead(inBatches(entries), BATCHES_AHEAD, async (batch) => {
    const digests = batch.flatMap(({ entry }) => (isOneObject(entry) ? [entry.digest] : []));
    return { batch, objects: await content.read([...new Set(digests)]) };
  });
  for await (const { batch, objects } of loaded) {
    const parts: Buffer[] = [];
    for (const { path, entry } of batch) {
      parts.push(...headersOf(path, entry));
      if (entry.type !== "file" || entry.size === 0) continue;
      if (isOneObject(entry)) {
        parts.push(objects.get(entry.digest) as Buffer);
      } else {
        // Headers wait for the first chunk, so that an archive that starts with damage fails before it starts.
        for await (const chunk of content.readFile(entry)) yield Buffer.concat([...parts.splice(0), chunk]);
      }
      parts.push(paddingOf(entry.size));
    }
    yield Buffer.concat(parts);
  }
  yield Buffer.alloc(2 * BLOCK);
}

function isOneObject(entry: Entry): entry is FileEntry & { chunks: undefined } {
  return entry.type === "file" && entry.size > 0 && entry.size <= CHUNK_BYTES;
}

async function* inBatches(entries: AsyncIterable<Located>): AsyncGenerator<Located[]> {
  const batch: Located[] = [];
  let bytes = 0;
  for await (const located of entries) {
    batch.push(located);
    if (isOneObject(located.entry)) bytes += located.entry.size;
    if (bytes < PACK_BYTES && batch.length < ENTRIES_PER_BATCH) continue;
    yield batch.splice(0);
    bytes = 0;
  }
  if (batch.length > 0) yield batch;
}

// Long names go in GNU's headers, which carry bytes. Readers convert a pax name by the locale, or refuse it.
function* headersOf(path: string, entry: Entry): Generator<Buffer> {
  const name = nameToBytes(entry.type === "folder" ? `${path}/` : path);
  const target = entry.type === "link" ? nameToBytes(entry.target) : NOTHING;
  const size = entry.type === "file" ? entry.size : 0;
  const seconds = Math.floor(entry.mtime / 1e6);
  const plainTime = entry.mtime % 1e6 === 0 && seconds >= 0 && seconds <= MAX_OCTAL;
  const pax =
    (plainTime ? "" : encodePax("mtime", decimalSeconds(entry.mtime))) +
    (size <= MAX_OCTAL ? "" : encodePax("size", String(size)));
  if (pax) yield* extension("x", Buffer.from(pax));
  if (target.length >= NAME_FIELD_BYTES) yield* extension("K", Buffer.concat([target, Buffer.of(0)]));
  if (name.length >= NAME_FIELD_BYTES) yield* extension("L", Buffer.concat([name, Buffer.of(0)]));
  const mode = entry.type === "link" ? 0o777 : entry.mode;
  yield encodeHeader({ flag: FLAGS[entry.type], name, target, mode, size, seconds });
}

function extension(flag: string, bytes: Buffer): Buffer[] {
  const name = Buffer.from(flag === "x" ? "PaxHeader" : "././@LongLink");
  const header = encodeHeader({ flag, name, target: NOTHING, mode: 0o644, size: bytes.length, seconds: 0 });
  return [header, bytes, paddingOf(bytes.length)];
}

function paddingOf(length: number): Buffer {
  return Buffer.alloc(padded(length) - length);
}
