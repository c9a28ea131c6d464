import { promisify } from "node:util";
import { brotliCompress, brotliDecompress, constants } from "node:zlib";
import pLimit from "p-limit";
import { HandoffError } from "../../common/errors.js";
import { discard, scratch } from "../../common/scratch.js";
import { assertDigest, type Digest, isDigest } from "./digest.js";
import { BLOCK_BYTES, MAX_NODE_BYTES, PACK_BYTES, PACK_OBJECTS } from "./limits.js";

// A pack is "HOPK", a format byte, the index's length (u32, big-endian), the index as JSON, then the blocks.
const MAGIC = Buffer.from("HOPK\x01", "latin1");
const PREFIX_BYTES = MAGIC.length + 4;
const SAMPLE_BYTES = 16 * 1024;
/** A block that compresses to more than this share of its size is stored plain, which spares decoding it. */
const WORTHWHILE_RATIO = 0.97;
/** A window of one block. Brotli allocates by its window, and its default of four blocks gains only about 1%. */
const WINDOW_BITS = 20;

/** A block holds some 3 MiB from when it is handed to the thread pool. Fewer at once would leave the pool idle. */
const inTurn = pLimit(4);

export type Codec = "none" | "brotli";
/** An object's digest, then its offset and size in the decoded block. */
export type PackedObject = [digest: Digest, offset: number, size: number];

export interface Block {
  codec: Codec;
  rawLength: number;
  objects: PackedObject[];
  /** As stored. */
  bytes: Buffer;
}

export interface PlacedBlock extends Block {
  /** Where `bytes` start in the pack. */
  position: number;
}

/** Anything that can supply objects by digest: the store, the HTTP API. */
export interface ObjectSource {
  /**
   * Packs of about `PACK_BYTES` that together hold each distinct digest once, in whatever order is cheapest.
   * The receiver hashes what it uses. Throws `content_missing` or `content_corrupt`.
   */
  packs(digests: readonly Digest[]): AsyncIterable<Buffer>;
}

export function encodePack(blocks: readonly Block[]): Buffer {
  const described = blocks.map(({ codec, rawLength, objects, bytes }) => ({
    codec,
    length: bytes.length,
    rawLength,
    objects,
  }));
  const index = Buffer.from(JSON.stringify({ blocks: described }));
  const length = Buffer.alloc(4);
  length.writeUInt32BE(index.length);
  return Buffer.concat([MAGIC, length, index, ...blocks.map((block) => block.bytes)]);
}

/** Checks a pack's structure and sizes, not its content. Throws `content_corrupt`. */
export function parsePack(pack: Buffer): PlacedBlock[] {
  if (pack.length < PREFIX_BYTES || !pack.subarray(0, MAGIC.length).equals(MAGIC)) throw corrupt("not a format 1 pack");
  let position = PREFIX_BYTES + pack.readUInt32BE(MAGIC.length);
  let described: unknown;
  try {
    described = JSON.parse(pack.toString("utf8", PREFIX_BYTES, position)).blocks;
  } catch {
    throw corrupt("a pack's index is not JSON");
  }
  if (!Array.isArray(described) || !described.every(isDescribedBlock)) throw corrupt("a pack's index is malformed");
  if (described.reduce((sum, block) => sum + block.rawLength, 0) > MAX_NODE_BYTES + 2 * PACK_BYTES) {
    throw corrupt("a pack claims more content than any pack holds");
  }
  const blocks = described.map(({ codec, length, rawLength, objects }) => {
    position += length;
    return {
      codec,
      rawLength,
      objects,
      position: position - length,
      bytes: pack.subarray(position - length, position),
    };
  });
  if (position !== pack.length) throw corrupt(`a pack of ${position} bytes has ${pack.length}`);
  return blocks;
}

function isDescribedBlock(block: Partial<Block & { length: number }> | null): boolean {
  if (!block || (block.codec !== "none" && block.codec !== "brotli") || !Array.isArray(block.objects)) return false;
  let end = 0;
  // Objects tile the block, so nothing unnamed can ride along and no byte is hashed twice.
  for (const object of block.objects) {
    if (!Array.isArray(object) || !isDigest(object[0]) || object[1] !== end) return false;
    if (!Number.isSafeInteger(object[2]) || object[2] <= 0) return false;
    end += object[2];
  }
  return end > 0 && end === block.rawLength && Number.isSafeInteger(block.length) && (block.length as number) > 0;
}

export async function decodeBlock({ codec, rawLength, bytes }: Omit<Block, "objects">): Promise<Buffer> {
  const options = { maxOutputLength: rawLength, chunkSize: Math.max(rawLength + 1, 64) };
  const decompress = (): Promise<Buffer> => promisify(brotliDecompress)(bytes, options);
  const raw = codec === "none" ? bytes : await inTurn(decompress).then(scratch, () => undefined);
  if (raw?.length !== rawLength) throw corrupt("a block does not decode to its stated length");
  return raw;
}

/** Checks every object in a pack against its digest, and returns those to `keep` (default: all). Throws `content_corrupt`. */
export async function unpack(pack: Buffer, keep?: ReadonlySet<Digest>): Promise<Map<Digest, Buffer>> {
  const objects = new Map<Digest, Buffer>();
  await Promise.all(
    parsePack(pack).map(async (block) => {
      const raw = await decodeBlock(block);
      for (const [digest, offset, size] of block.objects) {
        const bytes = raw.subarray(offset, offset + size);
        assertDigest(bytes, digest);
        if (!keep || keep.has(digest)) objects.set(digest, bytes);
      }
      if (raw !== block.bytes && !block.objects.some(([digest]) => objects.has(digest))) discard(raw);
    }),
  );
  return objects;
}

/** Collects a few small objects, such as tree nodes, verified and in memory. */
export async function fetchObjects(source: ObjectSource, digests: readonly Digest[]): Promise<Map<Digest, Buffer>> {
  const objects = new Map<Digest, Buffer>();
  for await (const pack of source.packs(digests)) {
    for (const [digest, bytes] of await unpack(pack)) objects.set(digest, bytes);
  }
  return objects;
}

function compress(raw: Buffer): Promise<Buffer> {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_LGWIN]: WINDOW_BITS };
  return inTurn(() => promisify(brotliCompress)(raw, { params, chunkSize: Math.max(raw.length >> 1, 1024) }));
}

async function encodeBlock(raw: Buffer, objects: PackedObject[], mayCompress: boolean): Promise<Block> {
  const plain: Block = { codec: "none", rawLength: raw.length, objects, bytes: raw };
  if (!mayCompress) return plain;
  if (objects.length === 1 && raw.length >= BLOCK_BYTES) {
    // Three samples spare media and archives a pass that would gain nothing.
    const starts = [0, raw.length >> 1, raw.length - SAMPLE_BYTES];
    const sample = Buffer.concat(starts.map((start) => raw.subarray(start, start + SAMPLE_BYTES)));
    if ((await compress(sample)).length > sample.length * WORTHWHILE_RATIO) return plain;
  }
  const bytes = scratch(await compress(raw));
  return bytes.length < raw.length * WORTHWHILE_RATIO ? { ...plain, codec: "brotli", bytes } : plain;
}

/** Builds one pack. Full blocks are compressed on the thread pool while more objects are added. */
export class PackBuilder {
  readonly #compress: boolean;
  readonly #blocks: Promise<Block>[] = [];
  readonly #digests = new Set<Digest>();
  /** Blocks whose bytes this builder made. */
  readonly #own: Buffer[] = [];
  #parts: Buffer[] = [];
  #objects: PackedObject[] = [];
  #openBytes = 0;
  #rawBytes = 0;

  constructor(options: { compress?: boolean } = {}) {
    this.#compress = options.compress ?? true;
  }

  get empty(): boolean {
    return this.#digests.size === 0;
  }

  get full(): boolean {
    return this.#rawBytes >= PACK_BYTES || this.#digests.size >= PACK_OBJECTS;
  }

  /** Keeps `bytes` without copying, so the caller must not reuse them. Repeats and empty objects are dropped. */
  add(digest: Digest, bytes: Buffer): void {
    if (bytes.length === 0 || this.#digests.has(digest)) return;
    if (bytes.length >= BLOCK_BYTES) this.endBlock();
    this.#digests.add(digest);
    this.#parts.push(bytes);
    this.#objects.push([digest, this.#openBytes, bytes.length]);
    this.#openBytes += bytes.length;
    this.#rawBytes += bytes.length;
    if (this.#openBytes >= BLOCK_BYTES) this.endBlock();
  }

  /** Passes an encoded block through as it is. */
  addBlock(block: Block): void {
    for (const [digest] of block.objects) this.#digests.add(digest);
    this.#rawBytes += block.rawLength;
    this.#blocks.push(Promise.resolve(block));
  }

  /** Starts a new block, so that tree nodes can be read without the file content beside them. */
  endBlock(): void {
    const [first, ...rest] = this.#parts;
    if (!first) return;
    const raw = rest.length > 0 ? scratch(Buffer.concat(this.#parts)) : first;
    const encoding = encodeBlock(raw, this.#objects, this.#compress).then((block) => {
      if (block.bytes !== first) this.#own.push(block.bytes);
      if (block.bytes !== raw && raw !== first) discard(raw);
      return block;
    });
    this.#blocks.push(encoding);
    this.#parts = [];
    this.#objects = [];
    this.#openBytes = 0;
  }

  /** Call it once. The pack shares no memory with what was added. */
  async finish(): Promise<Buffer> {
    this.endBlock();
    const pack = encodePack(await Promise.all(this.#blocks.splice(0)));
    this.#own.forEach(discard);
    return scratch(pack);
  }
}

function corrupt(message: string): HandoffError {
  return new HandoffError("content_corrupt", message);
}
