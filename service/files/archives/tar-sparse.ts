import { MIB } from "../../../exporters/format/limits.js";
import { type ByteReader, invalidTar } from "./byte-reader.js";
import { BLOCK, numberIn } from "./tar-header.js";

/** Where a sparse file has data: offset and length in turn. All else in it is zeros. */
export interface SparseMap {
  size: number;
  spans: number[];
}

const MAX_MAP_BLOCKS = 16_384;
const NUMBER_BYTES = 12;
const ZEROS = Buffer.alloc(MIB);

/** `tar --sparse` in GNU's format: four spans in the header, then more blocks for as long as a flag says so. */
export async function readGnuMap(reader: ByteReader, header: Buffer): Promise<SparseMap> {
  const spans: number[] = [];
  let part = header.subarray(386, 483);
  for (let blocks = 0; blocks < MAX_MAP_BLOCKS; blocks++) {
    for (let at = 0; at < part.length - 1 && part[at] !== 0; at += NUMBER_BYTES) {
      spans.push(numberIn(part.subarray(at, at + NUMBER_BYTES)));
    }
    if (part.at(-1) === 0) return { size: numberIn(header.subarray(483, 495)), spans };
    part = (await reader.exactly(BLOCK)).subarray(0, 505);
  }
  throw tooManyHoles();
}

/** Sparse format 1.0, which bsdtar uses unasked: the data starts with a count and the spans, one number a line. */
export async function readPaxMap(reader: ByteReader, size: number): Promise<SparseMap> {
  const numbers: number[] = [];
  let unfinished = "";
  for (let blocks = 0; blocks < MAX_MAP_BLOCKS && unfinished.length < BLOCK; blocks++) {
    const lines = (unfinished + (await reader.exactly(BLOCK)).toString("latin1")).split("\n");
    unfinished = lines.pop() as string;
    numbers.push(...lines.map(Number));
    const end = 1 + 2 * (numbers[0] ?? 0);
    if (numbers.length >= end) return { size, spans: numbers.slice(1, end) };
  }
  throw tooManyHoles();
}

/** The whole file, from the `stored` bytes of its spans. */
export async function* fillHoles(reader: ByteReader, map: SparseMap, stored: number): AsyncGenerator<Buffer> {
  const spans = [...map.spans, map.size, 0];
  let position = 0;
  let left = stored;
  for (let index = 0; index < spans.length; index += 2) {
    const [offset = Number.NaN, length = Number.NaN] = spans.slice(index, index + 2);
    const fits = offset >= position && length >= 0 && length <= left && offset + length <= map.size;
    if (!fits || !Number.isInteger(offset) || !Number.isInteger(length)) throw mismatch();
    for (; position < offset; position += ZEROS.length) yield ZEROS.subarray(0, offset - position);
    yield* reader.stream(length);
    position = offset + length;
    left -= length;
  }
  if (left !== 0) throw mismatch();
}

function mismatch(): Error {
  return invalidTar("a sparse file's map does not match its data");
}

function tooManyHoles(): Error {
  return invalidTar("a sparse file's map is malformed or too long; make the archive without --sparse");
}
