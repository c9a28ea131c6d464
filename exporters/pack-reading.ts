import { hasCode } from "../common/errors.js";
import { discard } from "../common/scratch.js";
import { type Location, packKey } from "./catalog.js";
import { type Digest, sha256, sha256Aside } from "./format/digest.js";
import { CHUNK_BYTES, MIB, PACK_BYTES } from "./format/limits.js";
import { type Block, decodeBlock } from "./format/pack.js";
import type { Store } from "./stores/store.js";

/** Reading across a gap this small is cheaper than another request. */
const MAX_GAP_BYTES = MIB / 4;

/** The objects wanted from one block, in the order they lie in it. */
export type BlockRead = [Location, ...Location[]];

/** Neighbouring blocks of one pack, fetched with one request. */
export interface Span {
  packId: string;
  offset: number;
  length: number;
  rawLength: number;
  blocks: BlockRead[];
}

/** Orders reads as the packs were written, and joins those that lie close together. */
export function planSpans(locations: readonly Location[]): Span[] {
  const sorted = locations.toSorted((a, b) =>
    a.packId < b.packId ? -1 : a.packId > b.packId ? 1 : a.position - b.position || a.offset - b.offset,
  );
  const spans: Span[] = [];
  for (const location of sorted) {
    const { packId, position, length, rawLength } = location;
    const span = spans.at(-1);
    const block = span?.packId === packId ? span.blocks.at(-1) : undefined;
    if (block?.[0].position === position) {
      block.push(location);
    } else if (
      span &&
      block &&
      position - span.offset - span.length <= MAX_GAP_BYTES &&
      span.rawLength < PACK_BYTES * 1.25
    ) {
      span.blocks.push([location]);
      span.length = position + length - span.offset;
      span.rawLength += rawLength;
    } else {
      spans.push({ packId, offset: position, length, rawLength, blocks: [[location]] });
    }
  }
  return spans;
}

/** Orders spans by the first of `digests` that each holds. */
export function inOrderOf(digests: readonly Digest[], spans: readonly Span[]): Span[] {
  const spanOf = new Map<Digest, Span>();
  for (const span of spans) for (const block of span.blocks) for (const { digest } of block) spanOf.set(digest, span);
  return [...new Set(digests.map((digest) => spanOf.get(digest) as Span))];
}

/** A span's blocks as stored, each listing only the wanted objects. Undefined if the pack is not there. */
export async function readSpan(store: Store, tenant: string, span: Span): Promise<Block[] | undefined> {
  const bytes = await store.read(packKey(tenant, span.packId), { offset: span.offset, length: span.length });
  if (!bytes) return undefined;
  return span.blocks.map((wanted) => {
    const { position, length, codec, rawLength } = wanted[0];
    const start = position - span.offset;
    const objects: Block["objects"] = wanted.map(({ digest, offset, size }) => [digest, offset, size]);
    return { codec, rawLength, objects, bytes: bytes.subarray(start, start + length) };
  });
}

/** Those of a block's objects that match their digests, and those that are to be left `unhashed`. */
export async function intactObjects(block: Block, unhashed?: ReadonlySet<Digest>): Promise<[Digest, Buffer][]> {
  const intact: [Digest, Buffer][] = [];
  for (const [digest, bytes] of await decodedObjects(block)) {
    const passes = unhashed?.has(digest) || digest === (isPlainChunk(block) ? await sha256Aside(bytes) : sha256(bytes));
    if (passes) intact.push([digest, bytes]);
  }
  return intact;
}

/** Such a block gives the thread pool nothing to decode, so it is hashed there. */
function isPlainChunk({ codec, rawLength, objects }: Block): boolean {
  return codec === "none" && objects.length === 1 && rawLength === CHUNK_BYTES;
}

/** A block's objects, unhashed. None if it does not decode. */
export async function decodedObjects(block: Block): Promise<[Digest, Buffer][]> {
  try {
    const raw = await decodeBlock(block);
    const wanted = block.objects.reduce((sum, [, , size]) => sum + size, 0);
    // A small slice would keep the whole block in memory for as long as it is used.
    const copies = wanted * 2 < raw.length;
    const objects = block.objects.map(([digest, offset, size]): [Digest, Buffer] => {
      const bytes = raw.subarray(offset, offset + size);
      return [digest, copies ? Buffer.from(bytes) : bytes];
    });
    if (copies && raw !== block.bytes) discard(raw);
    return objects;
  } catch (error) {
    if (hasCode(error, "content_corrupt")) return [];
    throw error;
  }
}

/** Objects as uncompressed blocks, without copying: those that lie end to end in memory share one. */
export function plainBlocks(objects: readonly [Digest, Buffer][]): Block[] {
  const blocks: Block[] = [];
  for (const [digest, { buffer, byteOffset, length }] of objects) {
    let block = blocks.at(-1);
    if (block?.bytes.buffer !== buffer || block.bytes.byteOffset + block.rawLength !== byteOffset) {
      block = { codec: "none", rawLength: 0, objects: [], bytes: Buffer.from(buffer, byteOffset, length) };
      blocks.push(block);
    }
    block.objects.push([digest, block.rawLength, length]);
    block.rawLength += length;
    block.bytes = Buffer.from(buffer, block.bytes.byteOffset, block.rawLength);
  }
  return blocks;
}
