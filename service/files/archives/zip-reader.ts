import { isUtf8 } from "node:buffer";
import { crc32, inflateRawSync } from "node:zlib";
import yauzl, { type Entry, type RandomAccessReader, type ZipFile } from "yauzl";
import { codeOf, HandoffError, messageOf } from "../../../common/errors.js";
import { MAX_LINK_BYTES, MIB } from "../../../exporters/format/limits.js";
import { nameFromBytes } from "../../../exporters/format/names.js";
import type { ArchiveEntry } from "./archive-entry.js";
import { invalidTar } from "./byte-reader.js";
import { decompress } from "./decompress.js";
import { Spool } from "./spool.js";

const METHODS: Record<number, "stored" | "deflate" | "bzip2"> = { 0: "stored", 8: "deflate", 12: "bzip2" };
const UNREAD_METHODS: Record<number, string> = { 9: "Deflate64", 14: "LZMA", 93: "zstd", 95: "xz", 98: "PPMd" };
/** Unix and macOS, in "version made by". Their names are bytes, and their attributes hold a mode. */
const UNIX_HOSTS = [3, 19];
const UNIX = { type: 0o170000, folder: 0o040000, link: 0o120000 };
const DOS = { readOnly: 0x01, folder: 0x10 };
const UTF8_FLAG = 0x800;
const UNICODE_PATH_FIELD = 0x7075;
const DIRECTORY_RECORD = Buffer.from("PK\x01\x02");
const END_RECORD = Buffer.from("PK\x05\x06");
const END_RECORD_BYTES = 22;
/** The end record with the longest comment, and padding. */
const TAIL_BYTES = MIB / 4;

/** The entries of a zip. Its modes and links are listed at its end, so it waits on disk. Throws `invalid_tar`. */
export async function* readZip(body: AsyncIterable<Uint8Array>): AsyncGenerator<ArchiveEntry> {
  const file = await Spool.of(body);
  try {
    const options = { decodeStrings: false, autoClose: false };
    const zip = await yauzl.fromRandomAccessReaderPromise(readerOf(file), await unpaddedSize(file), options);
    let packedBytes = 0;
    for await (const entry of zip.eachEntry()) {
      packedBytes += entry.compressedSize;
      if (packedBytes > zip.fileSize) throw new Error("its entries overlap");
      yield await describe(entry, contentOf(file, zip, entry));
      // Writers without zip64, such as the Finder, let the count of entries wrap around at 65,536.
      const isLast = zip.entriesRead === zip.entryCount;
      if (isLast && (await file.read(Number(zip.readEntryCursor), 4)).equals(DIRECTORY_RECORD)) zip.entryCount++;
    }
  } catch (error) {
    throw refusal("the zip", error);
  } finally {
    await file.close();
  }
}

function readerOf(file: Spool): RandomAccessReader {
  type Done = (error: Error | null, bytesRead?: number) => void;
  const read = (into: Buffer, offset: number, length: number, position: number, done: Done): void => {
    file
      .read(position, length)
      .then((bytes) => done(null, bytes.copy(into, offset)))
      .catch(done);
  };
  return new (class extends yauzl.RandomAccessReader {
    override read = read;
  })();
}

/** bsdtar fills up what it writes to a pipe with zeros. */
async function unpaddedSize(file: Spool): Promise<number> {
  const start = Math.max(0, file.size - TAIL_BYTES);
  const tail = await file.read(start, TAIL_BYTES);
  const at = tail.lastIndexOf(END_RECORD);
  if (at < 0 || at + END_RECORD_BYTES > tail.length) return file.size;
  const end = at + END_RECORD_BYTES + tail.readUInt16LE(at + END_RECORD_BYTES - 2);
  return end < tail.length && tail.subarray(end).every((byte) => byte === 0) ? start + end : file.size;
}

async function describe(entry: Entry, bytes: AsyncGenerator<Buffer>): Promise<ArchiveEntry> {
  const path = pathOf(entry);
  const attributes = entry.externalFileAttributes;
  const unix = isFromUnix(entry) ? attributes >>> 16 : 0;
  const marked = unix ? (unix & UNIX.type) === UNIX.folder : attributes & DOS.folder;
  const size = entry.uncompressedSize;
  const isFolder = path.endsWith("/") || (marked && size === 0);
  const type = isFolder ? "folder" : (unix & UNIX.type) === UNIX.link ? "link" : "file";
  const usualMode = isFolder ? 0o755 : attributes & DOS.readOnly ? 0o444 : 0o644;
  // A time without a zone is read as UTC, so that one zip gives one tree on every machine.
  const mtime = entry.getLastModDate({ timezone: "UTC" }).getTime() * 1000;
  const target: Buffer[] = [];
  if (type === "link") {
    if (size > MAX_LINK_BYTES) throw invalidTar(`${quoted(entry)} is a link with a target of ${size} bytes`);
    for await (const part of bytes) target.push(part);
  }
  const mode = unix ? unix & 0o777 : usualMode;
  return { type, path, target: nameFromBytes(Buffer.concat(target)), mode, mtime, size, bytes };
}

function isFromUnix(entry: Entry): boolean {
  return UNIX_HOSTS.includes(entry.versionMadeBy >> 8);
}

/** Many writers use UTF-8 without saying so. Windows otherwise uses its DOS code page, and sometimes backslashes. */
function pathOf(entry: Entry): string {
  const { fileNameRaw: raw, extraFields, generalPurposeBitFlag: flags } = entry;
  const hasUnicodePath = extraFields.some(({ id }) => id === UNICODE_PATH_FIELD);
  const asBytes = !hasUnicodePath && (isFromUnix(entry) || flags & UTF8_FLAG || isUtf8(raw));
  const name = asBytes
    ? raw
    : Buffer.from(yauzl.getFileNameLowLevel(isUtf8(raw) ? UTF8_FLAG : 0, raw, extraFields, true));
  const path = nameFromBytes(name);
  return isFromUnix(entry) || path.includes("/") ? path : path.replaceAll("\\", "/");
}

/** The library checks no sums, so the bytes are read and checked here. */
async function* contentOf(file: Spool, zip: ZipFile, entry: Entry): AsyncGenerator<Buffer> {
  const { compressionMethod, compressedSize, uncompressedSize } = entry;
  const method = METHODS[compressionMethod];
  if (entry.isEncrypted()) throw invalidTar(`${quoted(entry)} is encrypted; make the zip without a password`);
  if (!method) {
    const name = UNREAD_METHODS[compressionMethod] ?? `method ${compressionMethod}`;
    throw invalidTar(`${quoted(entry)} is compressed with ${name}, which is not read; use Deflate, or send a tar`);
  }
  try {
    const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
    let parts: AsyncIterable<Buffer> | Buffer[] = file.stream(fileDataStart, compressedSize);
    if (method === "deflate" && compressedSize > 0 && Math.max(compressedSize, uncompressedSize) <= MIB) {
      // Setting up a stream takes longer than inflating a small file.
      parts = [inflateRawSync(await file.read(fileDataStart, compressedSize), { maxOutputLength: MIB })];
    } else if (method !== "stored" && compressedSize > 0) {
      parts = decompress(method, parts);
    }
    let [size, sum] = [0, 0];
    for await (const part of parts) {
      size += part.length;
      if (size > uncompressedSize) break;
      if (part.length > 0) sum = crc32(part, sum);
      yield part;
    }
    if (size !== uncompressedSize || sum !== entry.crc32) throw new Error("its size or checksum is wrong");
  } catch (error) {
    throw refusal(quoted(entry), error);
  }
}

function quoted(entry: Entry): string {
  return JSON.stringify(pathOf(entry).slice(0, 200));
}

/** A failure of this machine's disk is not the archive's fault. */
function refusal(subject: string, error: unknown): unknown {
  if (error instanceof HandoffError || /^E[A-Z]+$/.test(codeOf(error) ?? "")) return error;
  return invalidTar(`${subject} is damaged, cut short or cannot be read: ${messageOf(error)}`);
}
