import { createHash } from "node:crypto";
import { eachAhead, inGroups, mapAhead } from "../common/concurrency.js";
import { HandoffError, hasCode } from "../common/errors.js";
import { discard } from "../common/scratch.js";
import { type Location, packKey } from "./catalog.js";
import { type Content, HEADS_AT_ONCE } from "./content.js";
import { type Need, planExport, wrongClaim } from "./export-plan.js";
import type { Digest } from "./format/digest.js";
import { PackBuilder, parsePack } from "./format/pack.js";
import type { TreeRef } from "./format/tree.js";
import { type NodeLoader, TreeReader } from "./format/tree-reader.js";
import { inPacks, type Want } from "./format/wants.js";

/** Packs between the source and the ledger at once. Each costs about four times its size in memory. */
const PACKS_AT_ONCE = 3;
/** Needs that are looked up together. More of them outlive the young heap; fewer ask after the same packs again. */
const CHECKED_AT_ONCE = 4096;

/** Where bytes that the store lacks can be had. Nothing it returns is trusted. */
export interface ExportSource {
  nodes: NodeLoader;
  /** A pack of these objects. Throws if it cannot find them all. */
  objects(wants: Want[]): Promise<Buffer>;
}

export interface ExportJob {
  /** Stored, and kept by the caller until the commit. */
  base: TreeRef;
  tree: TreeRef;
  /** Paths to read back whether they are new or not. */
  outputs?: readonly string[];
  /** Objects at hand, already hashed. */
  held?: ReadonlyMap<Digest, Buffer>;
  source?: ExportSource;
  signal?: AbortSignal;
}

declare const readBack: unique symbol;

/** A tree whose new bytes were read back from the store. Only `exportTree` makes one; a commit takes nothing else. */
export interface Verified {
  readonly [readBack]: true;
  readonly tree: TreeRef;
  /** What it needs beyond its base. The commit must find these still live. */
  readonly packs: ReadonlySet<string>;
}

/** Stores what the store lacks of a tree, and proves it there. Repeating it uploads nothing twice. */
export async function exportTree(content: Content, job: ExportJob): Promise<Verified> {
  const held = new Map(job.held);
  const needs = await needsOf(content, job, held);
  const quick = new Transfer(content, job, held, { hashReusedChunks: false });
  const packs = await quick.run(needs).catch((error: unknown) => {
    if (!quick.leftChunksUnhashed || !hasCode(error, "invalid_tree")) throw error;
    // Only a chunk's own digest can tell damage in the store from a false claim, and say which chunk to replace.
    return new Transfer(content, job, held, { hashReusedChunks: true }).run(needs);
  });
  return { tree: job.tree, packs } as Verified;
}

/** Files first, then nodes, whose bytes it adds to `held`. */
async function needsOf(content: Content, job: ExportJob, held: Map<Digest, Buffer>): Promise<Need[]> {
  const reader = new TreeReader(async (nodes) => {
    for (const load of [(some: Digest[]) => content.readNodes(some), job.source?.nodes]) {
      const lacking = nodes.filter((node) => !held.has(node));
      if (load && lacking.length > 0) for (const [node, bytes] of await load(lacking)) held.set(node, bytes);
    }
    return held;
  });
  // Only a source could heal anything.
  const damaged = job.source ? await content.catalog.damaged() : new Set<Digest>();
  const plan = await planExport(reader, job.base, job.tree, job.outputs ?? [], damaged);
  await Promise.all([...plan.nodes].filter((node) => !held.has(node)).map((node) => reader.node(node)));
  const nodes = [...plan.nodes].map((digest) => {
    return { digest, path: "", offset: 0, size: (held.get(digest) as Buffer).length, reread: false };
  });
  return [...plan.files, ...nodes];
}

class Transfer {
  leftChunksUnhashed = false;
  readonly #packs = new Set<string>();
  readonly #stored = new Map<Digest, Location>();
  readonly #taken = new Set<Digest>();

  constructor(
    private readonly content: Content,
    private readonly job: ExportJob,
    private readonly held: ReadonlyMap<Digest, Buffer>,
    /** A stored chunk was hashed when it arrived, so its file's digest alone proves that it is still whole. */
    private readonly options: { hashReusedChunks: boolean },
  ) {}

  /** Returns the packs that hold what is needed. */
  async run(needs: Need[]): Promise<ReadonlySet<string>> {
    const files = new FileProver(this.content);
    const groups = inPacks(await this.#withoutSettled(needs));
    for await (const [group, objects] of mapAhead(groups, PACKS_AT_ONCE, (group) => this.#store(group))) {
      await files.feed(group, objects);
    }
    return this.#packs;
  }

  /**
   * Drops what needs no more work: objects in packs that were read back on arrival and are still waiting for their
   * first commit. Content reused from an older pack may have rotted since, so that is read again.
   */
  async #withoutSettled(needs: Need[]): Promise<Need[]> {
    const listed = new Set<Digest>();
    const unsettled: Need[] = [];
    for (const part of inGroups(needs, CHECKED_AT_ONCE)) {
      const stored = await this.content.sound([...new Set(part.map(({ digest }) => digest))]);
      const recent = await this.#recentPacks(stored.values());
      for (const need of part) {
        const { digest, size, path, reread, file } = need;
        const location = stored.get(digest);
        if (location && location.size !== size) throw wrongClaim(path);
        if (location && !reread && recent.has(location.packId)) {
          this.#packs.add(location.packId);
        } else if (file || !listed.has(digest)) {
          if (location) this.#stored.set(digest, location);
          listed.add(digest);
          unsettled.push(need);
        }
      }
    }
    return unsettled;
  }

  /** The sizes of the packs that no commit has needed yet and that the store still has. */
  async #recentPacks(locations: Iterable<Location>): Promise<Map<string, number>> {
    const { store, catalog } = this.content;
    const recent = new Map<string, number>();
    for (const { packId, packSize, packUsedAt } of locations) if (packUsedAt === null) recent.set(packId, packSize);
    await eachAhead([...recent], HEADS_AT_ONCE, async ([packId, size]) => {
      if ((await store.size(packKey(catalog.tenant, packId))) !== size) recent.delete(packId);
    });
    return recent;
  }

  /** Returns the chunks of the group's long files as read from the store, except those that an earlier group took. */
  async #store(group: Need[]): Promise<[Need[], Map<Digest, Buffer>]> {
    this.job.signal?.throwIfAborted();
    const mine = group.filter(({ digest }) => !this.#taken.has(digest) && this.#taken.add(digest));
    const reused = mine.flatMap(({ digest }) => this.#stored.get(digest) ?? []);
    const chunks = new Set(group.flatMap(({ file, digest }) => (file ? digest : [])));
    const unhashed = this.options.hashReusedChunks ? undefined : chunks;
    this.leftChunksUnhashed ||= reused.some(({ digest }) => unhashed?.has(digest));
    const { objects } = await this.content.readCopies(reused, unhashed);
    for (const { digest, packId } of reused) if (objects.has(digest)) this.#packs.add(packId);

    const lacking = mine.filter(({ digest }) => !objects.has(digest));
    if (lacking.length === 0) return [group, objects];
    const pack = await this.#pack(lacking);
    const accepted = await this.content.acceptPack(pack, chunks);
    discard(pack);
    for (const { digest, size, path } of lacking) {
      const stored = accepted.sizes.get(digest);
      if (!stored) throw new HandoffError("invalid_pack", `a pack arrived without ${JSON.stringify(path)}`);
      if (stored !== size) throw wrongClaim(path);
    }
    for (const [digest, bytes] of accepted.objects) objects.set(digest, bytes);
    this.#packs.add(accepted.packId);
    return [group, objects];
  }

  async #pack(lacking: Need[]): Promise<Buffer> {
    const builder = new PackBuilder();
    const wants = lacking.filter(({ digest }) => !this.held.has(digest));
    if (!this.job.source) {
      // An upload may have relied on a pack that was condemned since, and is still there for its grace period.
      for (const [digest, bytes] of await this.content.read(wants.map(({ digest }) => digest))) {
        builder.add(digest, bytes);
      }
    } else if (wants.length > 0) {
      const pack = await this.job.source.objects(
        wants.map(({ digest, path, offset, size }) => ({ digest, path, offset, size })),
      );
      const blocks = parsePack(pack);
      const asked = new Set(wants.map(({ digest }) => digest));
      if (!blocks.every(({ objects }) => objects.every(([digest]) => asked.delete(digest)))) {
        throw new HandoffError("invalid_pack", "a pack arrived with objects that nobody asked for");
      }
      if (wants.length === lacking.length) return pack;
      for (const block of blocks) builder.addBlock(block);
    }
    for (const isNode of [false, true]) {
      for (const { digest, path } of lacking) {
        const bytes = this.held.get(digest);
        if (bytes && (path === "") === isNode) builder.add(digest, bytes);
      }
      builder.endBlock();
    }
    return builder.finish();
  }
}

/** Recomputes the digest of each long file from its chunks as the store returned them. */
class FileProver {
  #hash = createHash("sha256");
  /** Spares a run of equal chunks, such as zeros, a read for each. */
  #last?: { digest: Digest; bytes: Buffer };

  constructor(private readonly content: Content) {}

  /** Frees `objects` afterwards. */
  async feed(group: Need[], objects: ReadonlyMap<Digest, Buffer>): Promise<void> {
    const spent = [...objects.values(), ...(this.#last ? [this.#last.bytes] : [])];
    for (const { file, digest, offset, size, path } of group) {
      if (!file) continue;
      if (this.#last?.digest !== digest) {
        this.#last = {
          digest,
          bytes: objects.get(digest) ?? ((await this.content.read([digest])).get(digest) as Buffer),
        };
      }
      this.#hash.update(this.#last.bytes);
      if (offset + size < file.size) continue;
      if (this.#hash.digest("hex") !== file.digest) throw wrongClaim(path);
      this.#hash = createHash("sha256");
    }
    for (const bytes of spent) if (bytes.buffer !== this.#last?.bytes.buffer) discard(bytes);
  }
}
