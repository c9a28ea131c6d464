import { createHash } from "node:crypto";
import { type Digest, sha256 } from "./format/digest.js";
import { CHUNK_BYTES, PACK_BYTES, PACK_OBJECTS } from "./format/limits.js";
import { PackBuilder } from "./format/pack.js";
import { assertWithinLimits, type FileEntry } from "./format/tree.js";

const UPLOADS_AT_ONCE = 2;

interface Destination {
  missing(digests: Digest[]): Promise<Iterable<Digest>>;
  acceptPack(pack: Buffer): Promise<unknown>;
}

/** Streams files and nodes into the store in bounded memory, skipping what it has. Add one thing at a time. */
export class Staging {
  #files = new Map<Digest, Buffer>();
  #nodes = new Map<Digest, Buffer>();
  #bytes = 0;
  readonly #seen = new Set<Digest>();
  readonly #uploads: Promise<void>[] = [];

  constructor(private readonly content: Destination) {}

  async addFile(stream: AsyncIterable<Uint8Array>): Promise<Pick<FileEntry, "size" | "digest" | "chunks">> {
    const whole = createHash("sha256");
    const chunks: Digest[] = [];
    let size = 0;
    for await (const chunk of inChunks(stream)) {
      size += chunk.length;
      assertWithinLimits(size, 0);
      whole.update(chunk);
      const digest = chunks.length === 0 ? whole.copy().digest("hex") : sha256(chunk);
      chunks.push(digest);
      await this.#add(this.#files, digest, chunk);
    }
    return { size, digest: whole.digest("hex"), ...(chunks.length > 1 && { chunks }) };
  }

  addNode(digest: Digest, bytes: Buffer): Promise<void> {
    return this.#add(this.#nodes, digest, bytes);
  }

  /** Resolves once everything added has been stored and read back. */
  async finish(): Promise<void> {
    this.#send();
    await Promise.all(this.#uploads.splice(0));
  }

  async #add(kind: Map<Digest, Buffer>, digest: Digest, bytes: Buffer): Promise<void> {
    if (this.#seen.has(digest)) return;
    this.#seen.add(digest);
    kind.set(digest, bytes);
    this.#bytes += bytes.length;
    if (this.#bytes < PACK_BYTES && this.#files.size + this.#nodes.size < PACK_OBJECTS) return;
    this.#send();
    if (this.#uploads.length > UPLOADS_AT_ONCE) await this.#uploads.shift();
  }

  #send(): void {
    const upload = this.#upload([this.#files, this.#nodes]);
    // The rejection is delivered when its turn comes.
    upload.catch(() => {});
    this.#uploads.push(upload);
    this.#files = new Map();
    this.#nodes = new Map();
    this.#bytes = 0;
  }

  async #upload(kinds: Map<Digest, Buffer>[]): Promise<void> {
    const builder = new PackBuilder();
    for (const objects of kinds) {
      for (const digest of await this.content.missing([...objects.keys()])) {
        builder.add(digest, objects.get(digest) as Buffer);
      }
      builder.endBlock();
    }
    if (!builder.empty) await this.content.acceptPack(await builder.finish());
  }
}

async function* inChunks(stream: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  let parts: Uint8Array[] = [];
  let room = CHUNK_BYTES;
  for await (let rest of stream) {
    while (rest.length >= room) {
      yield Buffer.concat([...parts, rest.subarray(0, room)]);
      rest = rest.subarray(room);
      parts = [];
      room = CHUNK_BYTES;
    }
    parts.push(rest);
    room -= rest.length;
  }
  if (room < CHUNK_BYTES) yield Buffer.concat(parts);
}
