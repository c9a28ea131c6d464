import { HandoffError } from "../../../common/errors.js";
import { discard } from "../../../common/scratch.js";
import { assertDigest, type Digest } from "../../format/digest.js";
import { MAX_REPORTED_DIGESTS } from "../../format/limits.js";
import { decodeBlock, parsePack } from "../../format/pack.js";

interface Placed {
  raw: Promise<Buffer>;
  offset: number;
  size: number;
  verified?: Buffer;
}

/** Hands out a pack's objects. Their blocks decode on the thread pool while earlier ones are used. */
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
      // The rejection is delivered to whoever reads from the block.
      raw.catch(() => {});
      for (const [digest, offset, size] of objects) this.#objects.set(digest, { raw, offset, size });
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
      const bytes = await this.readUnhashed(digest);
      assertDigest(bytes, digest);
      placed.verified = bytes;
    }
    return placed.verified;
  }

  /** For a caller that hashes the bytes later, as part of something larger. */
  async readUnhashed(digest: Digest): Promise<Buffer> {
    const { raw, offset, size } = this.#objects.get(digest) as Placed;
    return (await raw).subarray(offset, offset + size);
  }

  /** Frees what it decoded, and with that what `read` returned. */
  close(): void {
    for (const raw of this.#decoded) raw.then(discard, () => {});
  }
}
