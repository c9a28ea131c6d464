import { createHash } from "node:crypto";
import type { Digest } from "../../format/digest.js";

const HEADER_BYTES = 32;
const FRAME_HEADER_BYTES = 24;
/** With the lowest bit set, checksums read their words big-endian. */
const MAGIC = 0x377f0682;

type Checksum = [number, number];

/** What the committed transactions of a write-ahead log do to its database. */
export interface Committed {
  /** The length of the database afterwards. */
  size: number;
  /** The newest version of each page, by its offset in the database. */
  pages: Map<number, Buffer>;
}

/** Undefined if the bytes are no SQLite write-ahead log, or commit nothing. */
export function committedIn(log: Buffer): Committed | undefined {
  if (log.length < HEADER_BYTES || (log.readUInt32BE(0) & ~1) !== MAGIC) return undefined;
  const pageBytes = log.readUInt32BE(8);
  if (pageBytes < 512 || pageBytes % 512 !== 0) return undefined;
  const word = (at: number): number => ((log[3] as number) & 1 ? log.readUInt32BE(at) : log.readUInt32LE(at));
  const add = ([a, b]: Checksum, start: number, end: number): Checksum => {
    for (let at = start; at < end; at += 8) {
      a = (a + word(at) + b) >>> 0;
      b = (b + word(at + 4) + a) >>> 0;
    }
    return [a, b];
  };
  const isStoredAt = ([a, b]: Checksum, at: number): boolean =>
    a === log.readUInt32BE(at) && b === log.readUInt32BE(at + 4);

  let checksum = add([0, 0], 0, 24);
  if (!isStoredAt(checksum, 24)) return undefined;
  const committed: Committed = { size: 0, pages: new Map() };
  const open: [number, Buffer][] = [];
  const frameBytes = FRAME_HEADER_BYTES + pageBytes;
  for (let at = HEADER_BYTES; at + frameBytes <= log.length; at += frameBytes) {
    checksum = add(add(checksum, at, at + 8), at + FRAME_HEADER_BYTES, at + frameBytes);
    // A log is reused from its start, so frames of an earlier use can follow. They have another salt.
    if (!log.subarray(at + 8, at + 16).equals(log.subarray(16, 24)) || !isStoredAt(checksum, at + 16)) break;
    open.push([(log.readUInt32BE(at) - 1) * pageBytes, log.subarray(at + FRAME_HEADER_BYTES, at + frameBytes)]);
    const pagesAfterCommit = log.readUInt32BE(at + 4);
    if (pagesAfterCommit === 0) continue;
    for (const [offset, page] of open.splice(0)) committed.pages.set(offset, page);
    committed.size = pagesAfterCommit * pageBytes;
  }
  return committed.size > 0 ? committed : undefined;
}

/** The digest that a database has once SQLite has copied its log into it, as the last reader to close it does. */
export async function checkpointedDigest(database: AsyncIterable<Buffer>, { size, pages }: Committed): Promise<Digest> {
  const hash = createHash("sha256");
  const waiting = [...pages].filter(([offset]) => offset >= 0 && offset < size).sort(([a], [b]) => b - a);
  let hashed = 0;
  const takePages = (): void => {
    for (let next = waiting.at(-1); next?.[0] === hashed; next = waiting.at(-1)) {
      hash.update(next[1]);
      hashed += next[1].length;
      waiting.pop();
    }
  };
  let start = 0;
  for await (const part of database) {
    const partEnd = Math.min(start + part.length, size);
    for (takePages(); hashed < partEnd; takePages()) {
      const end = Math.min(partEnd, waiting.at(-1)?.[0] ?? size);
      hash.update(part.subarray(hashed - start, end - start));
      hashed = end;
    }
    start += part.length;
  }
  takePages();
  return hash.digest("hex");
}
