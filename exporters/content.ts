import { LRUCache } from "lru-cache";
import { eachAhead, inGroups, mapAhead } from "../common/concurrency.js";
import { HandoffError, hasCode } from "../common/errors.js";
import { discard } from "../common/scratch.js";
import { type Catalog, copiesByDigest, isSound, type Location, packKey } from "./catalog.js";
import type { Digest } from "./format/digest.js";
import { MAX_REPORTED_DIGESTS, MIB } from "./format/limits.js";
import { type Block, type ObjectSource, PackBuilder, parsePack, unpack } from "./format/pack.js";
import { chunksOf, type FileEntry } from "./format/tree.js";
import { TreeReader } from "./format/tree-reader.js";
import { inPacks } from "./format/wants.js";
import {
  decodedObjects,
  inOrderOf,
  intactObjects,
  plainBlocks,
  planSpans,
  readSpan,
  type Span,
} from "./pack-reading.js";
import { Staging } from "./staging.js";
import type { ByteRange, Store } from "./stores/store.js";

const SPANS_AT_ONCE = 16;
/** Requests for a pack's size in flight. */
export const HEADS_AT_ONCE = 16;
/** Packs or chunks in flight for one reader. Each costs about its size in memory. */
const READ_AHEAD = 3;
/** A location takes some 400 bytes, so a long list of objects is looked up in parts. */
const LOCATED_AT_ONCE = 16_384;
/** What a cached node takes besides its bytes, which for a small folder is most of it. */
const CACHE_ENTRY_BYTES = 500;

export interface Accepted {
  packId: string;
  sizes: Map<Digest, number>;
  objects: Map<Digest, Buffer>;
}

export interface Delivery {
  verify?: boolean;
  /** False sends what is cut out of a block as it is, which is quicker for a receiver on this machine. */
  compress?: boolean;
}

export type Damage = "missing" | "corrupt";

export interface Reading {
  /** Hashed and matching. */
  objects: Map<Digest, Buffer>;
  lost: Map<Digest, Damage>;
}

/** Verified node bytes, shared between requests and keyed by tenant. */
export type NodeBytesCache = LRUCache<string, Buffer>;

export function nodeBytesCache(): NodeBytesCache {
  return new LRUCache({ maxSize: 20 * MIB, sizeCalculation: (bytes) => bytes.length + CACHE_ENTRY_BYTES });
}

/** Reads stored trees, and the files in them. */
export class ContentReader extends TreeReader {
  constructor(private readonly content: Content) {
    super((nodes) => content.readNodes(nodes));
  }

  readFile(file: FileEntry): AsyncGenerator<Buffer> {
    return this.content.readFile(file);
  }
}

/** One tenant's content in the store. Damage that a read meets is recorded, so nothing deduplicates against it. */
export class Content implements ObjectSource {
  readonly reader: ContentReader = new ContentReader(this);

  constructor(
    readonly store: Store,
    readonly catalog: Catalog,
    private readonly cache?: NodeBytesCache,
  ) {}

  /** The same content, remembering nothing from before: for asking what the store can deliver now. */
  uncached(): Content {
    return new Content(this.store, this.catalog);
  }

  /** The copy of each object that new work may rely on. */
  async sound(digests: readonly Digest[]): Promise<Map<Digest, Location>> {
    const copies = copiesByDigest((await this.catalog.locate(digests)).filter(isSound));
    return new Map([...copies].map(([digest, [best]]) => [digest, best as Location]));
  }

  async missing(digests: readonly Digest[]): Promise<Digest[]> {
    const sound = await this.sound(digests);
    return digests.filter((digest) => !sound.has(digest));
  }

  /** Reads exactly these copies. The caller must hash those that it asks for `unhashed`, as part of something larger. */
  async readCopies(locations: readonly Location[], unhashed?: ReadonlySet<Digest>): Promise<Reading> {
    const reading: Reading = { objects: new Map(), lost: new Map() };
    await eachAhead(planSpans(locations), SPANS_AT_ONCE, async (span) => {
      const blocks = await readSpan(this.store, this.catalog.tenant, span);
      const intact = new Map((await Promise.all((blocks ?? []).map((block) => intactObjects(block, unhashed)))).flat());
      for (const [digest, bytes] of intact) reading.objects.set(digest, bytes);
      // The blocks share one buffer, which only a plain one goes on using.
      if (blocks?.[0] && blocks.every(({ codec }) => codec !== "none")) discard(blocks[0].bytes);
      const lost = span.blocks.flat().filter(({ digest }) => !intact.has(digest));
      for (const { digest } of lost) reading.lost.set(digest, blocks ? "corrupt" : "missing");
      if (!lost.some((location) => location.damaged === 0)) return;
      await this.catalog.markDamaged(span.packId, blocks && lost.map(({ digest }) => digest));
    });
    return reading;
  }

  /** Reads what it can, trying every copy. */
  async tryRead(digests: readonly Digest[]): Promise<Reading> {
    const objects = new Map<Digest, Buffer>();
    const lost = new Map<Digest, Damage>(digests.map((digest) => [digest, "missing"]));
    const tried = new Set<string>();
    while (lost.size > 0) {
      // Looked up afresh each round, because compaction may have just moved an object.
      const copies = await this.catalog.locate([...lost.keys()]);
      const untried = copiesByDigest(copies.filter(({ packId, digest }) => !tried.has(packId + digest)));
      if (untried.size === 0) break;
      const next = [...untried.values()].map(([best]) => best as Location);
      const reading = await this.readCopies(next);
      for (const [digest, bytes] of reading.objects) {
        objects.set(digest, bytes);
        lost.delete(digest);
      }
      for (const [digest, damage] of reading.lost) {
        if (damage === "corrupt") lost.set(digest, damage);
        tried.add(untried.get(digest)?.[0]?.packId + digest);
      }
    }
    return { objects, lost };
  }

  /** Throws `content_missing` or `content_corrupt` unless it has them all. */
  async read(digests: readonly Digest[]): Promise<Map<Digest, Buffer>> {
    const { objects, lost } = await this.tryRead(digests);
    if (lost.size > 0) throw damageError(lost);
    return objects;
  }

  /** A `NodeLoader` over the store. */
  async readNodes(nodes: readonly Digest[]): Promise<Map<Digest, Buffer>> {
    const keyOf = (node: Digest): string => `${this.catalog.tenant}/${node}`;
    const found = new Map<Digest, Buffer>();
    for (const node of nodes) {
      const bytes = this.cache?.get(keyOf(node));
      if (bytes) found.set(node, bytes);
    }
    const { objects } = await this.tryRead(nodes.filter((node) => !found.has(node)));
    for (const [node, bytes] of objects) {
      // A copy outside Node's pool, so that keeping it keeps neither its block nor 8 KiB of the pool.
      const own = Buffer.allocUnsafeSlow(bytes.length);
      bytes.copy(own);
      this.cache?.set(keyOf(node), own);
      found.set(node, own);
    }
    for (const bytes of objects.values()) discard(bytes);
    return found;
  }

  /** Each chunk is verified before any of it is yielded. */
  async *readFile(file: FileEntry, range: ByteRange = { offset: 0, length: file.size }): AsyncGenerator<Buffer> {
    const end = range.offset + range.length;
    const chunks = chunksOf(file).filter(({ offset, size }) => offset < end && offset + size > range.offset);
    yield* mapAhead(chunks, READ_AHEAD, async ({ digest, offset }) => {
      const bytes = (await this.read([digest])).get(digest) as Buffer;
      return bytes.subarray(Math.max(range.offset - offset, 0), end - offset);
    });
  }

  /**
   * Objects go unhashed, and blocks that are wanted whole undecoded, since the receiver hashes them. One that finds
   * them corrupt can ask again with `verify`, which tries other copies and records the damage.
   */
  packs(digests: readonly Digest[], delivery: Delivery = {}): AsyncGenerator<Buffer> {
    return mapAhead(this.#spansByPack([...new Set(digests)]), READ_AHEAD, async (group) => {
      const builder = new PackBuilder();
      const used: Buffer[] = [];
      await eachAhead(group, SPANS_AT_ONCE, async ({ span }) =>
        used.push(...(await this.#repack(span, builder, delivery))),
      );
      const pack = await builder.finish();
      used.forEach(discard);
      return pack;
    });
  }

  async *#spansByPack(distinct: readonly Digest[]): AsyncGenerator<{ span: Span }[]> {
    for (const digests of inGroups(distinct, LOCATED_AT_ONCE)) {
      const copies = copiesByDigest(await this.catalog.locate(digests));
      const unknown = digests.filter((digest) => !copies.has(digest));
      if (unknown.length > 0) throw damageError(new Map(unknown.map((digest) => [digest, "missing"])));
      const spans = planSpans([...copies.values()].map(([best]) => best as Location));
      // In the order asked for, the receiver can hash a long file as it arrives, and has work while small packs are read.
      yield* inPacks(inOrderOf(digests, spans).map((span) => ({ span, size: span.rawLength })));
    }
  }

  /** Returns the buffers that the builder is using. */
  async #repack(span: Span, builder: PackBuilder, { verify, compress = true }: Delivery): Promise<Buffer[]> {
    const blocks = await readSpan(this.store, this.catalog.tenant, span);
    const used = blocks?.map(({ bytes }) => bytes) ?? [];
    const owed = new Set(span.blocks.flat().map(({ digest }) => digest));
    const repack = async (block: Block, wanted: Location[]): Promise<void> => {
      const trusted = !verify && wanted.every(isSound) && block.bytes.length === wanted[0]?.length;
      const whole = block.objects.reduce((sum, [, , size]) => sum + size, 0) === block.rawLength;
      if (whole && trusted) {
        builder.addBlock(block);
        for (const [digest] of block.objects) owed.delete(digest);
        return;
      }
      const objects = await (trusted ? decodedObjects(block) : intactObjects(block));
      if (objects[0]) used.push(objects[0][1]);
      for (const [digest] of objects) owed.delete(digest);
      if (compress) for (const [digest, bytes] of objects) builder.add(digest, bytes);
      else for (const plain of plainBlocks(objects)) builder.addBlock(plain);
    };
    await Promise.all((blocks ?? []).map((block, index) => repack(block, span.blocks[index] ?? [])));
    for (const [digest, bytes] of await this.read([...owed])) builder.add(digest, bytes);
    return used;
  }

  /**
   * Stores a pack, reads it back and hashes every object. Only then does anything know its objects.
   * Returns the size of each, and the bytes of those to `keep`.
   */
  async acceptPack(pack: Buffer, keep: ReadonlySet<Digest> = new Set()): Promise<Accepted> {
    const blocks = await blamingSender(async () => parsePack(pack));
    const packId = await this.catalog.reserve(pack.length);
    const key = packKey(this.catalog.tenant, packId);
    await this.store.create(key, pack);
    const stored = await this.store.read(key);
    if (!stored?.equals(pack)) {
      throw new HandoffError("store_corrupt", `the store ${stored ? "damaged" : "dropped"} the pack ${key}`);
    }
    const objects = await blamingSender(() => unpack(stored, keep));
    if (objects.size === 0) discard(stored);
    await this.catalog.publish(packId, blocks);
    const sizes = new Map(blocks.flatMap((block) => block.objects.map(([digest, , size]) => [digest, size] as const)));
    return { packId, sizes, objects };
  }

  stage(): Staging {
    return new Staging(this);
  }
}

async function blamingSender<T>(work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof HandoffError && hasCode(error, "content_corrupt"))) throw error;
    throw new HandoffError("invalid_pack", `a pack arrived damaged: ${error.message}`, { cause: error });
  }
}

function damageError(lost: ReadonlyMap<Digest, Damage>): HandoffError {
  const damage = [...lost.values()].includes("corrupt") ? "corrupt" : "missing";
  const digests = [...lost.keys()].slice(0, MAX_REPORTED_DIGESTS);
  const others = lost.size > 1 ? ` (and ${lost.size - 1} more)` : "";
  return new HandoffError(`content_${damage}`, `stored object ${digests[0]}${others} is ${damage}`, {
    details: { digests },
  });
}
