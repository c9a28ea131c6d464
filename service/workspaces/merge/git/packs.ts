// Reads single objects from a git pack, as gitformat-pack(5) lays it out. A pack can be gigabytes, so only the ranges
// that an object needs are fetched.
import { inflateSync } from "node:zlib";
import { MIB } from "../../../../exporters/format/limits.js";
import type { FileEntry } from "../../../../exporters/format/tree.js";
import { type Files, Unmergeable } from "./files.js";

export interface GitObject {
  type: string;
  body: Buffer;
}

/** Only commits and tags are read whole. */
export const MAX_OBJECT_BYTES = 16 * MIB;

const TYPES = [undefined, "commit", "tree", "blob", "tag"];
const DELTA_BY_OFFSET = 6;
const DELTA_BY_ID = 7;
/** The most that git's `--depth` allows. */
const MAX_DELTAS = 4095;
const INDEX_HEADER = Buffer.from("ff744f6300000002", "hex");
const IDS_AT = INDEX_HEADER.length + 256 * 4;
const LARGE_OFFSET = 0x8000_0000;

export class Pack {
  #fanOut?: Promise<number[]>;

  /** `width` is the bytes in an id. */
  constructor(
    private readonly files: Files,
    private readonly index: FileEntry,
    private readonly data: FileEntry,
    private readonly width: number,
    private readonly shown: string,
  ) {}

  async has(id: string): Promise<boolean> {
    return (await this.#positionOf(id)) !== undefined;
  }

  async *ids(): AsyncGenerator<string> {
    for (let first = 0; first < 256; first++) {
      const { ids } = await this.#startingWith(first);
      for (let at = 0; at < ids.length; at += this.width) yield ids.toString("hex", at, at + this.width);
    }
  }

  /** Finds a pack that was cut short or is not its index's, without reading all of it. */
  async assertWhole(): Promise<void> {
    const { files, index, data, width } = this;
    await this.#counts();
    const expected = await files.range(index, index.size - 2 * width, width);
    if (!expected.equals(await files.range(data, Math.max(data.size - width, 0), width))) throw this.#damaged();
  }

  async read(id: string): Promise<GitObject | undefined> {
    let offset = await this.#offsetOf(id);
    if (offset === undefined) return undefined;
    const deltas: Buffer[] = [];
    for (let held = 0; offset !== undefined && deltas.length <= MAX_DELTAS && held <= MAX_OBJECT_BYTES; ) {
      const { kind, body, baseAt } = await this.#entryAt(offset);
      const type = TYPES[kind];
      if (type) return { type, body: deltas.reduceRight((base, delta) => this.#applied(base, delta), body) };
      deltas.push(body);
      held += body.length;
      offset = baseAt;
    }
    throw this.#damaged();
  }

  /** The number of ids that start with at most each byte. */
  #counts(): Promise<number[]> {
    const read = async (): Promise<number[]> => {
      const start = await this.files.range(this.index, 0, IDS_AT);
      if (start.length < IDS_AT || !start.subarray(0, INDEX_HEADER.length).equals(INDEX_HEADER)) {
        throw new Unmergeable(`the index of ${this.shown} is damaged, or is not of version 2`);
      }
      const counts = Array.from({ length: 256 }, (_, byte) => start.readUInt32BE(INDEX_HEADER.length + 4 * byte));
      const least = IDS_AT + (counts[255] as number) * (this.width + 8) + 2 * this.width;
      if (this.index.size < least || counts.some((count, at) => count < (counts[at - 1] ?? 0))) throw this.#damaged();
      return counts;
    };
    this.#fanOut ??= read();
    return this.#fanOut;
  }

  async #startingWith(byte: number): Promise<{ from: number; ids: Buffer }> {
    const counts = await this.#counts();
    const from = counts[byte - 1] ?? 0;
    const length = ((counts[byte] as number) - from) * this.width;
    if (length > MAX_OBJECT_BYTES) throw this.#damaged();
    return { from, ids: await this.files.range(this.index, IDS_AT + from * this.width, length) };
  }

  async #positionOf(id: string): Promise<number | undefined> {
    const wanted = Buffer.from(id, "hex");
    const { from, ids } = await this.#startingWith(wanted.readUInt8());
    for (let low = 0, high = ids.length / this.width; low < high; ) {
      const middle = (low + high) >>> 1;
      const order = wanted.compare(ids, middle * this.width, (middle + 1) * this.width);
      if (order === 0) return from + middle;
      if (order > 0) low = middle + 1;
      else high = middle;
    }
    return undefined;
  }

  async #offsetOf(id: string): Promise<number | undefined> {
    const position = await this.#positionOf(id);
    if (position === undefined) return undefined;
    const count = (await this.#counts())[255] as number;
    const offsetsAt = IDS_AT + count * (this.width + 4);
    const offset = (await this.files.range(this.index, offsetsAt + 4 * position, 4)).readUInt32BE();
    if (offset < LARGE_OFFSET) return offset;
    const large = await this.files.range(this.index, offsetsAt + 4 * count + 8 * (offset - LARGE_OFFSET), 8);
    if (large.length < 8) throw this.#damaged();
    return Number(large.readBigUInt64BE());
  }

  async #entryAt(offset: number): Promise<{ kind: number; body: Buffer; baseAt?: number }> {
    const header = this.#cursor(await this.files.range(this.data, offset, 32 + this.width));
    const first = header.byte();
    const kind = (first >> 4) & 7;
    const size = (first & 15) + (first & 0x80 ? 16 * header.size() : 0);
    let baseAt: number | undefined;
    if (kind === DELTA_BY_ID) baseAt = await this.#offsetOf(header.take(this.width).toString("hex"));
    else if (kind === DELTA_BY_OFFSET) {
      let back = -1;
      for (let byte = 0x80; byte & 0x80; back = (back + 1) * 0x80 + (byte & 0x7f)) byte = header.byte();
      if (back > 0 && back < offset) baseAt = offset - back;
    }
    this.#count(size);
    // A pack does not say how long the compressed bytes are, but deflate adds at most an eighth.
    const compressed = await this.files.range(this.data, offset + header.at, size + Math.ceil(size / 8) + 1024);
    const body = inflated(compressed, size);
    if (body?.length !== size) throw this.#damaged();
    return { kind, body, baseAt };
  }

  #applied(base: Buffer, bytes: Buffer): Buffer {
    const delta = this.#cursor(bytes);
    if (delta.size() !== base.length) throw this.#damaged();
    const result = Buffer.alloc(this.#count(delta.size()));
    let filled = 0;
    while (delta.at < bytes.length) {
      const step = delta.byte();
      // A copy's offset and length have only the bytes that the step's bits announce.
      const field = (bits: number[]): number =>
        bits.reduce((value, bit, place) => value + (step & bit ? delta.byte() * 256 ** place : 0), 0);
      const from = step & 0x80 ? field([1, 2, 4, 8]) : undefined;
      const length = from === undefined ? step : field([16, 32, 64]) || 0x10000;
      const part = from === undefined ? delta.take(length) : base.subarray(from, from + length);
      if (length === 0 || part.copy(result, filled) !== length) throw this.#damaged();
      filled += length;
    }
    if (filled !== result.length) throw this.#damaged();
    return result;
  }

  #count(size: number): number {
    if (!(size <= MAX_OBJECT_BYTES)) throw new Unmergeable(`${this.shown} has a commit that is damaged or too large`);
    this.files.countUnpacked(size);
    return size;
  }

  #cursor(bytes: Buffer) {
    const cursor = {
      at: 0,
      take: (length: number): Buffer => {
        cursor.at += length;
        if (cursor.at > bytes.length) throw this.#damaged();
        return bytes.subarray(cursor.at - length, cursor.at);
      },
      byte: (): number => cursor.take(1).readUInt8(),
      /** Seven bits a byte, lowest first. */
      size: (): number => {
        let size = 0;
        for (let byte = 0x80, scale = 1; byte & 0x80; scale *= 0x80) {
          byte = cursor.byte();
          size += (byte & 0x7f) * scale;
        }
        return size;
      },
    };
    return cursor;
  }

  #damaged(): Unmergeable {
    return new Unmergeable(`${this.shown} is damaged`);
  }
}

/** Undefined if the bytes are not zlib's, or hold more than `maxBytes`. */
export function inflated(compressed: Buffer, maxBytes: number): Buffer | undefined {
  try {
    return inflateSync(compressed, { maxOutputLength: maxBytes + 1 });
  } catch {
    return undefined;
  }
}
