import { assertObserved, type Digest, sha256, sha256Aside } from "../format/digest.js";
import { HandoffError } from "../format/errors.js";
import { MAX_REPORTED_DIGESTS } from "../format/limits.js";
import { decodeBlock, isPlainChunk, parsePack } from "../format/pack.js";
import { discard } from "../format/scratch.js";

interface Placed {
  raw: Promise<Buffer>;
  offset: number;
  size: number;
  /** Of a plain chunk, which is hashed on the thread pool too. */
  observed?: Promise<Digest>;
  verified?: Buffer;
}

/** Hands out a pack's objects, each hashed once. Their blocks decode on the thread pool while earlier ones are used. */
export class PackReader {
  readonly #objects = new Map<Digest, Placed>();
  readonly #decoded: Promise<Buffer>[] = [];

  /** Throws `content_missing` unless the pack names all of `needed`. */
  constructor(pack: Buffer, needed: ReadonlySet<Digest>) {
    for (const block of pack.length > 0 ? parsePack(pack) : []) {
      const objects = block.objects.filter(([digest]) => needed.has(digest));
      if (objects.length === 0) continue;
      const raw = decodeBlock(block);
      if (block.codec !== "none") this.#decoded.push(raw);
      const observed = isPlainChunk(block) ? raw.then(sha256Aside) : undefined;
      // The rejection is delivered to whoever reads from the block.
      (observed ?? raw).catch(() => {});
      for (const [digest, offset, size] of objects) this.#objects.set(digest, { raw, offset, size, observed });
    }
    const digests = [...needed].filter((digest) => !this.#objects.has(digest));
    if (digests.length > 0) {
      throw new HandoffError("content_missing", `a restore batch lacks ${digests.length} of the objects it writes`, {
        details: { digests: digests.slice(0, MAX_REPORTED_DIGESTS) },
      });
    }
  }

  /** Throws `content_corrupt`. */
  async read(digest: Digest): Promise<Buffer> {
    const placed = this.#objects.get(digest) as Placed;
    if (!placed.verified) {
      const bytes = (await placed.raw).subarray(placed.offset, placed.offset + placed.size);
      assertObserved(placed.observed ? await placed.observed : sha256(bytes), digest);
      placed.verified = bytes;
    }
    return placed.verified;
  }

  /** Frees what it decoded, and with that what `read` returned. */
  close(): void {
    for (const raw of this.#decoded) raw.then(discard, () => {});
  }
}
