import { createHash } from "node:crypto";
import { MIB } from "../../format/limits.js";
import type { TreeRef } from "../../format/tree.js";
import { STAMP_WIDTH } from "./stamps.js";

/** Entries of one folder, and how they looked on the disk when they were read. */
export interface Listing {
  path: string;
  /** Joined by "/". */
  names: string;
  stamps: Float64Array;
  /** JSON whose `entries` are in the order of `names`. With `whole`, the folder's node. */
  bytes: Buffer;
  /** Present if these are all the entries that a scan saw. `subfolders` is their nodes' digests, end to end. */
  whole?: { ref: TreeRef; subfolders: string };
}

type Described = [path: string, names: string, count: number, length: number, whole: Listing["whole"] | null];

// A cache file is a run of segments, so that saving can append. A segment is "HOSC", a format byte, the lengths of
// its three parts (u32, big-endian), their SHA-256, then the parts: a JSON index, the stamps, the listings' bytes.
const MAGIC = Buffer.from("HOSC\x01", "latin1");
const HASH_AT = MAGIC.length + 12;
const PREFIX_BYTES = HASH_AT + 32;
const SEGMENT_BYTES = 8 * MIB;
const STAMP_BYTES = STAMP_WIDTH * Float64Array.BYTES_PER_ELEMENT;
const INDEX_ROW_BYTES = 200;

/** About what a listing takes in the file. */
export function weightOf({ path, names, stamps, bytes }: Listing): number {
  return INDEX_ROW_BYTES + path.length + names.length + stamps.byteLength + bytes.length;
}

export function* encodeListings(listings: Iterable<Listing>): Generator<Buffer> {
  let group: Listing[] = [];
  let weight = 0;
  for (const listing of listings) {
    group.push(listing);
    weight += weightOf(listing);
    if (weight < SEGMENT_BYTES) continue;
    yield encodeSegment(group);
    group = [];
    weight = 0;
  }
  if (group.length > 0) yield encodeSegment(group);
}

function encodeSegment(listings: Listing[]): Buffer {
  const described = listings.map(
    ({ path, names, stamps, bytes, whole }): Described => [
      path,
      names,
      stamps.length / STAMP_WIDTH,
      bytes.length,
      whole,
    ],
  );
  const parts = [
    [Buffer.from(JSON.stringify(described))],
    listings.map(({ stamps }) => Buffer.from(stamps.buffer, stamps.byteOffset, stamps.byteLength)),
    listings.map(({ bytes }) => bytes),
  ];
  const segment = Buffer.concat([MAGIC, Buffer.alloc(PREFIX_BYTES - MAGIC.length), ...parts.flat()]);
  for (const [index, part] of parts.entries()) {
    const length = part.reduce((sum, piece) => sum + piece.length, 0);
    segment.writeUInt32BE(length, MAGIC.length + 4 * index);
  }
  checksum(segment).copy(segment, HASH_AT);
  return segment;
}

/** Reads up to the first damaged segment. */
export function decodeListings(file: Buffer): { listings: Listing[]; damaged: boolean } {
  const listings: Listing[] = [];
  let rest = file;
  while (rest.length >= PREFIX_BYTES && rest.subarray(0, MAGIC.length).equals(MAGIC)) {
    const stampsAt = PREFIX_BYTES + rest.readUInt32BE(MAGIC.length);
    let bytesAt = stampsAt + rest.readUInt32BE(MAGIC.length + 4);
    const end = bytesAt + rest.readUInt32BE(MAGIC.length + 8);
    if (!checksum(rest.subarray(0, end)).equals(rest.subarray(HASH_AT, PREFIX_BYTES))) break;
    // Copied, because a Float64Array must be aligned.
    const aligned = new Uint8Array(rest.subarray(stampsAt, bytesAt)).buffer;
    let alignedAt = 0;
    const described: Described[] = JSON.parse(rest.toString("utf8", PREFIX_BYTES, stampsAt));
    for (const [path, names, count, length, whole] of described) {
      const stamps = new Float64Array(aligned, alignedAt, count * STAMP_WIDTH);
      listings.push({
        path,
        names,
        stamps,
        bytes: rest.subarray(bytesAt, bytesAt + length),
        whole: whole ?? undefined,
      });
      alignedAt += count * STAMP_BYTES;
      bytesAt += length;
    }
    rest = rest.subarray(end);
  }
  return { listings, damaged: rest.length > 0 };
}

function checksum(segment: Buffer): Buffer {
  return createHash("sha256").update(segment.subarray(0, HASH_AT)).update(segment.subarray(PREFIX_BYTES)).digest();
}
